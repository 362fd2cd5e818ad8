"""Jobs as their owners handle them: submit, read, list, cancel and delete.

The workers' transitions are in `leases`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from postfit_core import totals
from postfit_core.chunks import JOB_CHUNKS, REQUEST_CHUNKS, Bytes, batches
from postfit_core.database import Database, Now
from postfit_core.datasets import Idempotency, NewDataset, delete_unused_inline
from postfit_core.job_states import FITS, UNFINISHED, Kind, Lane, Status
from postfit_core.limits import MEGABYTE, limit_named
from postfit_core.problems import Conflict, NotFound, QueueFull
from postfit_core.tables import ID_PATTERN, compared_fits, jobs

# A page of a list ends early once it holds this much, since one wide fit's result can be megabytes.
_PAGE_BYTES = 16 * MEGABYTE
_DELETE_BATCH = 500
# However short its lifetime, a job that has ended stays for this long, so that its waiters can read it.
_HANDOVER_SECONDS = 3
_CORRELATION = "correlation"


class Job(NamedTuple):
    """What a caller may see. The request, error and result are JSON, as stored."""

    id: str
    kind: str
    status: str
    progress: float
    attempt: int
    created_at: float
    started_at: float | None
    finished_at: float | None
    expires_at: float | None
    fit_id: str | None
    dataset_id: str | None
    error: bytes | None
    request: bytes
    result: bytes | None


class KeyTaken(Exception):
    """Another request has just made a job with the same idempotency key."""


@dataclass(frozen=True)
class NewJob:
    id: str
    owner: str
    kind: Kind
    lane: Lane
    request: bytes
    request_id: str
    lifetime: float | None  # from when it ends
    memory_bytes: int = 0
    idempotency: Idempotency | None = None
    fit_id: str | None = None
    compared_fit_ids: Sequence[str] = ()
    dataset: NewDataset | str | None = None  # inline data to store with the job, or a stored dataset's id
    error_correlation: Bytes | None = None  # as JSON, apart from `request`, which every answer repeats


_COLUMNS = [jobs.c[name] for name in Job._fields]
_OWNED = jobs.c.owner == sa.bindparam("owner")
# An unfinished job is left to end, so that whoever waits for it gets an answer.
_EXPIRED = sa.and_(
    jobs.c.expires_at.is_not(None), jobs.c.expires_at <= Now(), jobs.c.finished_at.is_not(None)
)
# What every way of ending a job sets. Until then, `expires_at` is a lifetime after `created_at`.
ENDING = {
    "finished_at": Now(),
    "lease_until": None,
    "expires_at": Now() + (jobs.c.expires_at - jobs.c.created_at),
}
_THIS = (_OWNED, jobs.c.id == sa.bindparam("id"), ~_EXPIRED)
_SELECT = sa.select(*_COLUMNS).where(*_THIS)
_SELECT_AWAITED = sa.select(*_COLUMNS).where(_OWNED, jobs.c.id == sa.bindparam("id"))
_SELECT_STATE = sa.select(jobs.c.kind, jobs.c.status, jobs.c.dataset_id).where(*_THIS)
_SELECT_BY_KEY = sa.select(jobs.c.request_digest, _EXPIRED, *_COLUMNS).where(
    _OWNED, jobs.c.idempotency_key == sa.bindparam("key")
)
_COUNT_QUEUED = sa.select(sa.func.count()).where(_OWNED, jobs.c.status == Status.QUEUED)
_INSERT = (
    jobs.insert()
    .values(
        status=Status.QUEUED,
        progress=0.0,
        attempt=0,
        lost_attempts=0,
        created_at=Now(),
        expires_at=Now() + sa.bindparam("lifetime", type_=sa.Double),
    )
    .returning(*_COLUMNS)
)


def submit(db: Database, new: NewJob, most_queued: int) -> Job:
    """Store the job with its inline data."""
    inline = new.dataset if isinstance(new.dataset, NewDataset) else None
    key, digest = new.idempotency or (None, None)
    row = {
        "id": new.id,
        "owner": new.owner,
        "kind": new.kind,
        "lane": new.lane,
        "lifetime": new.lifetime,
        "memory_bytes": new.memory_bytes,
        "fit_id": new.fit_id,
        "dataset_id": inline.id if inline else new.dataset,
        "request": new.request,
        "request_id": new.request_id,
        "idempotency_key": key,
        "request_digest": digest,
    }
    try:
        with inline.transaction(db) if inline else db.transaction() as connection:
            # Inserted before the count, so that a repeat gets its job even when the queue is full.
            job = Job(*connection.execute(_INSERT, row).one())
            if new.compared_fit_ids:
                links = [{"comparison_id": new.id, "fit_id": fit_id} for fit_id in new.compared_fit_ids]
                connection.execute(compared_fits.insert(), links)
            for batch in batches(new.id, {_CORRELATION: new.error_correlation or b""}):
                REQUEST_CHUNKS.write(connection, batch)
            if connection.execute(_COUNT_QUEUED, {"owner": new.owner}).scalar_one() > most_queued:
                raise QueueFull(
                    f"You already have {most_queued:,} jobs waiting, the most allowed. Let some finish, or "
                    f"cancel them. {limit_named('queued_jobs')}"
                )
    except sa.exc.IntegrityError as error:
        if new.idempotency and find_by_key(db, new.owner, new.idempotency.key):
            raise KeyTaken from error
        raise NotFound("A fit or dataset that the request names has just been deleted.") from error
    return job


def find_by_key(db: Database, owner: str, key: str) -> tuple[Job, str] | None:
    """The job that was made with this idempotency key, and the digest of its request."""
    with db.connect() as connection:
        row = connection.execute(_SELECT_BY_KEY, {"owner": owner, "key": key}).first()
    if row is None:
        return None
    digest, expired, *fields = row
    job = Job(*fields)
    if expired:
        _delete(db, [job.id])
        return None
    return job, digest


def get(db: Database, owner: str, job_id: str, kinds: Collection[Kind]) -> Job:
    return Job(*_find(db, _SELECT, owner, job_id, kinds))


def get_awaited(db: Database, owner: str, job: Job) -> Job:
    """The job again, for a caller who has waited for it, and who gets it even if it has just expired."""
    return Job(*_find(db, _SELECT_AWAITED, owner, job.id, {Kind(job.kind)}))


def error_correlation(db: Database, owner: str, fit_id: str) -> memoryview:
    """The matrix that the fit was given, as JSON."""
    _find(db, _SELECT_STATE, owner, fit_id, FITS)
    with db.connect() as connection:
        if not REQUEST_CHUNKS.length(connection, fit_id, _CORRELATION):
            raise NotFound(f"The fit {fit_id} was given no error_correlation.")
        return REQUEST_CHUNKS.read(connection, fit_id, _CORRELATION)


def require_succeeded(db: Database, owner: str, job_id: str, kinds: Collection[Kind]) -> str | None:
    """Check that the job has results, without fetching them. Returns its dataset's id."""
    kind, status, dataset_id = _find(db, _SELECT_STATE, owner, job_id, kinds)
    if status in UNFINISHED:
        raise Conflict(f"The {kind} {job_id} is still {status}. Wait for it to end, with `Prefer: wait=30`.")
    if status != Status.SUCCEEDED:
        raise Conflict(f"The {kind} {job_id} has no results, because its status is `{status}`.")
    return str(dataset_id) if dataset_id else None


def still_unfinished(db: Database, job_ids: Collection[str]) -> set[str]:
    query = sa.select(jobs.c.id).where(jobs.c.id.in_(job_ids), jobs.c.finished_at.is_(None))
    with db.connect() as connection:
        return set(connection.scalars(query))


def list_fits(
    db: Database, owner: str, status: Status | None, limit: int, cursor: str | None
) -> tuple[list[Job], str | None]:
    """A page, newest first, and the cursor of the next."""
    size = sa.func.length(jobs.c.request) + sa.func.coalesce(sa.func.length(jobs.c.result), 0)
    query = sa.select(jobs.c.id, size).where(jobs.c.owner == owner, jobs.c.kind == Kind.FIT, ~_EXPIRED)
    if status is not None:
        query = query.where(jobs.c.status == status)
    if cursor is not None:
        query = query.where(jobs.c.id < cursor)
    with db.connect() as connection:
        found = connection.execute(query.order_by(jobs.c.id.desc()).limit(limit + 1)).all()
        ids, room = [], _PAGE_BYTES
        for job_id, job_size in found[:limit]:
            ids.append(job_id)
            if (room := room - job_size) < 0:
                break
        rows = connection.execute(sa.select(*_COLUMNS).where(jobs.c.id.in_(ids)).order_by(jobs.c.id.desc()))
        return [Job(*row) for row in rows], ids[-1] if len(found) > len(ids) else None


def cancel(db: Database, owner: str, job_id: str, kinds: Collection[Kind]) -> Job:
    """End the job unless it has ended. Its worker finds out at the next heartbeat."""
    _find(db, _SELECT_STATE, owner, job_id, kinds)
    update = (
        jobs.update()
        .where(jobs.c.id == job_id, jobs.c.finished_at.is_(None))
        .values(status=Status.CANCELLED, **ENDING)
        .returning(*totals.COLUMNS)
    )
    with db.transaction() as connection:
        if ended := connection.execute(update).first():
            JOB_CHUNKS.delete(connection, job_id)
            totals.add(connection, ended)
    return get(db, owner, job_id, kinds)


def delete(db: Database, owner: str, job_id: str, kinds: Collection[Kind]) -> None:
    _find(db, _SELECT_STATE, owner, job_id, kinds)
    _delete(db, [job_id])


def delete_expired(db: Database) -> None:
    """A job is left until nobody can be waiting for it, or for an analysis that would go with it."""
    analysis, handed_over = jobs.alias("analysis"), Now() - _HANDOVER_SECONDS
    awaited = sa.or_(analysis.c.finished_at.is_(None), analysis.c.finished_at > handed_over)
    compares_it = (compared_fits.c.comparison_id == analysis.c.id, compared_fits.c.fit_id == jobs.c.id)
    query = sa.select(jobs.c.id).where(
        _EXPIRED,
        jobs.c.finished_at <= handed_over,
        ~sa.exists().where(awaited, analysis.c.fit_id == jobs.c.id),
        ~sa.exists().where(awaited, *compares_it),
    )
    with db.connect() as connection:
        expired = connection.scalars(query.limit(_DELETE_BATCH)).all()
    if expired:
        _delete(db, expired)


def _delete(db: Database, job_ids: Sequence[str]) -> None:
    """Delete jobs, the analyses and comparisons that rest on them, and inline data left unused."""
    comparisons = sa.select(compared_fits.c.comparison_id).where(compared_fits.c.fit_id.in_(job_ids))
    with db.transaction() as connection:
        # The lock keeps new analyses away while the present ones are collected.
        connection.execute(sa.select(jobs.c.id).where(jobs.c.id.in_(job_ids)).with_for_update()).all()
        used: set[str] = set()
        for doomed in (jobs.c.id.in_(comparisons), jobs.c.fit_id.in_(job_ids), jobs.c.id.in_(job_ids)):
            used.update(
                filter(None, connection.scalars(jobs.delete().where(doomed).returning(jobs.c.dataset_id)))
            )
        dataset_ids = sorted(used)
        for first in range(0, len(dataset_ids), _DELETE_BATCH):
            delete_unused_inline(connection, dataset_ids[first : first + _DELETE_BATCH])


def _find(
    db: Database, query: sa.Select[*tuple[Any, ...]], owner: str, job_id: str, kinds: Collection[Kind]
) -> sa.Row[*tuple[Any, ...]]:
    if ID_PATTERN.fullmatch(job_id):
        with db.connect() as connection:
            row = connection.execute(query, {"owner": owner, "id": job_id}).first()
        if row is not None and row.kind in kinds:
            return row
    noun = "fit" if kinds == FITS else "analysis"
    raise NotFound(f"There is no {noun} {job_id[:64]!r}. It may have been deleted, or have expired.")

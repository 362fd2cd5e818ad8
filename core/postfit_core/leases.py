"""Jobs as workers handle them. Every transition is one conditional UPDATE.

A claim raises the job's `attempt`, and each later write names that number. Once a job has been
cancelled, deleted or given to another worker, the write matches no row and the attempt stops.
"""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from postfit_core import totals
from postfit_core.chunks import JOB_CHUNKS, Bytes, batches
from postfit_core.database import Database, Now
from postfit_core.job_states import Lane, Status
from postfit_core.jobs import ENDING
from postfit_core.problems import Problem, WorkerLost
from postfit_core.tables import jobs

log = logging.getLogger(__name__)


class LeaseLost(Exception):
    """The job is no longer this attempt's to run."""


class Claim(NamedTuple):
    id: str
    attempt: int
    kind: str
    owner: str
    fit_id: str | None
    dataset_id: str | None
    request_id: str
    request: bytes
    memory_bytes: int


_RENEWED = Now() + sa.bindparam("lease_seconds", type_=sa.Double)
_CLAIM = (
    jobs.update()
    .where(jobs.c.id == sa.bindparam("job"), jobs.c.status == Status.QUEUED)
    .values(status=Status.RUNNING, attempt=jobs.c.attempt + 1, started_at=Now(), lease_until=_RENEWED)
    .returning(*(jobs.c[name] for name in Claim._fields))
)
_FENCED = jobs.update().where(
    jobs.c.id == sa.bindparam("job"), jobs.c.attempt == sa.bindparam("held"), jobs.c.lease_until.is_not(None)
)
_RENEW = _FENCED.values(lease_until=_RENEWED)
_END = _FENCED.values(ENDING).returning(*totals.COLUMNS)
_REQUEUE = _FENCED.values(status=Status.QUEUED, progress=0.0, started_at=None, lease_until=None, worker=None)
_RUNNING = sa.select(jobs.c.id, jobs.c.attempt, jobs.c.lost_attempts).where(jobs.c.status == Status.RUNNING)


def claim(
    connection: sa.Connection, job_id: str, worker: str, memory_pool: str, lease_seconds: float
) -> Claim | None:
    """Take the job, unless it is no longer queued. `scheduling` chooses which."""
    taken = {"job": job_id, "worker": worker, "memory_pool": memory_pool, "lease_seconds": lease_seconds}
    rows = connection.execute(_CLAIM, taken).all()
    return Claim(*rows[0]) if rows else None


class Lease:
    """One attempt's right to write to its job. Each method raises `LeaseLost` once that is gone."""

    def __init__(self, db: Database, job_id: str, attempt: int, seconds: float) -> None:
        self._db = db
        self.job_id = job_id
        self._fence = {"job": job_id, "held": attempt}
        self._renewal = {**self._fence, "lease_seconds": seconds}

    def renew(self, progress: float) -> None:
        with self._db.connect(synced=False) as connection:
            _matched(connection.execute(_RENEW, {**self._renewal, "progress": progress}))

    def reserve_in(self, connection: sa.Connection, memory_bytes: int) -> None:
        _matched(connection.execute(_FENCED, {**self._fence, "memory_bytes": memory_bytes}))

    def succeed(self, result: bytes, parts: Mapping[str, Bytes]) -> None:
        """Large parts go ahead in short transactions. Nobody reads them before the last commits."""
        *early, last = batches(self.job_id, parts) or [[]]
        for batch in early:
            with self._db.transaction() as connection:
                _matched(connection.execute(_RENEW, self._renewal))
                JOB_CHUNKS.write(connection, batch)
        with self._db.transaction() as connection:
            ended = self._end(connection, status=Status.SUCCEEDED, progress=1.0, result=result)
            if last:
                JOB_CHUNKS.write(connection, last)
            totals.add(connection, ended)

    def fail(self, problem: Problem) -> None:
        with self._db.transaction() as connection:
            self.fail_in(connection, problem)

    def fail_in(self, connection: sa.Connection, problem: Problem) -> None:
        ended = self._end(connection, status=Status.FAILED, error=problem.model_dump_json().encode())
        JOB_CHUNKS.delete(connection, self.job_id)
        totals.add(connection, ended)

    def move_to(self, lane: Lane) -> None:
        with self._db.transaction() as connection:
            self.requeue_in(connection, lane=lane)

    def requeue_in(self, connection: sa.Connection, **changes: object) -> None:
        _matched(connection.execute(_REQUEUE, {**self._fence, **changes}))
        JOB_CHUNKS.delete(connection, self.job_id)

    def _end(self, connection: sa.Connection, **changes: object) -> sa.Row[Any]:
        if (ended := connection.execute(_END, {**self._fence, **changes}).first()) is None:
            raise LeaseLost
        return ended


def _matched(result: sa.CursorResult[Any]) -> None:
    if result.rowcount == 0:
        raise LeaseLost


def hand_back(db: Database, worker: str) -> None:
    """Requeue the jobs of a worker that is stopping. This costs them none of their attempts."""
    with db.transaction() as connection:
        for job in connection.execute(_RUNNING.where(jobs.c.worker == worker).with_for_update()).all():
            Lease(db, job.id, job.attempt, 0).requeue_in(connection)
            log.info("job handed back", extra={"job_id": job.id})


def recover_lapsed(db: Database, max_attempts: int) -> None:
    """Requeue the jobs whose worker has gone silent, and fail those that have done this too often."""
    lapsed = _RUNNING.where(jobs.c.lease_until < Now())
    with db.connect() as connection:
        if connection.execute(lapsed.limit(1)).first() is None:
            return
    with db.transaction() as connection:
        for job in connection.execute(lapsed.with_for_update(skip_locked=True)).all():
            lease, lost = Lease(db, job.id, job.attempt, 0), job.lost_attempts + 1
            log.warning("lease lapsed", extra={"job_id": job.id, "lost_attempts": lost})
            if lost < max_attempts:
                lease.requeue_in(connection, lost_attempts=lost)
            else:
                error = WorkerLost(
                    f"The job's worker died or went silent in each of {lost} attempts. The usual cause is "
                    "that the job needs more memory than the machine has: use fewer rows, columns or draws."
                )
                lease.fail_in(connection, error.problem)


def count_jobs(db: Database, status: Status, older_than: float | None = None) -> dict[Lane, int]:
    query = sa.select(jobs.c.lane, sa.func.count()).where(jobs.c.status == status).group_by(jobs.c.lane)
    if older_than is not None:
        query = query.where(jobs.c.created_at < Now() - older_than)
    with db.connect() as connection:
        return dict.fromkeys(Lane, 0) | {Lane(lane): count for lane, count in connection.execute(query)}


_COUNT_RIVALS = sa.select(sa.func.count()).where(
    jobs.c.status.in_([Status.QUEUED, Status.RUNNING]),
    jobs.c.lane == Lane.MAIN,
    sa.or_(jobs.c.worker.is_(None), jobs.c.worker == sa.bindparam("name")),
)


def count_wanting_cores(db: Database, worker: str) -> int:
    """Long jobs that run on this worker, or wait for one."""
    with db.connect() as connection:
        return connection.execute(_COUNT_RIVALS, {"name": worker}).scalar_one()

"""Which queued job starts next: owners take turns, and jobs run together only if they fit in memory."""

from typing import NamedTuple

import sqlalchemy as sa

from postfit_core import leases, presence
from postfit_core.database import Database
from postfit_core.job_states import Lane, Status
from postfit_core.leases import Claim, Lease
from postfit_core.limits import SMALL_JOB_BYTES
from postfit_core.tables import jobs, turns

_AFTER_EVERY_ID = "g"  # Ids are hexadecimal.


class NoRoom(Exception):
    """Jobs are waiting, but this worker has not the memory to start any of them now."""


class Taker(NamedTuple):
    """A worker that wants a job. Its memory is what jobs may add to Postfit's own."""

    name: str
    lease_seconds: float
    memory_pool: str
    pool_bytes: int  # for the jobs of every worker in the pool
    job_bytes: int


class _Front(NamedTuple):
    """The oldest job that an owner has queued."""

    id: str
    owner: str
    memory_bytes: int
    last_turn: int
    latest_turn_of_others: int


def _select_fronts() -> sa.Select[str, str, int, int, int]:
    """Steps through the index from owner to owner, which takes the same time however many jobs wait."""
    lane, other = sa.bindparam("in_lane", type_=sa.String), jobs.alias("other")
    # IS TRUE keeps the planners from starting at this, and so from reading the whole queue.
    waits_in_lane = sa.and_(jobs.c.status == Status.QUEUED, jobs.c.lane == lane).is_(True)
    # With the whole key in one comparison, PostgreSQL cannot take another index for a short cut.
    key = (other.c.status, other.c.lane, other.c.owner, other.c.id)

    def first_job_after(owner: sa.ColumnElement[str]) -> sa.ScalarSelect[str]:
        past_owner = sa.tuple_(sa.literal(Status.QUEUED.value), lane, owner, sa.literal(_AFTER_EVERY_ID))
        return (
            sa.select(other.c.id)
            .where(sa.tuple_(*key) > past_owner)
            .order_by(*key)
            .limit(1)
            .scalar_subquery()
        )

    fronts = sa.select(first_job_after(sa.literal("")).label("id")).cte("fronts", recursive=True)
    # SQLite seeks by an expression here, but not by a bare column.
    following = first_job_after(jobs.c.owner.concat(""))
    fronts = fronts.union_all(sa.select(following).where(jobs.c.id == fronts.c.id, waits_in_lane))

    running = sa.select(sa.func.count()).where(
        other.c.status == Status.RUNNING, other.c.lane == lane, other.c.owner == jobs.c.owner
    )
    latest_turn = sa.select(sa.func.coalesce(sa.func.max(turns.c.number), 0)).where(turns.c.lane == lane)
    last_turn = latest_turn.where(turns.c.owner == jobs.c.owner).scalar_subquery().label("last_turn")
    of_others = latest_turn.where(turns.c.owner != jobs.c.owner).scalar_subquery()
    return (
        sa.select(jobs.c.id, jobs.c.owner, jobs.c.memory_bytes, last_turn, of_others)
        .where(jobs.c.id == fronts.c.id, waits_in_lane)
        .order_by(running.scalar_subquery(), last_turn, jobs.c.id)
    )


_FRONTS = _select_fronts()
_NOTE_TURN = sa.text("""
    INSERT INTO turns (lane, owner, number) VALUES (:lane, :owner, :number)
    ON CONFLICT (lane, owner) DO UPDATE SET number = excluded.number
""")
_RESERVED_BY_OTHERS = sa.select(sa.func.coalesce(sa.func.sum(jobs.c.memory_bytes), 0)).where(
    jobs.c.status == Status.RUNNING,
    jobs.c.memory_pool == sa.bindparam("pool"),
    jobs.c.memory_bytes > SMALL_JOB_BYTES,
    jobs.c.id != sa.bindparam("job"),
)
_LOCK_POOL = sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(sa.bindparam("pool", type_=sa.Text))))


def claim_next(db: Database, lane: Lane, taker: Taker) -> Claim | None:
    """Start a job of the owner with the fewest running in the lane or, among equals, the longest unserved."""
    while True:
        with db.connect() as connection:
            fronts = [_Front(*row) for row in connection.execute(_FRONTS, {"in_lane": lane})]
        if not fronts:
            return None
        front, claim = _claim_first_that_fits(db, fronts, taker)
        if claim is not None:  # Otherwise another process has just taken it.
            _note_turn(db, lane, front)
            return claim


def reserve_more(db: Database, lease: Lease, memory_bytes: int, taker: Taker) -> bool:
    """For a running job that outgrows its estimate. Without room, it is queued again with the new figure."""
    with db.transaction() as connection:
        if fits := _fits(db, connection, lease.job_id, memory_bytes, taker):
            lease.reserve_in(connection, memory_bytes)
        else:
            lease.requeue_in(connection, lane=Lane.MAIN, memory_bytes=memory_bytes)
    return fits


def _claim_first_that_fits(db: Database, fronts: list[_Front], taker: Taker) -> tuple[_Front, Claim | None]:
    def claim(connection: sa.Connection, front: _Front) -> tuple[_Front, Claim | None]:
        return front, leases.claim(connection, front.id, taker.name, taker.memory_pool, taker.lease_seconds)

    # Only small jobs pass one that waits for memory. Others could keep it waiting for ever.
    one_is_waiting = False
    for front in fronts:
        if front.memory_bytes <= SMALL_JOB_BYTES:
            with db.connect(synced=False) as connection:
                return claim(connection, front)
        if not one_is_waiting and not _suits_another_worker(db, front, taker):
            with db.transaction() as connection:
                if _fits(db, connection, front.id, front.memory_bytes, taker):
                    return claim(connection, front)
            one_is_waiting = True
    raise NoRoom


def _suits_another_worker(db: Database, front: _Front, taker: Taker) -> bool:
    if front.memory_bytes <= taker.job_bytes:
        return False
    largest = presence.largest_capacity(db)
    return largest is not None and largest.job_bytes >= front.memory_bytes


def _fits(db: Database, connection: sa.Connection, job_id: str, memory_bytes: int, taker: Taker) -> bool:
    """Holds until the transaction ends. A job on its own always starts, and meets its own limit."""
    if not db.is_sqlite:  # whose transactions take turns anyway
        connection.execute(_LOCK_POOL, {"pool": taker.memory_pool})
    reserved = connection.execute(
        _RESERVED_BY_OTHERS, {"pool": taker.memory_pool, "job": job_id}
    ).scalar_one()
    return bool(reserved == 0 or reserved + memory_bytes <= taker.pool_bytes)


def _note_turn(db: Database, lane: Lane, front: _Front) -> None:
    # An owner who has the lane to themselves is last in line already, and is spared the write.
    if front.last_turn <= front.latest_turn_of_others:
        with db.connect(synced=False) as connection:
            turn = {"lane": lane, "owner": front.owner, "number": front.latest_turn_of_others + 1}
            connection.execute(_NOTE_TURN, turn)

"""Which lane a new job takes."""

import sqlalchemy as sa

from postfit_core.database import Database, Now
from postfit_core.job_states import Lane, Status
from postfit_core.limits import SMALL_JOB_BYTES
from postfit_core.tables import jobs, workers
from postfit_engine.cost import Cost

# A middling job costs up to this many times as much as the dearest quick one.
_MIDDLING = 10

_LONG_RUNNING = sa.select(sa.func.count()).where(
    jobs.c.status == Status.RUNNING,
    jobs.c.lane == Lane.MAIN,
    jobs.c.started_at < Now() - sa.bindparam("seconds", type_=sa.Double),
)
_SLOTS = sa.select(sa.func.sum(workers.c.slots)).where(
    workers.c.lane == Lane.MAIN, workers.c.alive_until > Now(), workers.c.slots > 0
)
_MAIN_IS_HELD_UP = sa.select(_LONG_RUNNING.scalar_subquery() >= _SLOTS.scalar_subquery())


def choose_lane(db: Database, cost: Cost, quick_seconds: float) -> Lane:
    """A middling job prefers the main lane, which has threads, unless longer jobs hold all its slots."""
    if cost.memory_bytes > SMALL_JOB_BYTES:  # It may have to wait for memory.
        return Lane.MAIN
    if cost.seconds < quick_seconds:
        return Lane.QUICK
    if cost.seconds < (middling_seconds := _MIDDLING * quick_seconds):
        with db.connect() as connection:
            if connection.scalar(_MAIN_IS_HELD_UP, {"seconds": middling_seconds}):
                return Lane.QUICK
    return Lane.MAIN

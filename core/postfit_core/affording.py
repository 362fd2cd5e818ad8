"""Refuses a job that no worker has the memory or the time for."""

import threading

from cachetools import TTLCache, cached

from postfit_core import presence
from postfit_core.database import Database
from postfit_core.limits import MEGABYTE, PROCESS_BYTES, limit_named
from postfit_core.presence import Capacity
from postfit_core.problems import OutOfMemory, OutOfTime
from postfit_core.settings import Settings
from postfit_engine.cost import Cost

# An estimate of time can be this much too high, and a job that might finish gets its chance.
_TIME_MARGIN = 2


@cached(TTLCache(1, ttl=1), key=lambda db, settings: db, lock=threading.Lock())
def capacity(db: Database, settings: Settings) -> Capacity:
    """The workers' machines may be larger than this one. While none is up, the larger guess is taken."""
    if live := presence.largest_capacity(db):
        return live
    own = Capacity.of(settings)
    return max(own, presence.largest_capacity(db, live=False) or own)


def check_affordable(cost: Cost, most: Capacity, job_seconds: float, advice: str) -> None:
    if cost.memory_bytes > most.job_bytes:
        needed, allowed = ((size + PROCESS_BYTES) / MEGABYTE for size in (cost.memory_bytes, most.job_bytes))
        raise OutOfMemory(
            f"This job would need about {needed:,.0f} MB of memory, and a job may have {allowed:,.0f} MB. "
            f"{advice} {limit_named('job_memory_bytes')}"
        )
    if (seconds := cost.seconds_on(most.threads)) > _TIME_MARGIN * job_seconds:
        raise OutOfTime(
            f"This job would run for about {float(f'{seconds:.2g}'):,.0f} seconds, and a job may run for "
            f"{job_seconds:g}. {advice} {limit_named('job_seconds')}"
        )

"""The process that renews the leases of a worker's running jobs, and stops those that must stop.

A thread beside each job would not do: SciPy holds the GIL for as long as a factorisation takes.
"""

import logging
import signal
import time
from contextlib import suppress

import psutil

from postfit_core import scheduling
from postfit_core.job_states import Lane
from postfit_core.leases import Lease, LeaseLost
from postfit_core.limits import SMALL_JOB_BYTES, ServiceLimits, limit_named
from postfit_core.logs import log_context
from postfit_core.problems import OutOfMemory, OutOfTime, Problem, ServiceError
from postfit_worker.worker import Slot, Worker

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.2
# How long a job has to notice that it must stop, before its process is killed and replaced.
_GRACE_SECONDS = 0.35
# A job's cost is only estimated. One that computes for this long has no place in the quick lane.
_QUICK_LANE_CPU_SECONDS = 3.0
# A job that has outgrown its estimate of memory is probably still growing.
_HEADROOM = 1.25


def keep_leases(worker: Worker) -> None:
    """Runs until killed."""
    while True:
        time.sleep(_HEARTBEAT_SECONDS)
        for lane, slots in worker.slots.items():
            for slot in slots:
                if (seen := slot.snapshot()) and seen.seconds > _HEARTBEAT_SECONDS:
                    # A lease may well outlast an outage of the database. A dead process's lease lapses.
                    with (
                        log_context(job_id=seen.job_id.decode(), attempt=seen.attempt),
                        suppress(ServiceError, psutil.NoSuchProcess),
                    ):
                        _watch(worker, lane, slot, seen)


def _watch(worker: Worker, lane: Lane, slot: Slot, seen: Slot) -> None:
    process = psutil.Process(seen.pid)
    if seen.must_stop:
        if time.monotonic() - seen.doomed_at > _GRACE_SECONDS and slot.started_ns == seen.started_ns:
            process.send_signal(signal.SIGKILL)
            log.info("job did not stop by itself, so its process is replaced")
    elif process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
        with suppress(LeaseLost):
            if _may_go_on(worker, lane, slot, seen, process):
                return
        slot.doomed_at, slot.doomed_ns = time.monotonic(), seen.started_ns


def _may_go_on(worker: Worker, lane: Lane, slot: Slot, seen: Slot, process: psutil.Process) -> bool:
    job_id = seen.job_id.decode()
    lease = Lease(worker.db, job_id, seen.attempt, worker.settings.lease_seconds)
    # Watched and not set as an rlimit, which counts the gigabytes that libraries only reserve.
    resident_bytes = process.memory_info().rss
    if problem := _limit_passed(worker.settings.limits, seen.seconds, resident_bytes):
        lease.fail(problem)
        worker.broker.announce_end(job_id)
        log.info("job failed", extra={"problem": problem.type})
        return False
    if lane is Lane.QUICK and sum(process.cpu_times()[:2]) - seen.cpu_at_start > _QUICK_LANE_CPU_SECONDS:
        lease.move_to(Lane.MAIN)
        worker.broker.send_tickets(Lane.MAIN)
        log.info("job moved to the main lane")
        return False
    if (used_bytes := resident_bytes - seen.resident_at_start) > max(seen.reserved_bytes, SMALL_JOB_BYTES):
        wanted_bytes = min(int(_HEADROOM * used_bytes), worker.taker.job_bytes)
        if not scheduling.reserve_more(worker.db, lease, wanted_bytes, worker.taker):
            worker.broker.send_tickets(Lane.MAIN)
            log.info("job outgrew its estimate, and waits for more memory", extra={"bytes": wanted_bytes})
            return False
        slot.reserved_bytes = wanted_bytes
    lease.renew(seen.progress)
    return True


def _limit_passed(limits: ServiceLimits, seconds: float, resident_bytes: int) -> Problem | None:
    if seconds > limits.job_seconds:
        return OutOfTime(
            f"The job ran for its limit of {limits.job_seconds:g} seconds. Ask for fewer draws or less "
            f"thinning, or use fewer rows. {limit_named('job_seconds')}"
        ).problem
    if resident_bytes > (most_bytes := limits.most_job_memory_bytes):
        return OutOfMemory(
            f"The job needs more than {most_bytes:,} bytes of memory. Use fewer rows, columns "
            f"or draws. {limit_named('job_memory_bytes')}"
        ).problem
    return None

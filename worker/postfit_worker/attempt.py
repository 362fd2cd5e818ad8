"""One attempt at one job, in a pool process. The keeper renews its lease meanwhile."""

import logging
import time

import pydantic_core

from postfit_core import leases, scheduling
from postfit_core.job_states import Lane
from postfit_core.leases import Claim, Lease, LeaseLost
from postfit_core.logs import log_context
from postfit_core.problems import Invalid, OutOfMemory, Problem, ServiceError, Unavailable
from postfit_engine.errors import ModelError
from postfit_engine.run import Run
from postfit_worker.computations import compute
from postfit_worker.worker import Slot, Worker

log = logging.getLogger(__name__)

_NO_ROOM_SECONDS = 0.1


def run_next_job(worker: Worker, lane: Lane, slot: Slot) -> None:
    try:
        job = _claim_once_there_is_room(worker, lane)
    except ServiceError:
        return  # The database is down. The sweeper sends another ticket once it is back.
    if job is not None:
        with log_context(job_id=job.id, kind=job.kind, attempt=job.attempt, request_id=job.request_id):
            _attempt(worker, lane, slot, job)


def _claim_once_there_is_room(worker: Worker, lane: Lane) -> Claim | None:
    # Keeping the ticket meanwhile spares the sweeper replacing it, and every other, each second.
    while True:
        try:
            return scheduling.claim_next(worker.db, lane, worker.taker)
        except scheduling.NoRoom:
            time.sleep(_NO_ROOM_SECONDS)


def _attempt(worker: Worker, lane: Lane, slot: Slot, job: Claim) -> None:
    log.info("job started", extra={"lane": lane})
    lease = Lease(worker.db, job.id, job.attempt, worker.settings.lease_seconds)
    try:
        with slot.occupied_by(job):
            if problem := _compute_and_store(worker, lane, slot, job, lease):
                lease.fail(problem)
            seconds = round(slot.seconds, 4)
    except LeaseLost:
        log.info("job stopped")
    except ServiceError:
        log.warning("job interrupted by the database; it runs again when its lease lapses")
    else:
        worker.broker.announce_end(job.id)
        if problem:
            log.info("job failed", extra={"seconds": seconds, "problem": problem.type})
        else:
            log.info("job succeeded", extra={"seconds": seconds})


def _compute_and_store(worker: Worker, lane: Lane, slot: Slot, job: Claim, lease: Lease) -> Problem | None:
    def report(fraction: float) -> None:
        if slot.must_stop:
            raise LeaseLost
        slot.progress = min(max(slot.progress, fraction), 1.0)

    try:
        run = Run(limits=worker.settings.limits, progress=report, threads=_share_of_threads(worker, lane))
        outcome = compute(worker.db, job, run)
        lease.succeed(pydantic_core.to_json(outcome.result, inf_nan_mode="null"), outcome.parts)
    except (LeaseLost, Unavailable):
        raise
    except ServiceError as error:
        return error.problem
    except ModelError as error:
        return Invalid(str(error)).problem
    except MemoryError:
        return OutOfMemory(
            "The job needs more memory than there is. Use fewer rows, columns or draws."
        ).problem
    except Exception:
        log.exception("job raised an unexpected error")
        return ServiceError(f"Postfit is at fault. Its log has the cause, under job {job.id}.").problem
    return None


def _share_of_threads(worker: Worker, lane: Lane) -> int:
    """Long jobs share the cores evenly, so that one on its own gets them all."""
    if lane is Lane.QUICK:
        return 1
    rivals = leases.count_wanting_cores(worker.db, worker.name)
    return max(1, worker.settings.threads // max(1, min(rivals, worker.settings.workers)))

"""One attempt at one job, in a pool process, with a thread beside it that keeps its lease."""

import logging
import os
import threading
import time
from dataclasses import dataclass

import pydantic_core
from billiard.compat import mem_rss

from postfit_core import leases
from postfit_core.brokers.base import Broker
from postfit_core.database import Database
from postfit_core.job_states import Lane
from postfit_core.leases import Claim, Lease, LeaseLost
from postfit_core.limits import limit_named
from postfit_core.logs import log_context
from postfit_core.problems import Invalid, OutOfMemory, OutOfTime, Problem, ServiceError, Unavailable
from postfit_core.settings import Settings
from postfit_engine.errors import ModelError
from postfit_engine.run import Run
from postfit_worker.computations import compute

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.25
# How long a job has to notice that it must stop, before its process is ended instead.
_GRACE_SECONDS = 0.5
# A job's cost is only estimated. One that computes for this long has no place in the quick lane.
_QUICK_LANE_CPU_SECONDS = 3.0
_NEEDS_MEMORY = "The job needs more memory than its worker may use. Use fewer rows, columns or draws."


@dataclass(frozen=True)
class Worker:
    """What all the processes of one worker share."""

    name: str
    settings: Settings
    db: Database
    broker: Broker

    def slots(self, lane: Lane) -> int:
        return self.settings.quick_workers if lane is Lane.QUICK else self.settings.workers


def run_next_job(worker: Worker, lane: Lane) -> None:
    try:
        job = leases.claim_next(worker.db, lane, worker.name, worker.settings.lease_seconds)
    except ServiceError:
        return  # The database is down. The sweeper sends another ticket once it is back.
    if job is not None:
        with log_context(job_id=job.id, kind=job.kind, attempt=job.attempt, request_id=job.request_id):
            _Attempt(worker, lane, job).run()


class _Attempt:
    def __init__(self, worker: Worker, lane: Lane, job: Claim) -> None:
        self._worker, self._lane, self._job = worker, lane, job
        self._lease = Lease(worker.db, job.id, job.attempt, worker.settings.lease_seconds)
        self._started, self._cpu_at_start = time.monotonic(), time.process_time()
        self._progress = 0.0
        self._must_stop = False
        self._over = threading.Event()

    def run(self) -> None:
        log.info("job started", extra={"lane": self._lane})
        threading.Thread(target=self._keep_lease, name="lease", daemon=True).start()
        try:
            if problem := self._compute_and_store():
                self._lease.fail(problem)
        except LeaseLost:
            log.info("job stopped")
            return
        except ServiceError:
            log.warning("job interrupted by the database; it runs again when its lease lapses")
            return
        finally:
            self._over.set()
        self._announce(problem)

    def _compute_and_store(self) -> Problem | None:
        try:
            run = Run(limits=self._worker.settings.limits, progress=self._report, threads=self._threads())
            outcome = compute(self._worker.db, self._job, run)
            self._lease.succeed(pydantic_core.to_json(outcome.result, inf_nan_mode="null"), outcome.parts)
        except (LeaseLost, Unavailable):
            raise
        except ServiceError as error:
            return error.problem
        except ModelError as error:
            return Invalid(str(error)).problem
        except MemoryError:
            return OutOfMemory(_NEEDS_MEMORY).problem
        except Exception:
            log.exception("job raised an unexpected error")
            return ServiceError(
                f"Postfit is at fault. Its log has the cause, under job {self._job.id}."
            ).problem
        return None

    def _threads(self) -> int:
        """An even share of the cores, so that a long job on its own gets them all."""
        settings = self._worker.settings
        if self._lane is Lane.QUICK:
            return 1
        rivals = leases.count_wanting_cores(self._worker.db, self._worker.name)
        return max(1, settings.threads // max(1, min(rivals, settings.workers)))

    def _report(self, fraction: float) -> None:
        if self._must_stop:
            raise LeaseLost
        self._progress = min(max(self._progress, float(fraction)), 1.0)

    def _announce(self, problem: Problem | None) -> None:
        self._worker.broker.announce_end(self._job.id)
        fields = {"seconds": round(time.monotonic() - self._started, 4)}
        if problem is None:
            log.info("job succeeded", extra=fields)
        else:
            log.info("job failed", extra={**fields, "problem": problem.type})

    def _keep_lease(self) -> None:
        with log_context(job_id=self._job.id, attempt=self._job.attempt):
            while not self._over.wait(_HEARTBEAT_SECONDS):
                if not self._heartbeat():
                    self._must_stop = True
                    if not self._over.wait(_GRACE_SECONDS):
                        log.info("job did not stop by itself, so its process exits and is replaced")
                        os._exit(1)

    def _heartbeat(self) -> bool:
        """Whether the job should go on."""
        try:
            if problem := self._limit_passed():
                self._lease.fail(problem)
                self._announce(problem)
                return False
            if (
                self._lane is Lane.QUICK
                and time.process_time() - self._cpu_at_start > _QUICK_LANE_CPU_SECONDS
            ):
                self._lease.move_to(Lane.MAIN)
                self._worker.broker.send_tickets(Lane.MAIN)
                log.info("job moved to the main lane")
                return False
            self._lease.renew(self._progress)
        except LeaseLost:
            return False
        except (ServiceError, MemoryError):
            pass  # The lease may well outlast the trouble.
        return True

    def _limit_passed(self) -> Problem | None:
        limits = self._worker.settings.limits
        if time.monotonic() - self._started > limits.job_seconds:
            return OutOfTime(
                f"The job ran for its limit of {limits.job_seconds:g} seconds. Ask for fewer draws or less "
                f"thinning, or use fewer rows. {limit_named('job_seconds')}"
            ).problem
        # Watched and not set as an rlimit, which counts the gigabytes that libraries only reserve.
        if limits.job_memory_bytes and mem_rss() * 1024 > limits.job_memory_bytes:
            return OutOfMemory(f"{_NEEDS_MEMORY} {limit_named('job_memory_bytes')}").problem
        return None

"""A worker's first process: it loads the engine, forks the others, keeps them alive and sweeps."""

import ctypes
import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.process import BaseProcess

from postfit_core import datasets, heartbeat, leases, presence
from postfit_core.job_states import Lane
from postfit_core.lifetime import end_with_parent
from postfit_core.problems import ServiceError
from postfit_worker.keeper import keep_leases
from postfit_worker.lane import run_lane
from postfit_worker.sweeper import sweep
from postfit_worker.warm_up import warm_up_before_forking
from postfit_worker.worker import Worker

log = logging.getLogger(__name__)

_FORK = multiprocessing.get_context("fork")
_TICK_SECONDS = 0.1
_SWEEP_SECONDS = 1.0
_TIDY_SECONDS = 600.0  # Seldom, since this looks at every dataset.
_PULSE_OVERDUE_SECONDS = 5.0


def run_worker(worker: Worker) -> None:
    """Runs until SIGTERM or SIGINT, and then hands its running jobs back."""
    warm_up_before_forking()
    _Supervisor(worker).run()


def _run_child(work: Callable[[], None], supervisor_pid: int) -> None:
    # Ctrl-C reaches the whole process group, and is the supervisor's to answer.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with_parent(supervisor_pid, signal.SIGKILL)
    work()


class _Supervisor:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._processes: dict[str, BaseProcess] = {}
        self._pulses = {lane: _FORK.RawValue(ctypes.c_double, float("-inf")) for lane in Lane}
        self._work = {"keeper": partial(keep_leases, worker)} | {
            f"{lane} lane": partial(run_lane, worker, lane, pulse) for lane, pulse in self._pulses.items()
        }
        self._reported: dict[Lane, int] = {}
        self._report_due = self._sweep_due = self._tidy_due = 0.0
        self._stopping = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._ask_to_stop)
        try:
            while not self._stopping:
                with suppress(ServiceError):  # An outage of the database, which has been logged.
                    self._tick()
                time.sleep(_TICK_SECONDS)
        finally:
            self._stop()

    def _ask_to_stop(self, *_: object) -> None:
        self._stopping = True

    def _tick(self) -> None:
        if time.monotonic() >= self._sweep_due:
            self._sweep_due = time.monotonic() + _SWEEP_SECONDS
            self._start_missing_processes()
            sweep(self._worker)
        self._report_presence()
        if time.monotonic() >= self._tidy_due:
            self._tidy_due = time.monotonic() + _TIDY_SECONDS
            datasets.delete_abandoned(self._worker.db)

    def _start_missing_processes(self) -> None:
        for name, work in self._work.items():
            if previous := self._processes.get(name):
                if previous.is_alive():
                    continue
                log.warning(
                    "process died and is restarted", extra={"role": name, "exit_code": previous.exitcode}
                )
            self._worker.db.close()
            self._processes[name] = _FORK.Process(target=_run_child, args=(work, os.getpid()), name=name)
            self._processes[name].start()

    def _report_presence(self) -> None:
        worker, now = self._worker, time.monotonic()
        slots = {
            lane: len(worker.slots[lane])
            for lane, pulse in self._pulses.items()
            if now - pulse.value < _PULSE_OVERDUE_SECONDS
        }
        if slots != self._reported or now >= self._report_due:
            presence.report(worker.db, worker.name, slots, worker.settings)
            healthy_seconds = worker.settings.lease_seconds if len(slots) == len(Lane) else 0
            heartbeat.beat(worker.settings.heartbeat_file, healthy_seconds)
            if slots != self._reported:
                log.info(
                    "taking jobs",
                    extra={"worker": worker.name, **{f"{lane}_slots": n for lane, n in slots.items()}},
                )
            self._reported, self._report_due = slots, now + worker.settings.lease_seconds / 3

    def _stop(self) -> None:
        heartbeat.beat(self._worker.settings.heartbeat_file, 0)
        # Every write of theirs is a fenced transaction, so they need no time to wind down.
        for process in self._processes.values():
            process.kill()
            process.join()
        with suppress(ServiceError):  # Their leases then lapse instead.
            leases.hand_back(self._worker.db, self._worker.name)
            presence.report(self._worker.db, self._worker.name, {}, self._worker.settings)
        self._worker.db.close()
        log.info("worker stopped")

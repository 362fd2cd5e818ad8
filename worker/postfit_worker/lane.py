"""A prefork Celery worker for one lane."""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any

from celery import bootsteps, signals
from celery.app.trace import setup_worker_optimizations
from celery.worker import state

from postfit_core.brokers.base import RUN_NEXT_JOB
from postfit_core.brokers.pipes import PipeBroker
from postfit_core.brokers.redis import queue_name
from postfit_core.job_states import Lane
from postfit_core.lifetime import end_with_parent
from postfit_core.limits import MEGABYTE
from postfit_core.problems import ServiceError
from postfit_worker.attempt import Worker, run_next_job
from postfit_worker.warm_up import warm_up_pool_process

# Long jobs yield the cores to quick ones and to the API.
_MAIN_LANE_NICENESS = 10
# A process that has once grown this large is replaced, which gives the memory back.
_RECYCLE_BYTES = 1024 * MEGABYTE
# Kills a process so stuck that even its lease thread cannot end it.
_HARD_LIMIT_MARGIN_SECONDS = 30
# A new pool process warms up and connects to the database, on a machine that may be busy.
_START_SECONDS = 60


def run_lane(worker: Worker, lane: Lane, pulse: ctypes.c_double, supervisor_pid: int) -> None:
    """Runs until killed. While it is consuming, it keeps `pulse` at the monotonic clock."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with_parent(supervisor_pid, signal.SIGKILL)

    app = worker.broker.celery_app()
    app.conf.task_default_queue = queue_name(lane)
    app.conf.worker_proc_alive_timeout = _START_SECONDS

    @app.task(name=RUN_NEXT_JOB)
    def take_ticket() -> None:
        run_next_job(worker, lane)

    app.steps["consumer"].add(_Pulse)
    if isinstance(worker.broker, PipeBroker):
        app.steps["consumer"].add(_PipeInlet)
    # Celery leaves logging alone when this signal has a receiver.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_process_init.connect(lambda **_: _start_pool_process(worker, lane), weak=False)

    hostname, limits = f"{lane}@{worker.name}", worker.settings.limits
    setup_worker_optimizations(app, hostname)
    controller = app.WorkController(
        hostname=hostname,
        pool_cls="prefork",
        concurrency=worker.slots(lane),
        # The threaded pool, which a memory transport would get, can deadlock when a process is killed.
        use_eventloop=True,
        time_limit=limits.job_seconds + _HARD_LIMIT_MARGIN_SECONDS,
        max_memory_per_child=min(_RECYCLE_BYTES, limits.job_memory_bytes or _RECYCLE_BYTES) // 1024,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        # The rest goes to the steps below.
        postfit_worker=worker,
        lane=lane,
        pulse=pulse,
    )
    controller.start()
    sys.exit(1)


def _start_pool_process(worker: Worker, lane: Lane) -> None:
    with suppress(ServiceError):
        warm_up_pool_process(worker)
    if lane is Lane.MAIN:
        os.nice(_MAIN_LANE_NICENESS)


class _Pulse(bootsteps.StartStopStep):
    def __init__(self, consumer: Any, pulse: ctypes.c_double, **_: Any) -> None:
        self._pulse = pulse

    def register_with_event_loop(self, consumer: Any, hub: Any) -> None:
        self._beat()
        hub.call_repeatedly(1.0, self._beat)

    def _beat(self) -> None:
        self._pulse.value = time.monotonic()


class _PipeInlet(bootsteps.StartStopStep):
    """Turns each ticket in the lane's pipe into a task on the in-memory transport, with no polling.

    It reads only while a slot is free, so that the pipe holds exactly the tickets that still wait.
    """

    def __init__(self, consumer: Any, postfit_worker: Worker, lane: Lane, **_: Any) -> None:
        assert isinstance(postfit_worker.broker, PipeBroker)
        self._broker, self._lane, self._slots = postfit_worker.broker, lane, postfit_worker.slots(lane)

    def register_with_event_loop(self, consumer: Any, hub: Any) -> None:
        descriptor = self._broker.ticket_descriptor(self._lane)
        producer = consumer.connection.Producer()

        def deliver() -> None:
            if self._broker.take_ticket(self._lane):
                consumer.app.send_task(RUN_NEXT_JOB, producer=producer, ignore_result=True)
                consumer.connection.drain_events(timeout=0)

        def listen_while_free() -> None:
            free = len(state.reserved_requests) < self._slots
            if free and descriptor not in hub.readers:
                hub.add_reader(descriptor, deliver)
            elif not free and descriptor in hub.readers:
                hub.remove_reader(descriptor)

        hub.on_tick.add(listen_while_free)

"""A prefork Celery worker for one lane."""

import ctypes
import logging
import os
import sys
import time
from contextlib import suppress
from multiprocessing.sharedctypes import RawValue
from typing import Any

import billiard.util
from billiard.process import current_process
from celery import bootsteps, signals
from celery.app.trace import setup_worker_optimizations
from celery.worker import state

from postfit_core.brokers.base import RUN_NEXT_JOB
from postfit_core.brokers.pipes import PipeBroker
from postfit_core.brokers.redis import queue_name
from postfit_core.job_states import Lane
from postfit_core.limits import MEGABYTE
from postfit_core.problems import ServiceError
from postfit_core.tables import new_id
from postfit_worker.attempt import run_next_job
from postfit_worker.warm_up import warm_up_pool_process
from postfit_worker.worker import Slot, Worker

# Long jobs yield the cores to quick ones and to the API. More would let other programs starve them.
_MAIN_LANE_NICENESS = 5
# A process that has once grown this large is replaced, which gives the memory back.
_RECYCLE_BYTES = 1024 * MEGABYTE
# A new pool process warms up and connects to the database, on a machine that may be busy.
_START_SECONDS = 60
_UPKEEP_SECONDS = 0.1


def run_lane(worker: Worker, lane: Lane, pulse: ctypes.c_double) -> None:
    """Runs until killed. While it is consuming, it keeps `pulse` at the monotonic clock."""
    app = worker.broker.celery_app()
    app.conf.task_default_queue = queue_name(lane)
    app.conf.worker_proc_alive_timeout = _START_SECONDS

    @app.task(name=RUN_NEXT_JOB)
    def take_ticket() -> None:
        run_next_job(worker, lane, _own_slot(worker, lane))

    app.steps["consumer"].add(_Upkeep)
    if isinstance(worker.broker, PipeBroker):
        app.steps["consumer"].add(_PipeInlet)
    _quieten_celery()
    warmed_up = RawValue(ctypes.c_bool, False)
    signals.worker_process_init.connect(lambda **_: _start_pool_process(worker, lane, warmed_up), weak=False)

    hostname = f"{lane}@{worker.name}"
    setup_worker_optimizations(app, hostname)
    controller = app.WorkController(
        hostname=hostname,
        pool_cls="prefork",
        concurrency=len(worker.slots[lane]),
        # The threaded pool, which a memory transport would get, can deadlock when a process is killed.
        use_eventloop=True,
        max_memory_per_child=_RECYCLE_BYTES // 1024,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        # The rest goes to the steps below.
        postfit_worker=worker,
        lane=lane,
        pulse=pulse,
        warmed_up=warmed_up,
    )
    controller.start()
    sys.exit(1)


def _own_slot(worker: Worker, lane: Lane) -> Slot:
    # A replacement gets the index of the process that it replaces.
    index: int = current_process().index  # type: ignore[attr-defined]
    return worker.slots[lane][index]


def _start_pool_process(worker: Worker, lane: Lane, warmed_up: ctypes.c_bool) -> None:
    _own_slot(worker, lane).vacate()
    with suppress(ServiceError):
        warm_up_pool_process(worker)
    if lane is Lane.MAIN:
        os.nice(_MAIN_LANE_NICENESS)
    warmed_up.value = True


def _quieten_celery() -> None:
    # Celery leaves logging alone when this signal has a receiver.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    billiard.util.get_logger().propagate = True
    # It logs a traceback for any process that exits during a task. The pool has a line for a real death.
    logging.getLogger("celery.worker.request").addFilter(
        lambda line: "WorkerLostError" not in line.getMessage()
    )


class _Upkeep(bootsteps.StartStopStep):
    """Replaces dead pool processes promptly, and tells the supervisor that the lane is taking jobs."""

    def __init__(self, consumer: Any, pulse: ctypes.c_double, warmed_up: ctypes.c_bool, **_: Any) -> None:
        self._pulse, self._warmed_up = pulse, warmed_up

    def register_with_event_loop(self, consumer: Any, hub: Any) -> None:
        def tend() -> None:
            # Celery looks as a process's pipe closes, often before it can be reaped, and then every 5 s.
            consumer.pool.maintain_pool()
            if self._warmed_up.value:
                self._pulse.value = time.monotonic()

        hub.call_repeatedly(_UPKEEP_SECONDS, tend)


class _PipeInlet(bootsteps.StartStopStep):
    """Turns each ticket in the lane's pipe into a task on the in-memory transport, with no polling.

    It reads only while a slot is free, so that the pipe holds exactly the tickets that still wait.
    """

    def __init__(self, consumer: Any, postfit_worker: Worker, lane: Lane, **_: Any) -> None:
        assert isinstance(postfit_worker.broker, PipeBroker)
        self._broker, self._lane, self._slots = postfit_worker.broker, lane, len(postfit_worker.slots[lane])

    def register_with_event_loop(self, consumer: Any, hub: Any) -> None:
        descriptor = self._broker.ticket_descriptor(self._lane)
        producer = consumer.connection.Producer(routing_key=queue_name(self._lane))

        def deliver() -> None:
            if self._broker.take_ticket(self._lane):
                # The least that Celery's message protocol asks for, which is quicker than `send_task`.
                producer.publish(
                    ((), {}, {}), headers={"task": RUN_NEXT_JOB, "id": new_id(), "ignore_result": True}
                )
                consumer.connection.drain_events(timeout=0)

        def listen_while_free() -> None:
            free = len(state.reserved_requests) < self._slots
            if free and descriptor not in hub.readers:
                hub.add_reader(descriptor, deliver)
            elif not free and descriptor in hub.readers:
                hub.remove_reader(descriptor)

        hub.on_tick.add(listen_while_free)

"""What all the processes of one worker share."""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.sharedctypes import RawArray

import psutil

from postfit_core.brokers.base import Broker
from postfit_core.database import Database
from postfit_core.job_states import Lane
from postfit_core.leases import Claim
from postfit_core.limits import PROCESS_BYTES
from postfit_core.machine import machine_memory
from postfit_core.presence import Capacity
from postfit_core.scheduling import Taker
from postfit_core.settings import Settings


class Slot(ctypes.Structure):
    """Shared memory in which a pool process tells the keeper what it is doing, and hears when to stop."""

    _fields_ = (
        # Zero while vacant. It also tells one attempt in this slot from the next.
        ("started_ns", ctypes.c_int64),
        # The `started_ns` of the attempt that must stop, and when it was told.
        ("doomed_ns", ctypes.c_int64),
        ("doomed_at", ctypes.c_double),
        ("pid", ctypes.c_int64),
        ("attempt", ctypes.c_int64),
        ("cpu_at_start", ctypes.c_double),
        ("resident_at_start", ctypes.c_int64),
        ("reserved_bytes", ctypes.c_int64),
        ("progress", ctypes.c_double),
        ("job_id", ctypes.c_char * 32),
    )

    @contextmanager
    def occupied_by(self, job: Claim) -> Iterator[None]:
        self.vacate()
        self.pid, self.job_id, self.attempt = os.getpid(), job.id.encode(), job.attempt
        self.cpu_at_start, self.progress = time.process_time(), 0.0
        self.resident_at_start, self.reserved_bytes = psutil.Process().memory_info().rss, job.memory_bytes
        self.started_ns = time.monotonic_ns()
        try:
            yield
        finally:
            self.vacate()

    def vacate(self) -> None:
        self.started_ns = 0

    def snapshot(self) -> "Slot | None":
        """A copy that holds still, or None if the slot is vacant or is changing hands."""
        started_ns = self.started_ns
        copy = Slot.from_buffer_copy(self)
        return copy if started_ns and started_ns == self.started_ns else None

    @property
    def must_stop(self) -> bool:
        return bool(self.doomed_ns == self.started_ns)

    @property
    def seconds(self) -> float:
        return float(time.monotonic_ns() - self.started_ns) / 1e9


class Worker:
    """Made before the forks."""

    def __init__(self, name: str, settings: Settings, db: Database, broker: Broker) -> None:
        self.name, self.settings, self.db, self.broker = name, settings, db, broker
        self.taker = Taker(
            name=name,
            lease_seconds=settings.lease_seconds,
            memory_pool=machine_memory().pool,
            pool_bytes=settings.limits.memory_bytes - PROCESS_BYTES,
            job_bytes=Capacity.of(settings).job_bytes,
        )
        sizes = {Lane.QUICK: settings.quick_workers, Lane.MAIN: settings.workers}
        self.slots: dict[Lane, list[Slot]] = {
            lane: list(RawArray(Slot, size)) for lane, size in sizes.items()
        }

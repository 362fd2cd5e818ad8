"""The broker of `postfit serve`, whose processes all inherit the same pipes."""

import asyncio
import fcntl
import os
import sys
import termios
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from celery import Celery

from postfit_core.brokers.base import new_celery_app
from postfit_core.job_states import Lane

_ID_BYTES = 32


class _Pipe(NamedTuple):
    reader: int
    writer: int

    def send(self, content: bytes) -> None:
        with suppress(BlockingIOError):  # Full, because nobody is reading.
            os.write(self.writer, content)

    def receive(self, most: int) -> bytes:
        try:
            return os.read(self.reader, most)
        except BlockingIOError:
            return b""


class PipeBroker:
    """A pipe for each lane, where a byte is a ticket, and one for the ids of ended jobs."""

    def __init__(self, descriptors: Sequence[int] | None = None) -> None:
        """Open new pipes, or use the `descriptors` of the parent process's broker."""
        self.descriptors = descriptors or [end for _ in range(len(Lane) + 1) for end in os.pipe()]
        for descriptor in self.descriptors:
            os.set_blocking(descriptor, False)
        self._ended, *lanes = map(_Pipe, self.descriptors[::2], self.descriptors[1::2])
        self._lanes = dict(zip(Lane, lanes, strict=True))

    def celery_app(self) -> Celery:
        return new_celery_app(
            "memory://localhost", worker_enable_remote_control=False, worker_prefetch_multiplier=0
        )

    def send_tickets(self, lane: Lane, count: int = 1) -> None:
        self._lanes[lane].send(bytes(count))

    def count_tickets(self, lane: Lane) -> int:
        return int.from_bytes(
            fcntl.ioctl(self.ticket_descriptor(lane), termios.FIONREAD, bytes(4)), sys.byteorder
        )

    def ticket_descriptor(self, lane: Lane) -> int:
        """Readable when the lane has a ticket."""
        return self._lanes[lane].reader

    def take_ticket(self, lane: Lane) -> bool:
        return bool(self._lanes[lane].receive(1))

    def announce_end(self, job_id: str) -> None:
        self._ended.send(job_id.encode())  # So short a write is atomic.

    async def ended_jobs(self) -> AsyncIterator[str]:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._ended.reader, readable.set)
        try:
            while await readable.wait():
                readable.clear()
                while job_id := self._ended.receive(_ID_BYTES):
                    yield job_id.decode()
        finally:
            loop.remove_reader(self._ended.reader)

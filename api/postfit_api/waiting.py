"""Holds requests until their jobs end. A held request costs no thread and no connection."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from cachetools import FIFOCache
from starlette.concurrency import run_in_threadpool

from postfit_core import jobs
from postfit_core.brokers.base import Broker
from postfit_core.database import Database
from postfit_core.problems import ServiceError

# Announcements can be lost, so one query this often looks up every job that is waited for.
_RECHECK_SECONDS = 0.5


class Waiters:
    def __init__(self, db: Database, broker: Broker) -> None:
        self._db, self._broker = db, broker
        self._waiting: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        # A quick job can end before its request begins to wait.
        self._just_ended: FIFOCache[str, None] = FIFOCache(4096)
        self._closed = False

    async def wait(self, job_id: str, seconds: float) -> None:
        """Return when the job has ended or been deleted, or after `seconds`."""
        if self._closed or job_id in self._just_ended:
            return
        ended = asyncio.Event()
        self._waiting[job_id].add(ended)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await ended.wait()
        finally:
            self._waiting[job_id].discard(ended)
            if not self._waiting[job_id]:
                del self._waiting[job_id]

    def close(self) -> None:
        """Let every request answer now with its job as it stands, so that the server can stop."""
        self._closed = True
        for job_id in self._waiting:
            self._wake(job_id)

    async def run(self) -> None:
        await asyncio.gather(self._listen(), self._recheck())

    async def _listen(self) -> None:
        async for job_id in self._broker.ended_jobs():
            self._just_ended[job_id] = None
            self._wake(job_id)

    async def _recheck(self) -> None:
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            if job_ids := set(self._waiting):
                with suppress(ServiceError):
                    for job_id in job_ids - await run_in_threadpool(jobs.still_unfinished, self._db, job_ids):
                        self._wake(job_id)

    def _wake(self, job_id: str) -> None:
        for ended in self._waiting.get(job_id, ()):
            ended.set()

"""The API's end of the process that draws reports.

Matplotlib holds the interpreter's lock for a good part of a second a page, which in the API's own
process would slow every other request.
"""

import asyncio
import multiprocessing
import os
from collections import defaultdict
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from fastapi import Request
from starlette.requests import ClientDisconnect

from postfit_api.report import process
from postfit_core.job_states import Kind
from postfit_core.problems import Unavailable
from postfit_core.settings import Settings


class Renderer:
    """Starts its process on the first order, and again if it has died."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool: ProcessPoolExecutor | None = None
        # An owner queues one order at a time for the process, so that owners take turns.
        self._turn = asyncio.Lock()
        self._turn_of_owner: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def render(self, request: Request, owner: str, kind: Kind, job_id: str) -> str:
        async with self._turn_of_owner[owner], self._turn:
            # The second try is for a process that died while it was idle.
            for _ in range(2):
                if await request.is_disconnected():
                    raise ClientDisconnect
                self._pool = self._pool or self._new_pool()
                try:
                    page = self._pool.submit(process.draw, self._settings, owner, kind, job_id)
                    return await asyncio.wrap_future(page)
                except BrokenProcessPool:
                    self.close()
        raise Unavailable("The process that draws reports stopped, perhaps for want of memory. Try again.")

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None

    def _new_pool(self) -> ProcessPoolExecutor:
        os.environ["PYTHONSAFEPATH"] = "1"  # or the user's files in the current directory shadow modules
        spawn = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, spawn, process.start, (self._settings, os.getpid()))

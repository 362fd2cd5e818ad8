"""Sends a file as it is written."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from postfit_engine.run import spans

_PART_BYTES = 2**20
# A writer that has nothing to send yet yields empty pieces, each a chance to stop it.
Pieces = Generator[bytes, None, None]


class Download(StreamingResponse):
    """When the client goes, Starlette would leave the writer, its memory and its files to the collector."""

    def __init__(self, pieces: Pieces, media_type: str, headers: Mapping[str, str] | None) -> None:
        # With a thread of its own, the writer is closed only after its current step.
        self._pieces, self._thread = pieces, ThreadPoolExecutor(1)
        self._parts = self._written()
        super().__init__(self._parts, media_type=media_type, headers=headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self._parts.aclose()
            if inspect.getgeneratorstate(self._pieces) != inspect.GEN_CLOSED:
                self._thread.submit(self._abandon)
            self._thread.shutdown(wait=False)

    async def _written(self) -> AsyncGenerator[bytes]:
        while (piece := await asyncio.wrap_future(self._thread.submit(next, self._pieces, None))) is not None:
            for part in spans(len(piece), _PART_BYTES):  # Whatever keeps the last one sent keeps little.
                yield piece[part]

    def _abandon(self) -> None:
        self._pieces.close()
        for allocator in (pa.default_memory_pool(), pa.system_memory_pool()):  # The second is malloc.
            allocator.release_unused()

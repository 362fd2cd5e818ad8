"""Sends a file as it is written."""

from collections.abc import Generator, Mapping

from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

# A writer that has nothing to send yet yields empty pieces, each a chance to stop it.
Pieces = Generator[bytes, None, None]


class Download(StreamingResponse):
    """When the client goes, Starlette would leave the writer, its memory and its files to the collector."""

    def __init__(self, pieces: Pieces, media_type: str, headers: Mapping[str, str] | None) -> None:
        super().__init__(pieces, media_type=media_type, headers=headers)
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await run_in_threadpool(self._pieces.close)

"""A route class that reads the body with `documents` in place of FastAPI's own parser."""

from collections.abc import Callable, Coroutine
from typing import Any

from anyio import to_thread
from fastapi import Request, Response
from fastapi.routing import APIRoute

from postfit_api.json_body.documents import read_request
from postfit_api.uploads.memory import Reservation
from postfit_api.uploads.receiving import READERS, SMALL_BODY_BYTES, receive_body
from postfit_core.problems import UnsupportedMediaType


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        if self.body_field is None:
            return handler

        async def parse_then_handle(request: Request) -> Response:
            # The table is held for as long as its request waits.
            with Reservation(request.app.state.service.settings.limits) as memory:
                return await handler(_ParsedRequest(request, await _read_fields(request, memory)))

        return parse_then_handle


async def _read_fields(request: Request, memory: Reservation) -> dict[str, Any] | None:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/json" and not media_type.endswith("+json"):
        async for chunk in request.stream():
            if chunk:
                raise UnsupportedMediaType(
                    "Send the body as JSON, with the header `Content-Type: application/json`."
                )
        return None
    if not (body := await receive_body(request, memory)):
        return None
    limits = request.app.state.service.settings.limits
    if len(body) <= SMALL_BODY_BYTES:  # parsing takes less time than handing it to a thread and back
        return read_request(body, limits)
    fields = await to_thread.run_sync(read_request, body, limits, memory, limiter=READERS)
    memory.reserve("body", 0)
    return fields


class _ParsedRequest(Request):
    def __init__(self, request: Request, fields: dict[str, Any] | None) -> None:
        super().__init__(request.scope, request.receive)
        self._fields = fields

    async def body(self) -> bytes:
        """FastAPI only asks whether there is one, before it calls `json`."""
        return b"" if self._fields is None else b"{}"

    async def json(self) -> Any:
        return self._fields

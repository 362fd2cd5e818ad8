"""A route class that reads the body with `documents` in place of FastAPI's own parser."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from postfit_api.json_body.documents import read_request
from postfit_core.problems import UnsupportedMediaType

# Below this, parsing takes less time than handing the body to a thread and back.
_INLINE_BYTES = 256 * 1024


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        if self.body_field is None:
            return handler

        async def parse_then_handle(request: Request) -> Response:
            fields = await _read_fields(request)
            return await handler(_ParsedRequest(request, fields))

        return parse_then_handle


async def _read_fields(request: Request) -> dict[str, Any] | None:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    is_json = media_type == "application/json" or media_type.endswith("+json")
    body = bytearray()
    async for chunk in request.stream():
        if chunk and not is_json:
            raise UnsupportedMediaType(
                "Send the body as JSON, with the header `Content-Type: application/json`."
            )
        body += chunk
    if not body:
        return None
    limits = request.app.state.service.settings.limits
    if len(body) < _INLINE_BYTES:
        return read_request(body, limits)
    return await run_in_threadpool(read_request, body, limits)


class _ParsedRequest(Request):
    def __init__(self, request: Request, fields: dict[str, Any] | None) -> None:
        super().__init__(request.scope, request.receive)
        self._fields = fields

    async def body(self) -> bytes:
        """FastAPI only asks whether there is one, before it calls `json`."""
        return b"" if self._fields is None else b"{}"

    async def json(self) -> Any:
        return self._fields

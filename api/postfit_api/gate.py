"""The one middleware: a request's id, its access check, its size limit, and its line in the log."""

import logging
import re
import secrets
import time

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from postfit_api.access import Access
from postfit_api.errors import problem_response
from postfit_api.metrics import Metrics
from postfit_core.limits import limit_named
from postfit_core.logs import log_context
from postfit_core.problems import ServiceError, TooLarge
from postfit_core.settings import Settings

log = logging.getLogger(__name__)

_REQUEST_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_PROBES = frozenset({"/health", "/ready", "/metrics"})
_CLIENT_CLOSED_REQUEST = 499


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._access = Access(settings)
        self._most_bytes = settings.limits.body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, headers = time.perf_counter(), Headers(scope=scope)
        given_id = headers.get("x-request-id", "")
        request_id = given_id if _REQUEST_ID.fullmatch(given_id) else secrets.token_hex(8)
        state = scope.setdefault("state", {})
        state["request_id"] = request_id
        status: int | None = None

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                marks = (b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message["headers"], *marks]
            await send(message)

        with log_context(request_id=request_id):
            try:
                if scope["client"] is None:
                    raise ClientDisconnect
                peer, _ = scope["client"]
                state["owner"] = self._access.admit(scope["method"], scope["path"], headers, peer)
                self._check_size(int(headers.get("content-length", 0)))
                await self._app(scope, self._counting(receive), send_marked)
            except ClientDisconnect:
                pass
            except Exception as error:
                if status is not None:
                    raise  # Part of the answer has gone. Dropping the connection shows that it is not whole.
                if not isinstance(error, ServiceError):
                    log.exception("request raised an unexpected error")
                    error = ServiceError(
                        f"Postfit is at fault. Its log has the cause, under request {request_id}."
                    )
                await problem_response(error.problem, error.headers)(scope, receive, send_marked)
            finally:
                self._record(scope, status or _CLIENT_CLOSED_REQUEST, time.perf_counter() - started)

    def _counting(self, receive: Receive) -> Receive:
        """Holds a streamed body, which declares no length, to the same limit."""
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        return counted

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise TooLarge(f"The body is larger than {self._most_bytes:,} bytes. {limit_named('body_bytes')}")

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's template, never the URL, which is the caller's text and could hold a key.
        route, state = getattr(scope.get("route"), "path", "unmatched"), scope["state"]
        self._metrics.observe_request(route, status, seconds)
        fields = {"method": scope["method"], "route": route, "status": status, "seconds": round(seconds, 4)}
        fields.update((name, state[name]) for name in ("owner", "job_id") if state.get(name))
        log.log(logging.DEBUG if route in _PROBES else logging.INFO, "request", extra=fields)

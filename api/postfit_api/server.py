"""Runs the application under uvicorn."""

import gc
import socket
import sys

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from postfit_api.app import create_app
from postfit_api.context import Service
from postfit_api.errors import problem_response
from postfit_core.problems import Problem

_MOST_HEADER_BYTES = 2**20


class _Protocol(HttpToolsProtocol):
    """uvicorn's own keeps headers of any length, before any key is checked, and refuses in plain text."""

    _bytes_since_body = 0

    def data_received(self, data: bytes) -> None:
        self._bytes_since_body += len(data)
        super().data_received(data)
        if self._bytes_since_body > _MOST_HEADER_BYTES:
            self.send_400_response("")

    def on_body(self, body: bytes) -> None:
        self._bytes_since_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._bytes_since_body = 0
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        detail = "The request is not valid HTTP, or has a URL past 64 KB or headers past 1 MB."
        answer = problem_response(Problem.titled("Bad request", 400, detail), {"Connection": "close"})
        headers = b"".join(b"%s: %s\r\n" % header for header in answer.raw_headers)
        if not self.transport.is_closing():
            self.transport.write(b"HTTP/1.1 400 Bad Request\r\n%s\r\n%s" % (headers, answer.body))
            self.transport.close()


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            create_app(service),
            http=_Protocol,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            # Longer than clients keep theirs, so that none reuses a closed connection.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=10,
        )
        super().__init__(config)
        self.service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # A thread that is busy with a large body must let the event loop in sooner than every 5 ms.
        sys.setswitchinterval(0.001)
        await super().startup(sockets)
        gc.freeze()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.service.waiters.close()
        await super().shutdown(sockets)

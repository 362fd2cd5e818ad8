"""Runs the application under uvicorn."""

import gc
import socket
import sys

import uvicorn

from postfit_api.app import create_app
from postfit_api.context import Service


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            create_app(service),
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

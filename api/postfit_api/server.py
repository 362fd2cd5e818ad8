"""Runs the application under uvicorn."""

import gc
import socket
import sys
from functools import partial

import uvicorn

from postfit_api.app import create_app
from postfit_api.connections import MOST_HEADER_BYTES, Connection, Connections
from postfit_api.context import Service

_TICKS_A_SECOND = 10


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._connections = Connections(service.settings.stall_seconds)
        config = uvicorn.Config(
            create_app(service),
            http=partial(Connection, registry=self._connections),  # type: ignore[arg-type]
            h11_max_incomplete_event_size=MOST_HEADER_BYTES,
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

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SECOND == 0:
            self._connections.close_stalled()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.service.waiters.close()
        await super().shutdown(sockets)

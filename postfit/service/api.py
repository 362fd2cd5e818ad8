"""`postfit api`, and the listening that `postfit serve` shares with it."""

import logging
import os
import signal
import socket
from typing import Any

from postfit.service.refusal import refuse
from postfit.service.start import load_settings, open_database, redis_broker, require_temporary_folder
from postfit_api.access import is_loopback
from postfit_api.context import Service
from postfit_api.server import Server
from postfit_api.waiting import Waiters
from postfit_core.job_states import Lane
from postfit_core.settings import Settings

log = logging.getLogger(__name__)


def run_api(**options: Any) -> None:
    settings = load_settings(**options)
    require_temporary_folder()
    broker, listener, db = redis_broker(settings), listen(settings), open_database(settings)
    broker.send_tickets(Lane.QUICK)  # Opens the connection, which the first request would have to.
    log.info("listening", extra={"url": url_of(listener)})
    run_until_signalled(Server(Service(settings, db, broker, Waiters(db, broker), worker_name="")), listener)


def listen(settings: Settings) -> socket.socket:
    host, port = settings.host, settings.port
    if not (is_loopback(host) or settings.api_keys or settings.published_on_loopback):
        refuse(
            f"listening on {host} would let anyone on the network in. Set POSTFIT_API_KEYS=name:key "
            "first, or listen on 127.0.0.1. In a container whose port is published on 127.0.0.1, set "
            "POSTFIT_PUBLISHED_ON_LOOPBACK=true."
        )
    if "POSTFIT_API_KEY" in os.environ and not settings.api_keys:
        log.warning(
            "the service asks for no key: it reads POSTFIT_API_KEYS, and POSTFIT_API_KEY is the client's"
        )
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        refuse(f"cannot listen on {host}:{port}: {error.strerror}. Choose another port with POSTFIT_PORT.")


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_until_signalled(server: Server, listener: socket.socket) -> None:
    # uvicorn raises the signal again once it has stopped. With these, that is a normal return.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    server.run([listener])

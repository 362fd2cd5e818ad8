"""`postfit serve`: the API in this process, and a worker that it starts and keeps alive."""

import logging
import os
import signal
import subprocess
import sys
import time
from typing import Any

import orjson
from starlette.concurrency import run_in_threadpool

from postfit.service.api import listen, run_until_signalled, url_of
from postfit.service.start import (
    load_settings,
    open_database,
    require_heartbeat_file,
    require_temporary_folder,
)
from postfit_api.context import Service
from postfit_api.requests import EXAMPLE_FIT
from postfit_api.routes.operations import check_ready
from postfit_api.server import Server
from postfit_api.waiting import Waiters
from postfit_core.brokers.pipes import PipeBroker
from postfit_core.presence import new_worker_name
from postfit_core.problems import ServiceError

log = logging.getLogger(__name__)

# A worker that takes longer than this to start is compiling.
_SLOW_START_SECONDS = 10
_RESTART_SECONDS = 2
_STOP_SECONDS = 10


def run_service(**options: Any) -> None:
    settings = load_settings(**options)
    require_temporary_folder()
    require_heartbeat_file(settings)
    listener, db, broker = listen(settings), open_database(settings), PipeBroker()
    url = url_of(listener)
    print(f"Postfit is starting at {url}", flush=True)
    worker = _EmbeddedWorker(broker)
    try:
        service = Service(settings, db, broker, Waiters(db, broker), worker.name)
        run_until_signalled(_SupervisingServer(service, worker, url), listener)
    finally:
        worker.stop()
        db.close()


class _EmbeddedWorker:
    def __init__(self, broker: PipeBroker) -> None:
        self.name = new_worker_name()
        self._descriptors = broker.descriptors
        self._start()

    def _start(self) -> None:
        arguments = [self.name, os.getpid(), *self._descriptors]
        self._started = time.monotonic()
        # Ctrl-C reaches the whole process group. The worker inherits this mask, and leaves it to us.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        self._process = subprocess.Popen(
            # -P keeps the user's files in the current directory from shadowing modules.
            [sys.executable, "-P", "-m", "postfit.service.worker", *map(str, arguments)],
            pass_fds=self._descriptors,
            stdin=subprocess.DEVNULL,
        )
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

    def restart_if_dead(self) -> None:
        if self._process.poll() is not None and time.monotonic() - self._started > _RESTART_SECONDS:
            log.warning("worker died and is restarted", extra={"exit_code": self._process.returncode})
            self._start()

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()


class _SupervisingServer(Server):
    def __init__(self, service: Service, worker: _EmbeddedWorker, url: str) -> None:
        super().__init__(service)
        self._worker, self._url = worker, url
        self._welcomed = False
        self._explain_at = time.monotonic() + _SLOW_START_SECONDS

    async def on_tick(self, counter: int) -> bool:
        """uvicorn calls this ten times a second, and stops when it returns true."""
        if await super().on_tick(counter):
            return True
        self._worker.restart_if_dead()
        if not self._welcomed:
            await self._welcome_once_ready()
        return False

    async def _welcome_once_ready(self) -> None:
        try:
            await run_in_threadpool(check_ready, self.service)
        except ServiceError:
            if time.monotonic() > self._explain_at:
                self._explain_at = float("inf")
                print(
                    "Compiling the samplers. This takes a few minutes, on the first start only.", flush=True
                )
            return
        self._welcomed = True
        settings = self.service.settings
        key = ' -H "Authorization: Bearer $KEY"' if settings.api_keys else ""
        place = "the database of POSTFIT_DATABASE_URL" if settings.database_url else settings.data_dir
        print(
            f"Postfit is ready, with its data in {place}. Ctrl-C stops it.\n\n"
            f"  Docs: {self._url}/docs\n\n"
            f"  curl {self._url}/fits -H 'Content-Type: application/json' -H 'Prefer: wait=30'{key} \\\n"
            f"    -d '{orjson.dumps(EXAMPLE_FIT).decode()}'\n",
            flush=True,
        )

"""Postfit as `postfit serve` runs it, and as docker-compose.yml does."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import sqlalchemy as sa

from harness.compose_file import SERVICES
from harness.processes import Process, eventually, free_port
from harness.stores import Postgres, Redis
from postfit_core.database import Database
from postfit_core.settings import Settings

BIN = Path(sys.executable).parent
# Enough for a start that has to compile the samplers.
START_SECONDS = 900


def environment(**settings):
    """This process's variables, with only the given settings, such as `limits__body_bytes=100`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("POSTFIT_")}
    return inherited | {f"POSTFIT_{name.upper()}": str(value) for name, value in settings.items()}


class Deployment(ExitStack):
    """Runs inside a `with` block. `api` and each of `workers` is a `Process`."""

    def __init__(self, folder, **settings):
        super().__init__()
        self.folder, self.log, self.port = folder, folder / "postfit.log", free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        fixed = {"host": "127.0.0.1", "port": self.port, "data_dir": folder / "data"}
        self.settings = {"workers": 2, "quick_workers": 1} | fixed | settings

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.http = self.client()
            self._start()
            self.callback(self.db.close)
            self.wait_until_ready(START_SECONDS)
            on_failure.pop_all()
        return self

    def client(self, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return self.enter_context(
            httpx.Client(base_url=self.url, headers=headers, timeout=90, trust_env=False)
        )

    def wait_until_ready(self, seconds=60):
        eventually(self.is_ready, seconds, "/ready")

    def is_ready(self):
        assert self.api.popen.poll() is None, self.log.read_text()[-3000:]
        try:
            return self.http.get("/ready").is_success
        except httpx.TransportError:
            return False

    def rows(self, sql, **parameters):
        with self.db.connect() as connection:
            return connection.execute(sa.text(sql), parameters).all()

    def logged(self, message, **fields):
        """The log's records with this message and these fields."""
        whole_lines = self.log.read_text().split("\n")[:-1]
        records = (json.loads(line) for line in whole_lines if line.startswith("{") and message in line)
        return [record for record in records if (fields | {"message": message}).items() <= record.items()]

    def _run(self, command, env):
        process = Process(command, self.log, env=env, cwd=self.folder)
        self.callback(process.kill)
        return process


class Embedded(Deployment):
    program = BIN / "postfit"

    def _start(self):
        self.db = Database(Settings(data_dir=self.settings["data_dir"], database_url=None))
        self.api = self._run([self.program, "serve"], environment(**self.settings))
        self.workers = [self.api]


class Compose(Deployment):
    """The compose file's own commands and settings, with its host names turned into loopback ports."""

    def _start(self):
        self.postgres = Postgres()
        self.callback(self.postgres.close)
        self.redis = Redis(self.folder)
        self.callback(self.redis.close)
        self.db = Database(Settings(database_url=self.postgres.url))
        subprocess.run(
            self._command("migrate"), env=self._environment("migrate"), check=True, capture_output=True
        )
        self.api = self._run(self._command("api"), self._environment("api"))
        self.workers = []
        self.add_worker()

    def add_worker(self):
        self.workers.append(self._run(self._command("worker"), self._environment("worker")))

    def is_healthy(self, service):
        _, program, *arguments = SERVICES[service]["healthcheck"]["test"]
        command = [BIN / program, *map(self._on_loopback, arguments)]
        return subprocess.run(command, env=self._environment(service), capture_output=True).returncode == 0

    def _command(self, service):
        return [BIN / "postfit", *SERVICES[service]["command"]]

    def _environment(self, service):
        given = SERVICES[service]["environment"]
        own = {
            name.removeprefix("POSTFIT_").lower(): self._on_loopback(value or "")
            for name, value in given.items()
        }
        return environment(**own | self.settings)

    def _on_loopback(self, text):
        ports = {
            "postgres:5432": self.postgres.port,
            "redis:6379": self.redis.port,
            "127.0.0.1:8000": self.port,
        }
        for address, port in ports.items():
            text = text.replace(address, f"127.0.0.1:{port}")
        return text


DEPLOYMENTS = {"embedded": Embedded, "compose": Compose}

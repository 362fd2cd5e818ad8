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
    return inherited | variables_for(**settings)


def variables_for(**settings):
    return {f"POSTFIT_{name.upper()}": str(value) for name, value in settings.items()}


def postfit(*arguments, variables=None, **settings):
    """Run a command that ends by itself. However it ends, it may show no traceback."""
    env = environment(**settings) | (variables or {})
    done = subprocess.run([BIN / "postfit", *arguments], env=env, capture_output=True, text=True, timeout=90)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def assert_refused(done, *words):
    assert done.returncode == 1, done.stdout + done.stderr
    for word in words:
        assert word in done.stderr.splitlines()[-1], done.stderr


class Deployment(ExitStack):
    """Runs inside a `with` block. `api` and each of `workers` is a `Process`."""

    def __init__(self, folder, variables=None, **settings):
        """`variables` go into the processes' environment as they are."""
        super().__init__()
        self.variables = variables or {}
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

    def _own_database(self):
        url = self.settings.get("database_url")
        return Database(Settings(data_dir=self.settings["data_dir"], database_url=url))

    def _run(self, command, env):
        process = Process(command, self.log, env=env | self.variables, cwd=self.folder)
        self.callback(process.kill)
        return process


class Embedded(Deployment):
    program = BIN / "postfit"
    launcher = ()  # a command that sets the scene and then runs its arguments

    def _start(self):
        self.db = self._own_database()
        self.api = self._run([*self.launcher, self.program, "serve"], environment(**self.settings))
        self.workers = [self.api]


class Compose(Deployment):
    """The compose file's own commands and settings, with its host names turned into loopback ports."""

    services = SERVICES

    def _start(self):
        self.postgres = Postgres(self.services)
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
        _, program, *arguments = self.services[service]["healthcheck"]["test"]
        command = [BIN / program, *map(self._on_loopback, arguments)]
        env = self._environment(service) | self.variables
        return subprocess.run(command, env=env, capture_output=True).returncode == 0

    def _command(self, service):
        return [BIN / "postfit", *self.services[service]["command"]]

    def _environment(self, service):
        given = self.services[service]["environment"]
        own = {name: self._on_loopback(str(value or "")) for name, value in given.items()}
        heartbeat = {"POSTFIT_HEARTBEAT_FILE": str(self.folder / "heartbeat")}
        return environment() | heartbeat | own | variables_for(**self.settings)

    def _on_loopback(self, text):
        ports = {
            "postgres:5432": self.postgres.port,
            "redis:6379": self.redis.port,
            "127.0.0.1:8000": self.port,
        }
        for address, port in ports.items():
            text = text.replace(address, f"127.0.0.1:{port}")
        return text


class Split(Deployment):
    """`postfit api` and `postfit worker`, on stores that the test has started and names in the settings."""

    def _start(self):
        self.db = self._own_database()
        self.api = self._run([BIN / "postfit", "api"], environment(**self.settings))
        self.workers = [self._run([BIN / "postfit", "worker"], environment(**self.settings))]


DEPLOYMENTS = {"embedded": Embedded, "compose": Compose}

"""Private Redis and PostgreSQL servers, set up as docker-compose.yml says."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
import redis

from harness.compose_file import SERVICES
from harness.processes import Process, eventually, free_port


def program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    folders = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    if not (found := shutil.which(name, path=os.pathsep.join(folders))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


class Redis:
    def __init__(self, folder):
        self.port = free_port()
        name, *options = SERVICES["redis"]["command"]
        command = [program(name), *options, "--bind", "127.0.0.1", "--port", self.port]
        self.process = Process(command, folder / "redis.log", cwd=folder)
        self.client = redis.Redis("127.0.0.1", self.port, retry=None)
        eventually(self._answers, what="Redis")

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def close(self):
        self.client.close()
        self.process.kill()


class Postgres:
    def __init__(self):
        initdb, postgres = program("initdb"), program("postgres")
        given = SERVICES["postgres"]["environment"]
        user, password, database = given["POSTGRES_USER"], given["POSTGRES_PASSWORD"], given["POSTGRES_DB"]
        self.port = free_port()
        self._server = f"postgresql://{user}:{password}@127.0.0.1:{self.port}"
        self.url = f"{self._server}/{database}"
        # PostgreSQL will not run as root, and no other user can enter pytest's own folders.
        self._folder = Path(tempfile.mkdtemp(prefix="postfit-postgres-"))
        options = {"cwd": self._folder}
        if os.geteuid() == 0:
            shutil.chown(self._folder, "nobody")
            options["user"] = "nobody"
        (self._folder / "password").write_text(password)
        setup = ["--username", user, "--pwfile", "password", "--auth", "scram-sha-256", "--encoding", "UTF8"]
        subprocess.run(
            [initdb, "data", "--no-sync", "--no-locale", *setup], check=True, capture_output=True, **options
        )
        command = [postgres, "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        self.process = Process(command, self._folder / "log", **options)
        eventually(self._answers, what="PostgreSQL")
        with psycopg.connect(f"{self._server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {database}")

    def _answers(self):
        try:
            psycopg.connect(f"{self._server}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    def crash(self):
        """An immediate shutdown, after which the server has to recover from its log."""
        self.process.popen.send_signal(signal.SIGQUIT)
        self.process.popen.wait()

    def start(self):
        self.process.start()
        eventually(self._answers, what="PostgreSQL")

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)

"""Private Redis and PostgreSQL servers, set up as docker-compose.yml says."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg
import pytest
import redis
import sqlalchemy as sa

from harness.compose_file import SERVICES
from harness.processes import Process, eventually, free_port


def program(name):
    """Debian keeps PostgreSQL's programs and PgBouncer off the PATH."""
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [os.environ["PATH"], "/usr/sbin", *map(str, versions)]
    if not (found := shutil.which(name, path=os.pathsep.join(folders))):
        lacking(name)
    return found


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this machine lacks {what}")


class Redis:
    def __init__(self, folder, *more_options):
        self.port = free_port()
        name, *options = SERVICES["redis"]["command"]
        command = [program(name), *options, "--bind", "127.0.0.1", "--port", self.port, *more_options]
        self.process = Process(command, folder / "redis.log", cwd=folder)
        self.client = redis.Redis("127.0.0.1", self.port, retry=None)
        eventually(self._answers, what="Redis")

    def _answers(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    def close(self):
        self.client.close()
        self.process.kill()


class Postgres:
    def __init__(self, services=SERVICES):
        initdb, postgres = program("initdb"), program("postgres")
        given = services["postgres"]["environment"]
        user, password, database = given["POSTGRES_USER"], given["POSTGRES_PASSWORD"], given["POSTGRES_DB"]
        self.port = free_port()
        self._server = f"postgresql://{user}:{quote(password, safe='')}@127.0.0.1:{self.port}"
        self.url = f"{self._server}/{database}"
        self._names = itertools.count()
        # PostgreSQL will not run as root, and no other user can enter pytest's own folders.
        self.folder = Path(tempfile.mkdtemp(prefix="postfit-postgres-"))
        options = self._options = {"cwd": self.folder}
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            options["user"] = "nobody"
        (self.folder / "password").write_text(password)
        setup = ["--username", user, "--pwfile", "password", "--auth", "scram-sha-256", "--encoding", "UTF8"]
        subprocess.run(
            [initdb, "data", "--no-sync", "--no-locale", *setup], check=True, capture_output=True, **options
        )
        command = [postgres, "-D", "data", "-h", "localhost", "-p", self.port, "-k", ""]
        self.process = Process(command, self.folder / "log", **options)
        eventually(self._answers, what="PostgreSQL")
        execute(f"{self._server}/postgres", f"CREATE DATABASE {database}")

    def new_database(self):
        """The URL of another, empty database."""
        name = f"other{next(self._names)}"
        execute(self.url, f"CREATE DATABASE {name}")
        return f"{self._server}/{name}"

    @contextmanager
    def suspended(self):
        """As `docker pause` does it. Each of the server's processes has a group of its own."""
        self.process.popen.send_signal(signal.SIGSTOP)
        family = self.process.family()
        try:
            _signal_each(family, signal.SIGSTOP)
            yield
        finally:
            _signal_each(family, signal.SIGCONT)

    @contextmanager
    def behind_pgbouncer(self, url):
        """The URL by way of PgBouncer, which hands each transaction to any of three connections."""
        port, address = free_port(), sa.make_url(url)
        (self.folder / "users").write_text(f'"{address.username}" "{address.password}"')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        pooled = url.replace(f":{self.port}/", f":{port}/")
        process = Process([program("pgbouncer"), "pgbouncer.ini"], self.folder / "log", **self._options)
        try:
            eventually(lambda: _accepts(pooled), what="PgBouncer")
            yield pooled
        finally:
            process.kill()

    def _answers(self):
        return _accepts(f"{self._server}/postgres")

    def crash(self):
        """An immediate shutdown, after which the server has to recover from its log."""
        self.process.popen.send_signal(signal.SIGQUIT)
        self.process.popen.wait()

    def start(self):
        self.process.start()
        eventually(self._answers, what="PostgreSQL")

    def close(self):
        self.crash()
        shutil.rmtree(self.folder)


def execute(url, sql):
    """Run SQL in PostgreSQL, and return its rows if it has any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


def _accepts(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


def _signal_each(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)

"""Connections to SQLite or PostgreSQL, and the few places where the two differ."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from postfit_core.limits import MEGABYTE
from postfit_core.problems import ServiceError, StorageFull, Unavailable
from postfit_core.settings import Settings

log = logging.getLogger(__name__)

SQLITE_FILE = "postfit.db"
_SQLITE_PRAGMAS = (
    "page_size = 8192",
    "journal_mode = WAL",
    "foreign_keys = ON",
    "secure_delete = FAST",
    # The sweeper checkpoints, so that no request pays for it. This is for when no worker runs.
    f"wal_autocheckpoint = {512 * MEGABYTE // 8192}",
    f"journal_size_limit = {64 * MEGABYTE}",
)
_SQLITE_CANNOT_WRITE = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE}
_POSTGRES_DISK_FULL = "53100"


class Now(FunctionElement[float]):
    """The database's clock in seconds since 1970, so that machines need not agree on the time."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            self._engine, self._unsynced = _sqlite_engine(url, "FULL"), _sqlite_engine(url, "NORMAL")
        else:
            self._engine = self._unsynced = _postgres_engine(url, settings.lease_seconds)

    @contextmanager
    def connect(self, *, synced: bool = True) -> Iterator[sa.Connection]:
        """A connection on which each statement stands alone.

        With `synced` false, SQLite does not wait for the disk. That suits claims and heartbeats: only
        a power cut can undo them, and it ends the worker that made them too.
        """
        try:
            with (self._engine if synced else self._unsynced).connect() as connection:
                yield connection
        except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError) as error:
            log.warning("database error", extra={"error": str(error.orig)})
            raise _for_caller(error.orig) from error
        except sa.exc.TimeoutError as error:
            raise Unavailable("Every database connection is busy. Try again shortly.") from error

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self.connect() as connection:
            # In SQLite, a read that turns into a write fails at once where it should wait its turn.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
            yield connection
            connection.commit()

    def checkpoint(self) -> None:
        """Move SQLite's write-ahead log into its main file, without making anyone wait."""
        if self.is_sqlite:
            with self.connect() as connection:
                # The log is reused only once all of it has moved, so a short pass follows the long one.
                for _ in range(2):
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()

    def close(self) -> None:
        """Close idle connections, as must be done before a fork. New ones open on demand."""
        self._engine.dispose()
        self._unsynced.dispose()


def _url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = settings.data_dir / SQLITE_FILE
        if not path.exists():
            path.touch(mode=0o600)
        return sa.URL.create("sqlite", database=str(path))
    url = sa.make_url(settings.database_url.get_secret_value())
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url


def _engine(url: sa.URL, **options: Any) -> sa.Engine:
    return sa.create_engine(
        url,
        # A lone statement then costs one round trip. `Database.transaction` begins the others itself.
        isolation_level="AUTOCOMMIT",
        pool_use_lifo=True,
        pool_size=10,
        max_overflow=10,
        hide_parameters=True,
        **options,
    )


def _sqlite_engine(url: sa.URL, synchronous: str) -> sa.Engine:
    engine = _engine(url, connect_args={"timeout": 20})

    @sa.event.listens_for(engine, "connect")
    def set_pragmas(connection: sqlite3.Connection, _: object) -> None:
        for pragma in (*_SQLITE_PRAGMAS, f"synchronous = {synchronous}"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(url: sa.URL, lease_seconds: float) -> sa.Engine:
    from psycopg.pq import Format  # Slow to import, and SQLite has no need of it.

    arguments = {
        "connect_timeout": 3,
        "tcp_user_timeout": 10_000,
        "keepalives_idle": 5,
        # Without the last, a worker paused inside a transaction would keep its job's row locked.
        "options": f"-c lock_timeout=20s -c idle_in_transaction_session_timeout={lease_seconds:.0f}s",
    }
    engine = _engine(url, connect_args=arguments, pool_pre_ping=True)

    @sa.event.listens_for(engine, "before_cursor_execute", named=True)
    def choose_format(cursor: Any, context: Any, **_: Any) -> None:
        # By default bytes come back as hexadecimal text, which is twice the size and slow to decode.
        if context.execution_options.get("binary_results"):
            cursor.format = Format.BINARY

    return engine


def _for_caller(error: BaseException | None) -> ServiceError:
    if (
        getattr(error, "sqlite_errorcode", None) in _SQLITE_CANNOT_WRITE
        or getattr(error, "sqlstate", None) == _POSTGRES_DISK_FULL
    ):
        return StorageFull(
            "The database's disk is full or cannot be written. Free some space, then try again."
        )
    return Unavailable("The database cannot be reached or is busy. Try again shortly.")

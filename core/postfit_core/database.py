"""Connections to the database. What is particular to each kind is in `sqlite` and `postgres`."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from postfit_core.problems import StorageFull, Unavailable
from postfit_core.settings import Settings
from postfit_core.sqlite import Sqlite

log = logging.getLogger(__name__)

SQLITE_FILE = "postfit.db"

_ENGINE_OPTIONS = {
    # A lone statement then costs one round trip. `Database.transaction` begins the others itself.
    "isolation_level": "AUTOCOMMIT",
    "pool_use_lifo": True,
    "pool_size": 10,
    "max_overflow": 10,
    # The pool does not wake its waiters when a new connection fails, so they wait in short turns.
    "pool_timeout": 0.5,
    "hide_parameters": True,
}
_POOL_WAIT_SECONDS = 30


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


class Backend(Protocol):
    begin_writing: str
    begin_snapshot: str

    def engine(self, *, synced: bool) -> sa.Engine:
        """Raises `Unavailable` while it is known that the database would not answer."""

    def after_use(self, connection: sa.Connection) -> None:
        """Called once everything done on the connection has been committed."""

    def checkpoint(self, connection: sa.Connection) -> None: ...

    def is_disk_full(self, error: BaseException | None) -> bool: ...

    def close(self) -> None: ...


def database_url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.data_dir / SQLITE_FILE))
    return sa.make_url(settings.database_url.get_secret_value())


class Database:
    def __init__(self, settings: Settings) -> None:
        url = database_url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._backend: Backend
        if self.is_sqlite:
            self._backend = Sqlite(url, _ENGINE_OPTIONS)
        else:
            from postfit_core.postgres import Postgres  # Slow to import, and SQLite has no need of it.

            self._backend = Postgres(url, _ENGINE_OPTIONS, settings.lease_seconds)

    @contextmanager
    def connect(self, *, synced: bool = True) -> Iterator[sa.Connection]:
        """A connection on which each statement stands alone.

        With `synced` false, SQLite does not wait for the disk. That suits claims and heartbeats: only
        a power cut can undo them, and it ends the worker that made them too.
        """
        try:
            with self._take_connection(synced) as connection:
                yield connection
                self._backend.after_use(connection)
        except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError) as error:
            log.warning("database error", extra={"error": str(error.orig)})
            if self._backend.is_disk_full(error.orig):
                raise StorageFull(
                    "The database's disk is full or cannot be written. Free some space, then try again."
                ) from error
            raise Unavailable("The database cannot be reached or is busy. Try again shortly.") from error

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self.connect() as connection:
            connection.exec_driver_sql(self._backend.begin_writing)
            yield connection
            connection.commit()

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """A connection that reads the database as it was at one moment, and holds up no writer."""
        with self.connect() as connection:
            connection.exec_driver_sql(self._backend.begin_snapshot)
            yield connection
            connection.rollback()

    def checkpoint(self) -> None:
        """The upkeep of SQLite's write-ahead log. Call it about once a second."""
        with self.connect() as connection:
            self._backend.checkpoint(connection)

    def close(self) -> None:
        """Close idle connections, as must be done before a fork. New ones open on demand."""
        self._backend.close()

    def _take_connection(self, synced: bool) -> sa.Connection:
        deadline = time.monotonic() + _POOL_WAIT_SECONDS
        while True:
            try:
                return self._backend.engine(synced=synced).connect()
            except sa.exc.TimeoutError as error:
                if time.monotonic() > deadline:
                    raise Unavailable("Every database connection is busy. Try again shortly.") from error

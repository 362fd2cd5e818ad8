"""What is particular to SQLite."""

import logging
import sqlite3
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from postfit_core import tables
from postfit_core.erasing import PAGE_BYTES, empty_log
from postfit_core.limits import MEGABYTE

log = logging.getLogger(__name__)

# The first with RETURNING.
OLDEST_SQLITE = (3, 35)

_PRAGMAS = (
    f"page_size = {PAGE_BYTES}",
    "journal_mode = WAL",
    "foreign_keys = ON",
    "secure_delete = ON",
    # The sweeper checkpoints, so that no request pays for it. This is for when no worker runs.
    f"wal_autocheckpoint = {512 * MEGABYTE // PAGE_BYTES}",
    f"journal_size_limit = {64 * MEGABYTE}",
)
_CANNOT_WRITE = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE}
# Everything else that users store is deleted by cascade from these.
_USERS_TABLES = (tables.jobs, tables.datasets)
_HAS_DELETED = "postfit_has_deleted"
# How long a delete waits to empty the log.
_ERASE_SECONDS = 2.0
# How often the sweeper empties it anyway, for a delete that gave up or was killed and for writes undone.
_EMPTY_LOG_SECONDS = 30.0


class Sqlite:
    # A read that turned into a write would fail at once, where it should wait its turn.
    begin_writing = "BEGIN IMMEDIATE"
    begin_snapshot = "BEGIN"

    def __init__(self, url: sa.URL, options: Mapping[str, Any]) -> None:
        file = Path(url.database or "")
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not file.exists():
            file.touch(mode=0o600)
        self._synced, self._unsynced = _engine(url, options, "FULL"), _engine(url, options, "NORMAL")
        self._empty_log_due = 0.0

    def engine(self, *, synced: bool) -> sa.Engine:
        return self._synced if synced else self._unsynced

    def after_use(self, connection: sa.Connection) -> None:
        if connection.info.pop(_HAS_DELETED, False):
            try:
                empty_log(connection, _ERASE_SECONDS)
            except sa.exc.OperationalError as error:  # The delete itself has succeeded.
                log.warning("deleted data is erased later", extra={"error": str(error.orig)})

    def checkpoint(self, connection: sa.Connection) -> None:
        # The log is reused only once all of it has moved, so a short pass follows the long one.
        for _ in range(2):
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()
        if time.monotonic() >= self._empty_log_due and empty_log(connection, seconds=0):
            self._empty_log_due = time.monotonic() + _EMPTY_LOG_SECONDS

    def is_disk_full(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlite_errorcode", None) in _CANNOT_WRITE

    def close(self) -> None:
        self._synced.dispose()
        self._unsynced.dispose()


def _engine(url: sa.URL, options: Mapping[str, Any], synchronous: str) -> sa.Engine:
    engine = sa.create_engine(url, connect_args={"timeout": 20}, **options)

    @sa.event.listens_for(engine, "connect")
    def set_pragmas(connection: sqlite3.Connection, _: object) -> None:
        for pragma in (*_PRAGMAS, f"synchronous = {synchronous}"):
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "after_execute")
    def note_deletes(connection: sa.Connection, statement: object, *_: object) -> None:
        if isinstance(statement, sa.Delete) and statement.table in _USERS_TABLES:
            connection.info[_HAS_DELETED] = True

    return engine

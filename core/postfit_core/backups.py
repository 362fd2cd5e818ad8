"""Backups. One is a SQLite file whichever database it came from, and restores into either.

A backup has the schema that its database had, so taking one migrates nothing. Restoring does.
"""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn

from postfit_core import presence, tables
from postfit_core.chunks import BATCH_CHUNKS
from postfit_core.database import Database, database_url
from postfit_core.erasing import PAGE_BYTES, ErasableBytes
from postfit_core.settings import Settings
from postfit_migrations import VERSION_TABLE, SchemaError, stored_revision, upgrade, version_table


class BackupError(Exception):
    """A refusal, after which nothing has changed. The message says what to do."""


def back_up(settings: Settings, file: Path) -> None:
    """Write the backup, which only this user can read. An earlier one stays until the new one is whole."""
    if live := _sqlite_file(settings):
        if not live.exists():
            raise BackupError(f"there is no database at {live}. Set POSTFIT_DATA_DIR as the service has it.")
        if file.exists() and file.samefile(live):
            raise BackupError(f"{file} is the database itself. Name another file.")
    if file.exists() and (not file.is_file() or file.stat().st_size):
        with _opened_backup(file, remedy="It was left as it is. Name another file."):
            pass
    with closing(Database(settings)) as db, db.snapshot() as source:
        if stored_revision(source) is None:
            raise BackupError(
                "the database has no tables of Postfit's. Use the settings that the service has."
            )
        with _replacing(file) as target:
            _copy(source, target)


def restore(settings: Settings, file: Path, *, replace: bool) -> None:
    """Make the database hold the backup and nothing else. With `replace`, even if it holds data now."""
    with _opened_backup(file, remedy="Name a file that `postfit backup` wrote.") as source:
        if (verdict := source.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()) != "ok":
            raise BackupError(f"{file} is damaged: {' '.join(verdict.split())}")
        if live := _sqlite_file(settings):
            _restore_sqlite(source, live, replace)
        else:
            _restore_postgres(source, settings, replace)


def _restore_sqlite(source: sa.Connection, live: Path, replace: bool) -> None:
    """Replaces the file, so that it works when the old one is damaged or from a later version."""
    live.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(live) as has_data:
        _require_replace(has_data, replace)
        with _replacing(live) as target:
            _copy(source, target)
            upgrade(target)


def _restore_postgres(source: sa.Connection, settings: Settings, replace: bool) -> None:
    with closing(Database(settings)) as db, db.transaction() as target:
        if stored_revision(target) is not None:
            if any(presence.live_slots(db).values()):
                raise BackupError(
                    "a worker is using the database. Stop Postfit first. One that was killed is forgotten "
                    f"after {settings.lease_seconds:g} seconds."
                )
            _require_replace(_has_data(target), replace)
            upgrade(target)  # After which a table with one of Postfit's names is Postfit's.
            target.exec_driver_sql(f"DROP TABLE {', '.join([VERSION_TABLE, *tables.metadata.tables])}")
        _copy(source, target)
        upgrade(target)


def _sqlite_file(settings: Settings) -> Path | None:
    url = database_url(settings)
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def _has_data(connection: sa.Connection) -> bool:
    return any(
        connection.execute(sa.select(table.c.id).limit(1)).first() for table in (tables.jobs, tables.datasets)
    )


def _require_replace(has_data: bool, replace: bool) -> None:
    if has_data and not replace:
        raise BackupError("the database holds data, which restoring would delete. To do so, add --replace.")


def _copy(source: sa.Connection, target: sa.Connection) -> None:
    """Build the source's schema in the target, and copy Postfit's rows a few at a time."""
    upgrade(target, stored_revision(source) or "")
    # Only the file is sure to hold no other application's tables.
    file = source if source.dialect.name == "sqlite" else target
    names = set(sa.inspect(file).get_table_names()) - {version_table(file), tables.workers.name}
    schema = sa.MetaData()
    sa.event.listen(schema, "column_reflect", _keep_erasable)
    schema.reflect(target, only=sorted(filter(None, names)))
    for table in schema.sorted_tables:
        for query in _parents_first(table):
            rows = source.execute(query.execution_options(yield_per=BATCH_CHUNKS, binary_results=True))
            for batch in rows.partitions():
                target.execute(table.insert(), [row._asdict() for row in batch])


def _keep_erasable(_: sa.Inspector, table: sa.Table, column: ReflectedColumn) -> None:
    """Reflection sees plain bytes, which would carry one database's padding into the other."""
    declared = tables.metadata.tables.get(table.name, table).c.get(column["name"])
    if declared is not None and isinstance(declared.type, ErasableBytes):
        column["type"] = declared.type


def _parents_first(table: sa.Table) -> list[sa.Select[*tuple[object, ...]]]:
    """Queries for all of a table's rows, with fits before the analyses that refer to them."""
    has_parent = [key.parent.is_not(None) for key in table.foreign_keys if key.references(table)]
    if not has_parent:
        return [table.select()]
    return [table.select().where(~sa.or_(*has_parent)), table.select().where(sa.or_(*has_parent))]


@contextmanager
def _opened(file: Path, mode: str) -> Iterator[sa.Connection]:
    def connect() -> sqlite3.Connection:
        return sqlite3.connect(f"{file.resolve().as_uri()}?mode={mode}", uri=True, timeout=1)

    engine = sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool, hide_parameters=True)
    with engine.connect() as connection:
        yield connection


@contextmanager
def _opened_backup(file: Path, remedy: str) -> Iterator[sa.Connection]:
    file.stat()  # Says why a file is missing, which SQLite does not.
    try:
        with _opened(file, "ro") as connection:
            revision = stored_revision(connection)
    except (sa.exc.DatabaseError, SchemaError) as error:
        raise BackupError(f"{file} cannot be read: {getattr(error, 'orig', error)}. {remedy}") from error
    if revision is None:
        raise BackupError(f"{file} is not a backup of Postfit. {remedy}")
    with _opened(file, "ro") as connection:
        yield connection


@contextmanager
def _locked(live: Path) -> Iterator[bool]:
    """Keeps every other process out of the database. Yields whether it holds data, or may."""
    if not live.exists():
        yield False
        return
    with _opened(live, "rw") as connection:
        try:
            connection.exec_driver_sql("PRAGMA locking_mode = EXCLUSIVE")
            # This needs every other connection closed, and leaves no log to be applied to the new file.
            connection.exec_driver_sql("PRAGMA journal_mode = OFF").all()
            has_data = version_table(connection) is not None and _has_data(connection)
        except sa.exc.DatabaseError as error:
            if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise BackupError("the database is in use. Stop Postfit first.") from error
            has_data = True
        yield has_data


@contextmanager
def _replacing(file: Path) -> Iterator[sa.Connection]:
    """A new private SQLite file, which takes the place of `file` once it is whole and on the disk."""
    file = file.resolve()
    descriptor, name = tempfile.mkstemp(prefix=f"{file.name}.", suffix=".partial", dir=file.parent)
    partial = Path(name)
    try:
        with _opened(partial, "rw") as connection:
            for pragma in (f"page_size = {PAGE_BYTES}", "journal_mode = OFF", "synchronous = OFF"):
                connection.exec_driver_sql(f"PRAGMA {pragma}")
            yield connection
            connection.commit()
        os.fsync(descriptor)
        if file.exists():
            with suppress(PermissionError):  # Root may be restoring the service's own user's file.
                os.fchown(descriptor, file.stat().st_uid, file.stat().st_gid)
        for log in (f"{file}-wal", f"{file}-shm"):
            Path(log).unlink(missing_ok=True)
        partial.replace(file)
    finally:
        os.close(descriptor)
        partial.unlink(missing_ok=True)

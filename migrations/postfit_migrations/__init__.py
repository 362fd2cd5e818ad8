"""The database's migrations, shipped with the package and applied at every start."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory

# Not Alembic's default, which another application in the same database may use.
VERSION_TABLE = "postfit_version"
# Release 0.1.0 did use it. These tables tell its database from another application's.
_FIRST_VERSION_TABLE = "alembic_version"
_FIRST_TABLES = {_FIRST_VERSION_TABLE, "compared_fits", "job_chunks", "job_totals"}
# Any number will do, as long as every process uses the same.
_POSTGRES_LOCK = 0x706F7374666974


class SchemaError(Exception):
    """A database that cannot be migrated. The message says what to do."""


def upgrade(connection: sa.Connection, revision: str = "head") -> None:
    """Bring the schema up to date inside the caller's transaction. Processes may race to do so."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
    if stored_revision(connection) is None:
        _require_not_left_in_public(connection)
    elif version_table(connection) == _FIRST_VERSION_TABLE:
        connection.exec_driver_sql(f"ALTER TABLE {_FIRST_VERSION_TABLE} RENAME TO {VERSION_TABLE}")
        if connection.dialect.name == "postgresql":
            # Its key's name would be in the way of another application's table.
            connection.exec_driver_sql(
                f"ALTER INDEX {_FIRST_VERSION_TABLE}_pkc RENAME TO {VERSION_TABLE}_pkc"
            )
    command.upgrade(_config(connection), revision)


def stored_revision(connection: sa.Connection) -> str | None:
    """None if Postfit has no tables here."""
    if (table := version_table(connection)) is None:
        return None
    revision: str | None = connection.exec_driver_sql(f"SELECT version_num FROM {table}").scalar()
    known = {script.revision for script in ScriptDirectory.from_config(_config(connection)).walk_revisions()}
    if revision is not None and revision not in known:
        raise SchemaError(
            f"it was written by a later version of Postfit (schema {revision}), so install that version"
        )
    return revision


def version_table(connection: sa.Connection, schema: str | None = None) -> str | None:
    present = set(sa.inspect(connection).get_table_names(schema))
    if VERSION_TABLE in present:
        return VERSION_TABLE
    return _FIRST_VERSION_TABLE if present >= _FIRST_TABLES else None


def _require_not_left_in_public(connection: sa.Connection) -> None:
    """Starting afresh in the URL's schema would look like the loss of everything stored."""
    if (
        connection.dialect.name == "postgresql"
        and version_table(connection, "public") == _FIRST_VERSION_TABLE
    ):
        raise SchemaError(
            "Postfit 0.1.0 ignored `options` in POSTFIT_DATABASE_URL, and its tables are in the schema "
            "`public`. Remove the search_path from the URL to go on using them"
        )


def _config(connection: sa.Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config

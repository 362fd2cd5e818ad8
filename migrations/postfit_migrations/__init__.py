"""The database's migrations, shipped with the package and applied at every start."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

# Any number will do, as long as every process uses the same.
_POSTGRES_LOCK = 0x706F7374666974


def upgrade(connection: sa.Connection) -> None:
    """Bring the schema up to date inside the caller's transaction. Processes may race to do so."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")

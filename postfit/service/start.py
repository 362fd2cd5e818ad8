"""The first steps of every process. A fault here ends it with one line that says what to change."""

import logging
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from pydantic import ValidationError
from pydantic_settings import SettingsError

from postfit.service.refusal import refuse
from postfit_core import heartbeat
from postfit_core.brokers.redis import RedisBroker
from postfit_core.database import Database, database_url
from postfit_core.erasing import erase_earlier_deletions
from postfit_core.logs import configure_logging
from postfit_core.problems import ServiceError
from postfit_core.settings import Settings, misspelt_variables
from postfit_core.sqlite import OLDEST_SQLITE
from postfit_migrations import SchemaError, upgrade

log = logging.getLogger(__name__)

# By PostgreSQL's SQLSTATE.
_REMEDIES = {
    "42501": "Grant the role USAGE and CREATE on the schema, or run `postfit migrate` as a role that has "
    "them and grant this one SELECT, INSERT, UPDATE and DELETE on the tables.",
    "3F000": "Create the schema that the search_path names, and grant the role USAGE and CREATE on it.",
    "42P07": "Give Postfit its own schema, with ?options=-csearch_path%3DNAME in POSTFIT_DATABASE_URL.",
}


def load_settings(**options: Any) -> Settings:
    """From the environment, except where a command-line option was given."""
    if faults := misspelt_variables(os.environ):
        refuse(" ".join(faults))
    try:
        settings = Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        refuse(
            "; ".join(
                f"POSTFIT_{'__'.join(map(str, fault['loc'])).upper()}: {fault['msg']}"
                for fault in error.errors()
            )
        )
    except SettingsError as error:
        refuse(str(error))
    configure_logging(settings.log_level)
    _require_usable_database(settings)
    return settings


def _require_usable_database(settings: Settings) -> None:
    form = "POSTFIT_DATABASE_URL must look like postgresql://user:password@host/database"
    try:
        url = database_url(settings)
    except (sa.exc.ArgumentError, ValueError):
        refuse(form)
    if url.get_backend_name() not in ("sqlite", "postgres", "postgresql"):
        refuse(form)
    if "@" in (url.host or ""):
        refuse(f"{form}. Write an @ in the password as %40, or put the password in PGPASSWORD.")
    if url.get_backend_name() == "sqlite" and sqlite3.sqlite_version_info < OLDEST_SQLITE:
        refuse(
            f"this Python has SQLite {sqlite3.sqlite_version}, and Postfit needs "
            f"{'.'.join(map(str, OLDEST_SQLITE))} or later. Use a Python that brings its own, as those of uv "
            "and conda do, or set POSTFIT_DATABASE_URL to use PostgreSQL."
        )


def require_temporary_folder() -> None:
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        refuse("downloads and reports need a temporary folder. Make /tmp writable, or set TMPDIR.")


def require_heartbeat_file(settings: Settings) -> None:
    try:
        heartbeat.beat(settings.heartbeat_file, 0)
    except OSError as error:
        refuse(f"POSTFIT_HEARTBEAT_FILE cannot be written: {error}")


@contextmanager
def explaining_database_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        refuse(f"POSTFIT_DATA_DIR cannot be used: {error}")
    except SchemaError as error:
        refuse(f"the database cannot be used: {error}.")
    except (ServiceError, sa.exc.DBAPIError) as error:
        # The operator is told the driver's own words, which a caller is not.
        cause = getattr(error.__cause__, "orig", None) or getattr(error, "orig", error)
        remedy = _REMEDIES.get(getattr(cause, "sqlstate", ""), "")
        refuse(f"the database cannot be used: {str(cause).splitlines()[0].rstrip('.')}. {remedy}".strip())


def open_database(settings: Settings) -> Database:
    with explaining_database_faults():
        db = Database(settings)
        with db.transaction() as connection:
            upgrade(connection)
    if db.is_sqlite:
        try:
            with db.connect() as connection:
                erase_earlier_deletions(connection)
        except ServiceError:
            log.warning("earlier deletions could not be erased; the next start tries again")
    return db


def redis_broker(settings: Settings) -> RedisBroker:
    if settings.redis_url is None:
        refuse("this command needs POSTFIT_REDIS_URL. To run without Redis, use `postfit serve`.")
    try:
        return RedisBroker(settings.redis_url.get_secret_value())
    except ValueError as error:
        refuse(f"POSTFIT_REDIS_URL cannot be used: {error}")

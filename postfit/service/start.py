"""The first steps of every process. A fault here ends it with one line that says what to change."""

import sys
from typing import Any, NoReturn

import sqlalchemy as sa
from alembic.util import CommandError
from pydantic import ValidationError
from pydantic_settings import SettingsError

from postfit_core import presence
from postfit_core.brokers.redis import RedisBroker
from postfit_core.database import Database
from postfit_core.logs import configure_logging
from postfit_core.problems import ServiceError
from postfit_core.settings import Settings
from postfit_migrations import upgrade


def refuse(reason: str) -> NoReturn:
    sys.exit(f"postfit: {reason}")


def load_settings(**options: Any) -> Settings:
    """From the environment, except where a command-line option was given."""
    try:
        settings = Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        faults = (
            f"POSTFIT_{'__'.join(map(str, fault['loc'])).upper()}: {fault['msg']}" for fault in error.errors()
        )
        refuse("; ".join(faults))
    except SettingsError as error:
        refuse(str(error))
    configure_logging(settings.log_level)
    return settings


def open_database(settings: Settings) -> Database:
    try:
        db = Database(settings)
        with db.transaction() as connection:
            upgrade(connection)
    except OSError as error:
        refuse(f"POSTFIT_DATA_DIR cannot be used: {error}")
    except sa.exc.ArgumentError:
        refuse("POSTFIT_DATABASE_URL must look like postgresql://user:password@host/database")
    except ServiceError as error:
        refuse(str(error))
    except CommandError as error:
        refuse(f"the database was written by a later version of Postfit, so install that one ({error})")
    return db


def require_local_worker() -> None:
    try:
        slots = presence.live_slots(Database(load_settings()), presence.host_prefix())
    except ServiceError as error:
        refuse(str(error))
    if not all(slots.values()):
        refuse("no worker on this host is taking jobs")


def redis_broker(settings: Settings) -> RedisBroker:
    if settings.redis_url is None:
        refuse("this command needs POSTFIT_REDIS_URL. To run without Redis, use `postfit serve`.")
    return RedisBroker(settings.redis_url.get_secret_value())

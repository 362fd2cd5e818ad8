"""Which workers are taking jobs, for `/ready` and `/metrics`."""

import secrets
import socket
from collections.abc import Mapping

import sqlalchemy as sa

from postfit_core.database import Database, Now
from postfit_core.job_states import Lane
from postfit_core.tables import workers

_FORGET_SECONDS = 3600


def host_prefix() -> str:
    return f"{socket.gethostname()[:100]}/"


def new_worker_name() -> str:
    return host_prefix() + secrets.token_hex(4)


def report(db: Database, name: str, slots: Mapping[Lane, int], seconds: float) -> None:
    """Say that the worker has these slots, and no others, for the next few seconds."""
    with db.transaction() as connection:
        connection.execute(
            workers.delete().where(
                (workers.c.name == name) | (workers.c.alive_until < Now() - _FORGET_SECONDS)
            )
        )
        if slots:
            rows = [{"name": name, "lane": lane, "slots": count} for lane, count in slots.items()]
            connection.execute(workers.insert().values(alive_until=Now() + seconds), rows)


def live_slots(db: Database, name_prefix: str = "") -> dict[Lane, int]:
    query = (
        sa.select(workers.c.lane, sa.func.sum(workers.c.slots))
        .where(workers.c.alive_until > Now(), workers.c.name.startswith(name_prefix, autoescape=True))
        .group_by(workers.c.lane)
    )
    with db.connect() as connection:
        return dict.fromkeys(Lane, 0) | {Lane(lane): slots for lane, slots in connection.execute(query)}

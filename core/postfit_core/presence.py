"""Which workers are taking jobs, for `/ready` and `/metrics`, and how large a job they can take."""

import secrets
import socket
from collections.abc import Mapping
from typing import NamedTuple, Self

import sqlalchemy as sa

from postfit_core.database import Database, Now
from postfit_core.job_states import Lane
from postfit_core.limits import PROCESS_BYTES
from postfit_core.settings import Settings
from postfit_core.tables import workers

_FORGET_SECONDS = 3600


class Capacity(NamedTuple):
    """The most that a worker gives one job."""

    job_bytes: int  # beyond Postfit's own memory
    threads: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.limits.most_job_memory_bytes - PROCESS_BYTES, settings.threads)


_LARGEST = sa.select(sa.func.max(workers.c.job_bytes), sa.func.max(workers.c.threads))
_LARGEST_LIVE = _LARGEST.where(workers.c.alive_until > Now(), workers.c.slots > 0)


def host_prefix() -> str:
    return f"{socket.gethostname()[:100]}/"


def new_worker_name() -> str:
    return host_prefix() + secrets.token_hex(4)


def report(db: Database, name: str, slots: Mapping[Lane, int], settings: Settings) -> None:
    """Say that the worker has these slots, and no others, for the next few seconds."""
    rows = [{"name": name, "lane": lane, "slots": slots.get(lane, 0)} for lane in Lane]
    common = {"alive_until": Now() + settings.lease_seconds, **Capacity.of(settings)._asdict()}
    with db.transaction() as connection:
        connection.execute(
            workers.delete().where(
                (workers.c.name == name) | (workers.c.alive_until < Now() - _FORGET_SECONDS)
            )
        )
        connection.execute(workers.insert().values(common), rows)


def largest_capacity(db: Database, *, live: bool = True) -> Capacity | None:
    """Of the workers that are taking jobs, or of all that have lately."""
    with db.connect() as connection:
        job_bytes, threads = connection.execute(_LARGEST_LIVE if live else _LARGEST).one()
    return None if threads is None else Capacity(job_bytes, threads)


def live_slots(db: Database, name_prefix: str = "") -> dict[Lane, int]:
    query = (
        sa.select(workers.c.lane, sa.func.sum(workers.c.slots))
        .where(workers.c.alive_until > Now(), workers.c.name.startswith(name_prefix, autoescape=True))
        .group_by(workers.c.lane)
    )
    with db.connect() as connection:
        return dict.fromkeys(Lane, 0) | {Lane(lane): slots for lane, slots in connection.execute(query)}

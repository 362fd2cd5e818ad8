"""Reaching a job behind the API's back."""

import json

import psutil
import sqlalchemy as sa

from harness.processes import eventually
from postfit_core.tables import jobs


def pool_process(service, path, attempt=1):
    job_id = path.rpartition("/")[2]
    [started] = eventually(lambda: service.logged("job started", job_id=job_id, attempt=attempt))
    return psutil.Process(started["pid"])


def alter_request(service, path, **changes):
    """Of a queued job, which makes its estimates wrong."""
    this = (jobs.c.id == path.rpartition("/")[2]) & (jobs.c.status == "queued")
    with service.db.transaction() as connection:
        request = json.loads(connection.execute(sa.select(jobs.c.request).where(this)).scalar_one())
        connection.execute(jobs.update().where(this).values(request=json.dumps(request | changes).encode()))

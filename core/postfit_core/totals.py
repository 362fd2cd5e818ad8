"""Counts and durations of the jobs that have ended, for `/metrics`.

They are kept in SQL, in the transaction that ends the job, so that one scrape of any API covers
the workers of every machine.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from postfit_core.database import Database
from postfit_core.tables import job_totals, jobs

BOUNDS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, math.inf)
# What `add` needs of a job.
COLUMNS = (jobs.c.kind, jobs.c.status, jobs.c.created_at, jobs.c.started_at, jobs.c.finished_at)

# The two databases spell this alike, but SQLAlchemy has a separate construct for each.
_ADD = sa.text("""
    INSERT INTO job_totals (kind, status, wait_bound, run_bound, jobs, wait_seconds, run_seconds)
    VALUES (:kind, :status, :wait_bound, :run_bound, 1, :wait, :run)
    ON CONFLICT (kind, status, wait_bound, run_bound) DO UPDATE SET
        jobs = job_totals.jobs + 1,
        wait_seconds = job_totals.wait_seconds + excluded.wait_seconds,
        run_seconds = job_totals.run_seconds + excluded.run_seconds
""")


def add(connection: sa.Connection, job: sa.Row[Any]) -> None:
    started_at = job.started_at or job.finished_at
    wait, run = started_at - job.created_at, job.finished_at - started_at
    bounds = {"wait_bound": BOUNDS[bisect_left(BOUNDS, wait)], "run_bound": BOUNDS[bisect_left(BOUNDS, run)]}
    connection.execute(_ADD, {"kind": job.kind, "status": job.status, "wait": wait, "run": run, **bounds})


def read(db: Database) -> Sequence[sa.Row[Any]]:
    with db.connect() as connection:
        return connection.execute(job_totals.select()).all()

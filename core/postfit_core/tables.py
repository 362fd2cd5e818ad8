"""The schema. A change here needs a migration, and a test compares the two.

Times are seconds since 1970. JSON is stored as bytes, since PostgreSQL's own types would reorder
keys or reject some of the text that users send.
"""

import re
import secrets
import time

import sqlalchemy as sa

from postfit_core.erasing import ErasableBytes

metadata = sa.MetaData()

ID_PATTERN = re.compile(r"[0-9a-f]{32}")


def new_id() -> str:
    """Ids sort by time, so that an id is also a cursor. The random half keeps them unguessable."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


def _sparse_index(name: str, *columns: str, unique: bool = False) -> sa.Index:
    """An index that leaves out rows whose last column is null, and so costs them nothing."""
    present = sa.text(f"{columns[-1]} IS NOT NULL")
    return sa.Index(name, *columns, unique=unique, sqlite_where=present, postgresql_where=present)


def _chunk_table(name: str, parent: str) -> sa.Table:
    return sa.Table(
        name,
        metadata,
        sa.Column("parent_id", sa.String(32), sa.ForeignKey(parent, ondelete="CASCADE"), primary_key=True),
        sa.Column("part", sa.String(16), primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("content", ErasableBytes, nullable=False),
    )


datasets = sa.Table(
    "datasets",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("owner", sa.String(64), nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("inline", sa.Boolean, nullable=False),
    # Set while a large dataset is being written. No caller sees it until this is null.
    sa.Column("unfinished_since", sa.Double),
    sa.Column("n_rows", sa.BigInteger, nullable=False),
    sa.Column("arrow_schema", sa.LargeBinary, nullable=False),
    sa.Column("description", sa.LargeBinary, nullable=False),
    sa.Column("idempotency_key", sa.String(255)),
    sa.Column("request_digest", sa.String(64)),
    sa.Index("datasets_by_owner", "owner", "id"),
    _sparse_index("datasets_by_idempotency_key", "owner", "idempotency_key", unique=True),
    _sparse_index("datasets_unfinished", "unfinished_since"),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("owner", sa.String(64), nullable=False),
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("status", sa.String(16), nullable=False),
    sa.Column("lane", sa.String(16), nullable=False),
    sa.Column("progress", sa.Double, nullable=False),
    # Raised by every claim, and named in every write that a worker makes.
    sa.Column("attempt", sa.Integer, nullable=False),
    # Attempts that ended with no word from their worker. One handed back does not count.
    sa.Column("lost_attempts", sa.Integer, nullable=False),
    sa.Column("worker", sa.String(128)),
    sa.Column("lease_until", sa.Double),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("started_at", sa.Double),
    sa.Column("finished_at", sa.Double),
    sa.Column("expires_at", sa.Double),
    sa.Column("fit_id", sa.String(32), sa.ForeignKey("jobs.id", ondelete="CASCADE")),
    sa.Column("dataset_id", sa.String(32), sa.ForeignKey("datasets.id")),
    sa.Column("request_id", sa.String(64), nullable=False),
    sa.Column("idempotency_key", sa.String(255)),
    sa.Column("request_digest", sa.String(64)),
    # The long values follow those that every query reads, so that SQLite need not read past them.
    sa.Column("error", sa.LargeBinary),
    sa.Column("request", sa.LargeBinary, nullable=False),
    sa.Column("result", sa.LargeBinary),
    # What it is expected to need, and the `MachineMemory.pool` that it takes this from while it runs.
    sa.Column("memory_bytes", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("memory_pool", sa.String(128)),
    sa.Index("jobs_by_owner", "owner", "kind", "id"),
    sa.Index("jobs_by_owner_and_status", "owner", "status", "kind", "id"),
    sa.Index("jobs_by_status", "status", "lane", "owner", "id"),
    _sparse_index("jobs_by_fit", "fit_id"),
    _sparse_index("jobs_by_dataset", "dataset_id"),
    _sparse_index("jobs_by_expiry", "expires_at"),
    _sparse_index("jobs_by_idempotency_key", "owner", "idempotency_key", unique=True),
)

compared_fits = sa.Table(
    "compared_fits",
    metadata,
    sa.Column("comparison_id", sa.String(32), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("fit_id", sa.String(32), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Index("compared_fits_by_fit", "fit_id"),
)

dataset_chunks = _chunk_table("dataset_chunks", "datasets.id")
job_chunks = _chunk_table("job_chunks", "jobs.id")
request_chunks = _chunk_table("request_chunks", "jobs.id")

# The order in which a lane last started a job for each owner: the highest number is the latest.
turns = sa.Table(
    "turns",
    metadata,
    sa.Column("lane", sa.String(16), primary_key=True),
    sa.Column("owner", sa.String(64), primary_key=True),
    sa.Column("number", sa.BigInteger, nullable=False),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("name", sa.String(128), primary_key=True),
    sa.Column("lane", sa.String(16), primary_key=True),
    sa.Column("slots", sa.Integer, nullable=False),
    sa.Column("alive_until", sa.Double, nullable=False),
    sa.Column("job_bytes", sa.BigInteger, nullable=False),
    sa.Column("threads", sa.Integer, nullable=False),
)

# Running totals of the jobs that have ended, which outlive the jobs themselves.
job_totals = sa.Table(
    "job_totals",
    metadata,
    sa.Column("kind", sa.String(16), primary_key=True),
    sa.Column("status", sa.String(16), primary_key=True),
    sa.Column("wait_bound", sa.Double, primary_key=True),
    sa.Column("run_bound", sa.Double, primary_key=True),
    sa.Column("jobs", sa.BigInteger, nullable=False),
    sa.Column("wait_seconds", sa.Double, nullable=False),
    sa.Column("run_seconds", sa.Double, nullable=False),
)

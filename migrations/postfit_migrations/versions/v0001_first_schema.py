"""Datasets, jobs, their chunks, workers and totals."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_datasets()
    _create_jobs()
    for table, parent in (("dataset_chunks", "datasets.id"), ("job_chunks", "jobs.id")):
        op.create_table(
            table,
            sa.Column(
                "parent_id", sa.String(32), sa.ForeignKey(parent, ondelete="CASCADE"), primary_key=True
            ),
            sa.Column("part", sa.String(16), primary_key=True),
            sa.Column("start", sa.BigInteger, primary_key=True),
            sa.Column("content", sa.LargeBinary, nullable=False),
        )
    op.create_table(
        "workers",
        sa.Column("name", sa.String(128), primary_key=True),
        sa.Column("lane", sa.String(16), primary_key=True),
        sa.Column("slots", sa.Integer, nullable=False),
        sa.Column("alive_until", sa.Double, nullable=False),
    )
    op.create_table(
        "job_totals",
        sa.Column("kind", sa.String(16), primary_key=True),
        sa.Column("status", sa.String(16), primary_key=True),
        sa.Column("wait_bound", sa.Double, primary_key=True),
        sa.Column("run_bound", sa.Double, primary_key=True),
        sa.Column("jobs", sa.BigInteger, nullable=False),
        sa.Column("wait_seconds", sa.Double, nullable=False),
        sa.Column("run_seconds", sa.Double, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Draws do not compress, and PostgreSQL's attempt costs more than the write itself.
        for table, column in (("dataset_chunks", "content"), ("job_chunks", "content"), ("jobs", "result")):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} SET STORAGE EXTERNAL")


def _create_datasets() -> None:
    op.create_table(
        "datasets",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("owner", sa.String(64), nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("inline", sa.Boolean, nullable=False),
        sa.Column("unfinished_since", sa.Double),
        sa.Column("n_rows", sa.BigInteger, nullable=False),
        sa.Column("arrow_schema", sa.LargeBinary, nullable=False),
        sa.Column("description", sa.LargeBinary, nullable=False),
    )
    op.create_index("datasets_by_owner", "datasets", ["owner", "id"])
    _create_sparse_index("datasets_unfinished", "datasets", ["unfinished_since"])


def _create_jobs() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("owner", sa.String(64), nullable=False),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("lane", sa.String(16), nullable=False),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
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
        sa.Column("error", sa.LargeBinary),
        sa.Column("request", sa.LargeBinary, nullable=False),
        sa.Column("result", sa.LargeBinary),
    )
    op.create_index("jobs_by_owner", "jobs", ["owner", "kind", "id"])
    op.create_index("jobs_by_owner_and_status", "jobs", ["owner", "status", "kind", "id"])
    op.create_index("jobs_by_status", "jobs", ["status", "lane", "id"])
    _create_sparse_index("jobs_by_fit", "jobs", ["fit_id"])
    _create_sparse_index("jobs_by_dataset", "jobs", ["dataset_id"])
    _create_sparse_index("jobs_by_expiry", "jobs", ["expires_at"])
    _create_sparse_index("jobs_by_idempotency_key", "jobs", ["owner", "idempotency_key"], unique=True)
    op.create_table(
        "compared_fits",
        sa.Column(
            "comparison_id", sa.String(32), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("fit_id", sa.String(32), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    )
    op.create_index("compared_fits_by_fit", "compared_fits", ["fit_id"])


def _create_sparse_index(name: str, table: str, columns: list[str], unique: bool = False) -> None:
    present = sa.text(f"{columns[-1]} IS NOT NULL")
    op.create_index(name, table, columns, unique=unique, sqlite_where=present, postgresql_where=present)

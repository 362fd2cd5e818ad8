"""Jobs' and workers' memory, owners' turns, uploads' idempotency keys, and matrices apart from requests."""

import orjson
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_CHUNK_BYTES = 2**20
_jobs = sa.table("jobs", sa.column("id"), sa.column("kind"), sa.column("request", sa.LargeBinary))


def upgrade() -> None:
    op.add_column("datasets", sa.Column("idempotency_key", sa.String(255)))
    op.add_column("datasets", sa.Column("request_digest", sa.String(64)))
    keyed = sa.text("idempotency_key IS NOT NULL")
    op.create_index(
        "datasets_by_idempotency_key",
        "datasets",
        ["owner", "idempotency_key"],
        unique=True,
        sqlite_where=keyed,
        postgresql_where=keyed,
    )

    op.add_column("jobs", sa.Column("memory_bytes", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("memory_pool", sa.String(128)))
    op.drop_index("jobs_by_status", "jobs")
    op.create_index("jobs_by_status", "jobs", ["status", "lane", "owner", "id"])
    op.create_table(
        "turns",
        sa.Column("lane", sa.String(16), primary_key=True),
        sa.Column("owner", sa.String(64), primary_key=True),
        sa.Column("number", sa.BigInteger, nullable=False),
    )

    # Its rows last for seconds, and workers write them afresh as they start.
    op.drop_table("workers")
    op.create_table(
        "workers",
        sa.Column("name", sa.String(128), primary_key=True),
        sa.Column("lane", sa.String(16), primary_key=True),
        sa.Column("slots", sa.Integer, nullable=False),
        sa.Column("alive_until", sa.Double, nullable=False),
        sa.Column("job_bytes", sa.BigInteger, nullable=False),
        sa.Column("threads", sa.Integer, nullable=False),
    )

    request_chunks = op.create_table(
        "request_chunks",
        sa.Column("parent_id", sa.String(32), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("part", sa.String(16), primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    _move_error_correlations(request_chunks)


def _move_error_correlations(request_chunks: sa.Table) -> None:
    connection = op.get_bind()
    for fit_id in connection.scalars(sa.select(_jobs.c.id).where(_jobs.c.kind == "fit")).all():
        this = _jobs.c.id == fit_id
        request = orjson.loads(connection.execute(sa.select(_jobs.c.request).where(this)).scalar_one())
        if request.get("error_correlation") is None:
            continue
        matrix = orjson.dumps(request["error_correlation"])
        for start in range(0, len(matrix), _CHUNK_BYTES):
            chunk = {"start": start, "content": matrix[start : start + _CHUNK_BYTES]}
            connection.execute(request_chunks.insert().values(parent_id=fit_id, part="correlation", **chunk))
        request["error_correlation"] = {"fit_id": fit_id}
        connection.execute(_jobs.update().where(this).values(request=orjson.dumps(request)))

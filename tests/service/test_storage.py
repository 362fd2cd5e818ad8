"""Migrations, fencing and chunks, on each real database with no service running."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from harness.stores import Postgres
from postfit_core import datasets, jobs, leases, scheduling, tables
from postfit_core.chunks import BATCH_CHUNKS, CHUNK_BYTES, JOB_CHUNKS
from postfit_core.database import Database
from postfit_core.job_states import FITS, Kind, Lane
from postfit_core.leases import Lease, LeaseLost
from postfit_core.problems import Invalid, QueueFull
from postfit_core.settings import Settings
from postfit_migrations import VERSION_TABLE, upgrade

LARGE = np.random.default_rng(0).bytes((BATCH_CHUNKS + 2) * CHUNK_BYTES + 17)


def migrate(db):
    with db.transaction() as connection:
        upgrade(connection)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def migrated(request, tmp_path_factory):
    url = None
    if request.param == "postgresql":
        server = Postgres()
        request.addfinalizer(server.close)
        url = server.url
    db = Database(Settings(data_dir=tmp_path_factory.mktemp("storage"), database_url=url))
    request.addfinalizer(db.close)
    migrate(db)
    return db


@pytest.fixture
def db(migrated):
    with migrated.transaction() as connection:
        for table in reversed(tables.metadata.sorted_tables):
            connection.execute(table.delete())
    return migrated


def new_job():
    return jobs.NewJob(tables.new_id(), "owner", Kind.FIT, Lane.MAIN, b"{}", "request", lifetime=None)


def submit(db):
    return jobs.submit(db, new_job(), most_queued=100).id


def taker(name="worker", lease_seconds=60.0):
    return scheduling.Taker(name, lease_seconds, memory_pool="machine", pool_bytes=2**30, job_bytes=2**30)


def claim(db, seconds=60.0, worker="worker"):
    job = scheduling.claim_next(db, Lane.MAIN, taker(worker, seconds))
    return Lease(db, job.id, job.attempt, seconds)


def read(db, job_id):
    return jobs.get(db, "owner", job_id, FITS)


def count(db, table):
    with db.connect() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_the_migrations_build_the_current_schema_and_can_run_again(db):
    migrate(db)
    options = {"compare_server_default": True, "version_table": VERSION_TABLE}
    with db.connect() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, tables.metadata) == []


def test_racing_workers_claim_each_job_once(db):
    ids = [submit(db) for _ in range(40)]
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda _: scheduling.claim_next(db, Lane.MAIN, taker()), range(60)))
    assert sorted(job.id for job in claims if job) == ids


def test_an_attempt_that_was_replaced_can_write_nothing(db):
    job_id, stale = submit(db), claim(db, seconds=-1)
    leases.recover_lapsed(db, max_attempts=3)
    current = claim(db)
    for write in (
        lambda: stale.renew(0.5),
        lambda: stale.succeed(b"1", {"draws": b"stale"}),
        lambda: stale.succeed(b"1", {"draws": LARGE}),
        lambda: stale.fail(Invalid("stale").problem),
        lambda: stale.move_to(Lane.QUICK),
    ):
        with pytest.raises(LeaseLost):
            write()
    assert count(db, tables.job_chunks) == 0

    current.succeed(b"2", {})
    with pytest.raises(LeaseLost):
        current.succeed(b"3", {})
    assert (read(db, job_id).result, read(db, job_id).attempt) == (b"2", 2)


def test_a_cancelled_job_cannot_finish(db):
    job_id, lease = submit(db), claim(db)
    jobs.cancel(db, "owner", job_id, FITS)
    with pytest.raises(LeaseLost):
        lease.succeed(b"1", {"draws": b"late"})
    assert (read(db, job_id).status, count(db, tables.job_chunks)) == ("cancelled", 0)


def test_only_lost_attempts_count_against_a_job(db):
    job_id = submit(db)
    for _ in range(3):
        claim(db, worker="stopping")
        leases.hand_back(db, "stopping")
    for status in ("queued", "queued", "failed"):
        claim(db, seconds=-1)
        leases.recover_lapsed(db, max_attempts=3)
        assert read(db, job_id).status == status


def test_any_range_of_a_part_reads_back(db):
    job_id = submit(db)
    claim(db).succeed(b"{}", {"short": b"abc", "draws": LARGE})
    edges = [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 9 * CHUNK_BYTES, len(LARGE)]
    with db.connect() as connection:
        assert JOB_CHUNKS.read(connection, job_id, "short") == b"abc"
        assert bytes(JOB_CHUNKS.read(connection, job_id, "draws")) == LARGE
        for start, stop in ((start, stop) for start in edges for stop in edges if start < stop):
            assert bytes(JOB_CHUNKS.read(connection, job_id, "draws", start, stop)) == LARGE[start:stop]


def test_a_refused_job_leaves_none_of_its_large_data(db):
    inline = datasets.NewDataset("owner", pa.table({"x": np.arange(1_500_000.0)}), inline=True)
    with pytest.raises(QueueFull):
        jobs.submit(db, replace(new_job(), dataset=inline), most_queued=0)
    assert count(db, tables.datasets) == count(db, tables.dataset_chunks) == count(db, tables.jobs) == 0


def test_only_abandoned_datasets_are_tidied_away(db):
    table = pa.table({"x": [1]})
    uploaded, unclaimed, half_written = (
        datasets.store_dataset(db, "owner", table, inline=inline).id for inline in (False, True, False)
    )
    used = jobs.submit(db, replace(new_job(), dataset=datasets.NewDataset("owner", table, inline=True)), 1)
    with db.connect() as connection:
        connection.execute(tables.datasets.update().values(created_at=0))
        connection.execute(tables.datasets.update().filter_by(id=half_written).values(unfinished_since=0))
    fresh = datasets.store_dataset(db, "owner", table, inline=True).id

    datasets.delete_abandoned(db)
    with db.connect() as connection:
        kept = set(connection.scalars(sa.select(tables.datasets.c.id)))
    assert kept == {uploaded, used.dataset_id, fresh} and unclaimed not in kept

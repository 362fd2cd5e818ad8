"""What has been deleted is in no file."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

from harness.calls import fit, simulate, succeeded
from harness.deployments import Embedded, postfit
from harness.processes import eventually
from harness.stores import execute
from postfit.service.start import open_database
from postfit_core import datasets
from postfit_core.database import SQLITE_FILE
from postfit_core.erasing import PAGE_BYTES
from postfit_core.settings import Settings


def customers(domain, rows=3000):
    return simulate(rows) | {"email": [f"person{row}@{domain}" for row in range(rows)]}


def files_holding(text, folder, processes=()):
    """Under the folder, and among those that the processes have open there without a name."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            unnamed = (file for file in process.open_files() if not Path(file.path).exists())
            files += [Path(f"/proc/{process.pid}/fd/{file.fd}") for file in unnamed]
    return [path.name for path in files if text.encode() in path.read_bytes()]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("erasing")
    settings = {"analysis_expiry_seconds": 2, "log_level": "debug"}
    with Embedded(folder, variables={"TMPDIR": str(folder)}, **settings) as deployment:
        yield deployment


@pytest.fixture
def db(tmp_path):
    with closing(open_database(Settings(data_dir=tmp_path, database_url=None))) as db:
        yield db


def holding(service, text):
    return files_holding(text, service.folder, service.api.family())


def test_a_deleted_upload_is_gone_by_the_time_of_the_answer(service):
    rows = "".join(f"{row},person{row}@uploaded.example\n" for row in range(400_000))
    dataset = service.http.post("/datasets", files={"file": ("people.csv", f"x,email\n{rows}")}).json()
    assert holding(service, "@uploaded.example")
    assert service.http.delete(f"/datasets/{dataset['id']}").status_code == 204
    assert holding(service, "@uploaded.example") == []


def test_a_deleted_fit_takes_its_data_its_levels_and_its_analyses_along(service):
    http, data = service.http, customers("fitted.example")
    data["g"] = [f"{level}@fitted.example" for level in data["g"]]
    kept = fit(http, data=customers("kept.example"))
    path = f"/fits/{fit(http, data=data, formula='y ~ x1 + (1 | g)')['id']}"
    succeeded(http, f"{path}/cross-validations", {"folds": 2})
    for download in ("report", "draws?format=parquet", "draws?format=netcdf"):
        assert http.get(f"{path}/{download}").is_success

    assert http.delete(path).status_code == 204
    assert holding(service, "@fitted.example") == []
    assert holding(service, "@kept.example") and succeeded(http, f"/fits/{kept['id']}/checks", {})


def test_an_expired_prediction_is_erased(service):
    path = f"/fits/{fit(service.http)['id']}/predictions"
    succeeded(service.http, path, {"data": customers("expired.example")})
    eventually(lambda: not holding(service, "@expired.example"), 15, "the erasure")


def test_a_reader_delays_the_erasure_until_the_next_sweep(db, tmp_path):
    stored = datasets.store_dataset(db, "owner", pa.table(customers("read.example")), inline=False)
    with db.snapshot() as backup:
        backup.exec_driver_sql("SELECT count(*) FROM datasets").all()
        datasets.delete_dataset(db, "owner", stored.id)
        db.checkpoint()
    assert files_holding("@read.example", tmp_path)
    db.checkpoint()
    assert files_holding("@read.example", tmp_path) == []


def test_a_dataset_lies_in_no_page_that_sqlite_may_rebalance(db, tmp_path):
    """Rebalancing leaves copies of about one row in a thousand, which is too seldom to test for."""
    for rows in range(1, 600, 20):
        datasets.store_dataset(db, "owner", pa.table(customers("small.example", rows)), inline=False)
    db.checkpoint()
    content = (tmp_path / SQLITE_FILE).read_bytes()
    pages = [content[start : start + PAGE_BYTES] for start in range(0, len(content), PAGE_BYTES)]
    # A page of a tree starts with its type, and an overflow page with the number of the next.
    assert {page[0] for page in pages if b"@small.example" in page} == {0}


def test_what_an_earlier_version_deleted_is_erased_by_the_upgrade(tmp_path, stored_database):
    with closing(sqlite3.connect(stored_database, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = FAST")
        connection.execute("CREATE TABLE gone AS SELECT ?", ["person@earlier.example" * 10_000])
        connection.execute("DROP TABLE gone")
    assert files_holding("@earlier.example", tmp_path)
    assert postfit("migrate", data_dir=stored_database.parent).returncode == 0
    assert files_holding("@earlier.example", tmp_path) == []


def test_postgresql_keeps_deleted_data_where_the_manual_says(postgres):
    url = postgres.new_database()
    with closing(open_database(Settings(database_url=url))) as db:
        # It would come at a time of its own, and may cut empty pages off the end of a file.
        execute(
            url, "ALTER TABLE dataset_chunks SET (autovacuum_enabled = off, toast.autovacuum_enabled = off)"
        )
        stored = datasets.store_dataset(db, "owner", pa.table(customers("postgres.example")), inline=False)
        datasets.delete_dataset(db, "owner", stored.id)
    [(oid,)] = execute(url, "SELECT oid FROM pg_database WHERE datname = current_database()")
    tables, log = postgres.folder / "data" / "base" / str(oid), postgres.folder / "data" / "pg_wal"

    execute(url, "CHECKPOINT")
    assert files_holding("@postgres.example", tables)
    execute(url, "VACUUM FULL dataset_chunks")
    assert files_holding("@postgres.example", tables) == [] and files_holding("@postgres.example", log)

"""`postfit backup` and `postfit restore`."""

import json
import os
import sqlite3
import stat
from contextlib import closing

import pytest

from harness.calls import ended, fit, simulate, succeeded
from harness.compose_file import ROOT
from harness.deployments import Embedded, assert_refused, postfit
from harness.stores import execute
from postfit_core.database import SQLITE_FILE


def answers(http, paths):
    return {path: http.get(path).raise_for_status().content for path in paths}


def fit_ids(file):
    with closing(sqlite3.connect(file)) as connection:
        return {job_id for (job_id,) in connection.execute("SELECT id FROM jobs WHERE kind = 'fit'")}


def run(*arguments, **settings):
    done = postfit(*arguments, **settings)
    assert done.returncode == 0, done.stderr


def test_nightly_backups_of_a_running_service_restore_into_either_database(tmp_path, postgres):
    nightly, moved, url = tmp_path / "nightly.backup", tmp_path / "moved.backup", postgres.new_database()
    with Embedded(tmp_path) as service:
        http, data_dir = service.http, service.settings["data_dir"]
        first = fit(http)["id"]
        run("backup", nightly, data_dir=data_dir)
        second = fit(http, sampler={"seed": 1, "draws": 100_000})["id"]
        prediction = succeeded(http, f"/fits/{first}/predictions", {"data": simulate(5)})["id"]
        comparison = succeeded(http, "/comparisons", {"fits": [first, second]})["id"]
        paths = ["/fits", "/datasets", f"/fits/{second}/draws?format=parquet"]
        expected = answers(http, [*paths, f"/analyses/{prediction}", f"/analyses/{comparison}"])
        run("backup", nightly, data_dir=data_dir)
        assert_refused(postfit("restore", nightly, "--replace", data_dir=data_dir), "Stop Postfit")
        assert fit(http)
    assert stat.S_IMODE(nightly.stat().st_mode) == 0o600
    assert [file.name for file in tmp_path.glob("nightly*")] == [nightly.name]

    run("restore", nightly, database_url=url)
    with Embedded(tmp_path, database_url=url) as service:
        assert answers(service.http, expected) == expected
        run("backup", moved, database_url=url)
        assert_refused(postfit("restore", moved, "--replace", database_url=url), "Stop Postfit")
        fit(service.http)
        assert service.api.terminate() == 0
    assert_refused(postfit("restore", moved, database_url=url), "--replace")
    run("restore", moved, "--replace", database_url=url)
    assert execute(url, "SELECT count(*) FROM jobs WHERE kind = 'fit'") == [(2,)]

    # The first service was killed, so its log still holds a fit that the backup does not.
    assert_refused(postfit("restore", moved, data_dir=data_dir), "--replace")
    assert len(fit_ids(data_dir / SQLITE_FILE)) == 3
    run("restore", moved, "--replace", data_dir=data_dir)
    assert stat.S_IMODE((data_dir / SQLITE_FILE).stat().st_mode) == 0o600
    with Embedded(tmp_path) as service:
        assert answers(service.http, expected) == expected
        assert succeeded(service.http, f"/fits/{first}/checks", {})


def test_a_backup_of_the_first_release_migrates_nothing_and_restores(tmp_path, stored_database, postgres):
    recording = json.loads((ROOT / "tests" / "service" / "stored" / "0.1.0.json").read_text())
    backup, url = tmp_path / "backup", postgres.new_database()
    run("backup", backup, data_dir=stored_database.parent)
    with closing(sqlite3.connect(stored_database)) as connection:
        assert connection.execute("SELECT * FROM alembic_version").fetchall() == [("0001",)]

    run("restore", backup, database_url=url)
    with Embedded(tmp_path, database_url=url) as service:
        for fit_id, means in recording["predictions"].items():
            job = succeeded(service.http, f"/fits/{fit_id}/predictions", recording["new_rows"])
            assert job["result"]["mean"] == pytest.approx(means, rel=1e-9)
        assert ended(service.http, recording["queued"])["status"] == "succeeded"


def test_a_damaged_database_can_be_restored_over(tmp_path, stored_database):
    (tmp_path / SQLITE_FILE).write_bytes(os.urandom(50_000))
    assert_refused(postfit("migrate", data_dir=tmp_path), "not a database")
    run("restore", stored_database, "--replace", data_dir=tmp_path)
    assert fit_ids(tmp_path / SQLITE_FILE) == fit_ids(stored_database)


def test_a_mistake_costs_neither_the_database_nor_the_last_backup(tmp_path, stored_database):
    here, notes, cut = {"data_dir": stored_database.parent}, tmp_path / "notes.txt", tmp_path / "cut.backup"
    notes.write_text("not a backup")
    good = tmp_path / "good.backup"
    run("backup", good, **here)
    content, ids = good.read_bytes(), fit_ids(stored_database)
    cut.write_bytes(content[: len(content) // 2])

    assert_refused(postfit("backup", good, data_dir=tmp_path / "elsewhere"), "no database")
    assert_refused(postfit("backup", stored_database, **here), "the database itself")
    assert_refused(postfit("backup", notes, **here), "left as it is")
    assert_refused(postfit("backup", tmp_path / "missing" / "backup", **here), "No such file")
    for file in (notes, cut, tmp_path / "missing"):
        assert_refused(postfit("restore", file, "--replace", **here), file.name)

    assert (good.read_bytes(), notes.read_text(), fit_ids(stored_database)) == (content, "not a backup", ids)
    assert list(tmp_path.rglob("*.partial")) == []

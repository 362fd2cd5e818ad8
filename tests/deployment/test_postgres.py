"""A PostgreSQL that is someone else's: shared, restricted, pooled or suspended."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import pytest

from harness.calls import SMALL_FIT, assert_problem, fit
from harness.deployments import Embedded, assert_refused, postfit
from harness.processes import eventually
from harness.stores import execute
from postfit_core.database import Database
from postfit_core.settings import Settings
from postfit_migrations import VERSION_TABLE, upgrade

OWN_SCHEMA = "?options=-csearch_path%3Dstatistics"
PROMISED_SECONDS = 5


@pytest.fixture
def url(postgres):
    return postgres.new_database()


def schemas_with(url, table):
    return [name for (name,) in execute(url, f"SELECT schemaname FROM pg_tables WHERE tablename = '{table}'")]


def migrates(url):
    done = postfit("migrate", database_url=url)
    assert done.returncode == 0, done.stderr


def add_another_applications_version(url):
    execute(
        url,
        "CREATE TABLE alembic_version (version_num text, CONSTRAINT alembic_version_pkc PRIMARY KEY "
        "(version_num)); INSERT INTO alembic_version VALUES ('0001')",
    )


def as_the_first_release_left_it(url):
    with closing(Database(Settings(database_url=url))) as db, db.transaction() as connection:
        upgrade(connection, "0001")
    execute(url, f"DROP TABLE {VERSION_TABLE}")
    add_another_applications_version(url)


def test_the_urls_options_choose_the_schema(url):
    execute(url, "CREATE TABLE jobs (title text)")
    assert_refused(postfit("migrate", database_url=url), '"jobs" already exists', "search_path")
    assert_refused(postfit("migrate", database_url=url + OWN_SCHEMA), "Create the schema")
    execute(url, "CREATE SCHEMA statistics")
    migrates(url + OWN_SCHEMA)
    assert schemas_with(url, "job_chunks") == schemas_with(url, VERSION_TABLE) == ["statistics"]


def test_another_applications_migrations_are_left_alone(url, tmp_path):
    add_another_applications_version(url)
    migrates(url)
    assert postfit("backup", tmp_path / "backup", database_url=url).returncode == 0
    assert postfit("restore", tmp_path / "backup", database_url=url).returncode == 0
    assert schemas_with(url, "job_chunks") and execute(url, "SELECT * FROM alembic_version") == [("0001",)]
    with closing(sqlite3.connect(tmp_path / "backup")) as backup:
        assert not backup.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchall()


def test_the_first_releases_tables_are_taken_over_and_never_passed_by(url):
    as_the_first_release_left_it(url)
    execute(url, "CREATE SCHEMA statistics")
    assert_refused(postfit("migrate", database_url=url + OWN_SCHEMA), "0.1.0", "public")
    migrates(url)
    add_another_applications_version(url)
    migrates(url)

    execute(url, f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    assert_refused(postfit("migrate", database_url=url), "later version")


def test_a_role_without_create_is_told_so_and_can_use_what_another_has_migrated(url, tmp_path):
    execute(url, "CREATE ROLE clerk LOGIN PASSWORD 'secret-word'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    clerk = f"postgresql://clerk:secret-word@{url.partition('@')[2]}"
    assert_refused(postfit("migrate", database_url=clerk), "permission denied", "CREATE")
    mistyped = postfit("migrate", database_url=clerk.replace("secret-word", "secret-ward"))
    assert_refused(mistyped, "password authentication failed")
    unescaped = postfit("migrate", database_url=clerk.replace("secret-word", "a@secret-word"))
    assert_refused(unescaped, "%40")
    assert "secret-w" not in mistyped.stderr + unescaped.stderr

    migrates(url)
    execute(url, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO clerk")
    with Embedded(tmp_path, database_url=clerk) as service:
        assert service.http.delete(f"/fits/{fit(service.http)['id']}").status_code == 204


def test_a_statement_may_take_long_while_the_server_is_alive(url):
    with closing(Database(Settings(database_url=url))) as db, db.connect() as connection:
        assert connection.exec_driver_sql(f"SELECT 1 FROM pg_sleep({PROMISED_SECONDS - 1})").all() == [(1,)]


@pytest.mark.parametrize("pooled", [False, True], ids=["directly", "through PgBouncer"])
def test_a_suspended_server_gives_503_within_five_seconds(postgres, url, pooled, tmp_path):
    # By a name, which may have two addresses to try.
    route = postgres.behind_pgbouncer(url) if pooled else nullcontext(url.replace("127.0.0.1", "localhost"))
    with route as url, Embedded(tmp_path, database_url=url) as service, ThreadPoolExecutor(80) as callers:
        http = service.http
        path, *_ = callers.map(lambda _: f"/fits/{fit(http)['id']}", range(20))
        assert not service.logged("database error")
        calls = [("GET", "/ready"), ("POST", "/fits"), ("GET", "/fits"), ("GET", path), ("DELETE", path)]
        calls += [("GET", f"{path}/draws"), ("GET", f"{path}/report"), ("POST", "/datasets")]

        def seconds_to_503(call):
            method, target = call
            body = {"/fits": SMALL_FIT, "/datasets": SMALL_FIT["data"]}[target] if method == "POST" else None
            response = http.request(method, target, json=body)
            assert_problem(response, 503, "database")
            return response.elapsed.total_seconds()

        with postgres.suspended():
            # More calls than threads and connections: first on open connections, and then on new ones.
            assert max(callers.map(seconds_to_503, calls * 10)) < PROMISED_SECONDS
            time.sleep(2.1)
            assert max(callers.map(seconds_to_503, calls * 10)) < PROMISED_SECONDS
            assert http.get("/health").is_success and "postfit_database_up 0" in http.get("/metrics").text

        eventually(lambda: http.get(path).is_success, what="the service to recover")
        assert fit(http) and "Traceback" not in service.log.read_text()

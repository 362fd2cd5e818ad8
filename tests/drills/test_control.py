"""Callers keep control of running jobs, and one bad job harms no other."""

import asyncio
import sys
import time
from contextlib import contextmanager

import httpx
import psutil
import pytest

from harness.calls import (
    ENDLESS_FIT,
    SMALL_FIT,
    WAIT,
    accepted,
    assert_problem,
    ended,
    fit,
    lasso_fit,
    simulate,
    start,
    succeeded,
)
from harness.processes import eventually
from harness.queued import alter_request, pool_process

FREED_SECONDS = 2
MEGABYTE = 2**20
# Just long enough for the main lane.
LONGER_FIT = lasso_fit(thin=6)


@pytest.fixture(scope="module")
def service(deployment_class, tmp_path_factory):
    """One slot in each lane, so that what holds a slot is plain to see."""
    settings = {
        "workers": 1,
        "lease_seconds": 2,
        "max_attempts": 2,
        "limits__job_memory_bytes": 1500 * MEGABYTE,
    }
    with deployment_class(tmp_path_factory.mktemp("control"), **settings) as deployment:
        yield deployment


@pytest.fixture
def http(service):
    yield service.http
    for job in service.http.get("/fits").json()["fits"]:
        service.http.delete(f"/fits/{job['id']}")


def assert_frees_its_slot(http, stop):
    waiting = f"/fits/{accepted(http.post('/fits', json=ENDLESS_FIT))['id']}"
    assert http.get(waiting).json()["status"] == "queued"
    assert stop().is_success
    eventually(lambda: http.get(waiting).json()["status"] == "running", FREED_SECONDS, "the slot")


def test_cancel_frees_the_slot_of_a_job_that_is_sampling(service, http):
    path = start(http)
    eventually(lambda: http.get(path).json()["progress"] > 0)
    assert_frees_its_slot(http, lambda: http.post(f"{path}/cancel"))
    assert http.get(path).json()["status"] == "cancelled"


def test_cancel_frees_the_slot_of_a_job_inside_one_long_library_call(service, http):
    # Factorising so wide a design holds the GIL, and reports no progress, for longer than the lease.
    path = start(http, {"data": simulate(4000, 1), "formula": "y ~ factor(x1)", "sampler": {"draws": 10}})
    time.sleep(4)
    assert http.get(path).json()["attempts"] == 1
    assert_frees_its_slot(http, lambda: http.post(f"{path}/cancel"))
    assert http.get(path).json()["status"] == "cancelled"


def test_deleting_a_running_fit_leaves_nothing_behind(service, http):
    assert http.delete(start(http)).status_code == 204
    # Once another fit has had the one slot, the deleted one can write no more.
    http.delete(f"/fits/{fit(http, **LONGER_FIT)['id']}")
    for table in ("jobs", "job_chunks", "datasets", "dataset_chunks"):
        assert service.rows(f"SELECT 1 FROM {table}") == []


def test_small_jobs_run_while_every_main_slot_is_busy_and_200_requests_wait(service, http):
    path = start(http)

    async def hold_and_work():
        limits = httpx.Limits(max_connections=None)
        async with httpx.AsyncClient(
            base_url=service.url, timeout=90, limits=limits, trust_env=False
        ) as client:
            held = [asyncio.create_task(client.get(path, headers=WAIT)) for _ in range(200)]
            api = psutil.Process(service.api.popen.pid)
            await asyncio.to_thread(eventually, lambda: len(api.net_connections()) > 200)
            small = await asyncio.to_thread(fit, http)
            await asyncio.to_thread(
                succeeded, http, f"/fits/{small['id']}/predictions", {"data": simulate(1)}
            )
            assert not any(request.done() for request in held)
            await client.post(f"{path}/cancel")
            return await asyncio.wait_for(asyncio.gather(*held), 20)

    assert {response.json()["status"] for response in asyncio.run(hold_and_work())} == {"cancelled"}


def test_a_middling_job_goes_round_a_main_lane_that_long_jobs_hold(service, http):
    assert service.logged("job started", job_id=fit(http, **LONGER_FIT)["id"], lane="main")
    start(http)
    time.sleep(1.1)
    assert service.logged("job started", job_id=fit(http, **LONGER_FIT)["id"], lane="quick")


def test_a_job_that_keeps_killing_its_worker_fails_and_the_others_go_on(service, http):
    path = start(http)
    innocent = accepted(http.post("/fits", json=LONGER_FIT))
    for attempt in (1, 2):
        pool_process(service, path, attempt).kill()
    job = ended(http, path)
    assert (job["status"], job["attempts"], job["error"]["type"]) == ("failed", 2, "urn:postfit:worker-lost")
    assert ended(http, f"/fits/{innocent['id']}")["status"] == "succeeded"


def main_process(service):
    return pool_process(service, f"/fits/{fit(service.http, **LONGER_FIT)['id']}")


def assert_runs_out_of_memory(service, process, *words):
    """With a job that was estimated wrongly, since any other is refused."""
    http = service.http
    process.suspend()
    try:
        path = f"/fits/{accepted(http.post('/fits', json=ENDLESS_FIT))['id']}"
        alter_request(service, path, priors={}, sampler={"seed": 1, "draws": 1_000_000})
    finally:
        process.resume()
    job = ended(http, path)
    assert (job["status"], job["attempts"], job["error"]["type"]) == (
        "failed",
        1,
        "urn:postfit:out-of-memory",
    )
    assert all(word in job["error"]["detail"] for word in words)


def test_a_job_past_the_memory_limit_fails_and_the_others_go_on(service, http):
    assert_runs_out_of_memory(service, main_process(service), "JOB_MEMORY_BYTES")
    assert fit(http, **LONGER_FIT)


@pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limit")
def test_a_job_that_is_refused_memory_fails_and_its_process_goes_on(service, http):
    process = main_process(service)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 100 * MEGABYTE, psutil.RLIM_INFINITY))
    assert_runs_out_of_memory(service, process)
    process.rlimit(psutil.RLIMIT_DATA, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
    assert main_process(service) == process


def test_a_full_disk_is_an_error_and_corrupts_nothing(service, http):
    before = fit(http)
    draws = http.get(f"/fits/{before['id']}/draws").content
    large = {"data": simulate(100_000, 10)}

    with full_disk(service):
        assert_problem(http.post("/fits", json=SMALL_FIT | large), 507, "disk")
        job = accepted(http.post("/fits", json=SMALL_FIT | {"sampler": {"draws": 100_000}}, headers=WAIT))
        assert (job["status"], job["error"]["status"]) == ("failed", 507)
        assert http.get(f"/fits/{before['id']}/draws").content == draws

    assert service.rows("SELECT DISTINCT parent_id FROM job_chunks") == [(before["id"],)]
    assert len(service.rows("SELECT id FROM datasets")) == 2
    assert not service.db.is_sqlite or service.rows("PRAGMA integrity_check") == [("ok",)]
    assert fit(http, **large)


@contextmanager
def full_disk(service):
    """Leaves room for small writes only."""
    if service.db.is_sqlite:
        if sys.platform != "linux":
            pytest.skip("it sets another process's limit")
        service.rows("PRAGMA wal_checkpoint(TRUNCATE)")
        processes = service.api.family()
        for process in processes:
            process.rlimit(psutil.RLIMIT_FSIZE, (3 * 2**20, psutil.RLIM_INFINITY))
        yield
        for process in service.api.family():
            process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
        return
    # PostgreSQL stops outright when its log cannot grow, which the chaos drill covers. This is the
    # error that it gives when a table cannot.
    with service.db.connect() as connection:
        connection.exec_driver_sql("""
            CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
            CREATE TRIGGER no_room BEFORE INSERT ON job_chunks
                FOR EACH ROW WHEN (NEW.start > 0) EXECUTE FUNCTION no_room();
            CREATE TRIGGER no_room BEFORE INSERT ON dataset_chunks
                FOR EACH ROW WHEN (NEW.start > 0) EXECUTE FUNCTION no_room();
        """)
        yield
        connection.exec_driver_sql("DROP FUNCTION no_room CASCADE")

"""No request can take the machine's memory or time, and no owner can take a lane."""

import io
import re
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet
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
from harness.deployments import Embedded
from harness.processes import eventually
from harness.queued import alter_request, pool_process

MEGABYTE = 2**20
# Endless, and estimated at over half of what the service below has for its jobs.
GREEDY_FIT = lasso_fit(thin=100, draws=85_000)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    settings = {"api_keys": "ann:ann-key,bob:bob-key", "limits__memory_bytes": 1200 * MEGABYTE, "threads": 1}
    with Embedded(tmp_path_factory.mktemp("sharing"), **settings) as deployment:
        yield deployment


def owner(service, key):
    client = service.client(key)
    yield client
    for job in client.get("/fits?limit=1000").json()["fits"]:
        client.delete(f"/fits/{job['id']}")


@pytest.fixture
def ann(service):
    yield from owner(service, "ann-key")


@pytest.fixture
def bob(service):
    yield from owner(service, "bob-key")


def shops(rows, levels):
    rng = np.random.default_rng(0)
    shop = rng.integers(levels, size=rows)
    names = pa.array([f"shop {number}" for number in range(levels)])
    return pa.table({"y": rng.normal(shop % 3), "x": rng.normal(size=rows), "shop": names.take(shop)})


def upload(http, table):
    pyarrow.parquet.write_table(table, file := io.BytesIO(), use_dictionary=False)
    return http.post("/datasets", content=file.getvalue()).raise_for_status().json()["id"]


def growth_of_peak(process, work):
    """How far the process's resident memory rose, by the kernel's own high-water mark."""
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    before = process.memory_info().rss
    work()
    return (
        1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) - before
    )


def assert_refused(response, name, *words):
    assert_problem(response, 422, *words)
    assert response.json()["type"] == f"urn:postfit:{name}"


def test_a_tiny_request_for_64_million_draws_is_refused(ann):
    body = {"formula": "y ~ x", "data": {"x": [1, 2, 3], "y": [2, 1, 4]}}
    response = ann.post("/fits", json=body | {"sampler": {"chains": 64, "draws": 1_000_000}})
    assert_refused(response, "out-of-memory", "1,200 MB", "draws", "JOB_MEMORY_BYTES")
    assert ann.get("/fits").json()["fits"] == ann.get("/datasets").json()["datasets"] == []


@linux_only
def test_a_factor_on_a_million_rows_is_refused_for_its_levels(service, ann):
    body = {"dataset_id": upload(ann, shops(1_000_000, 200))}

    def ask():
        response = ann.post("/fits", json=body | {"formula": "y ~ shop"})
        assert_refused(response, "out-of-memory", "200 levels", "(1 | shop)")
        assert_problem(ann.post("/fits", json=body | {"formula": "y ~ shop * x"}), 422, "400 columns")

    assert growth_of_peak(psutil.Process(service.api.popen.pid), ask) < 200 * MEGABYTE
    assert accepted(ann.post("/fits", json=body | {"formula": "y ~ x + (1 | shop)"}))


def test_what_cannot_finish_is_refused(ann):
    slow = {"data": simulate(3000, 60), "sampler": {"thin": 10_000, "chains": 64}}
    assert_refused(ann.post("/fits", json=ENDLESS_FIT | slow), "out-of-time", "thinning", "JOB_SECONDS")


@linux_only
@pytest.mark.parametrize(
    ("table", "model"),
    [
        (shops(100_000, 200), {"formula": "y ~ shop"}),
        (shops(20_000, 4000), {"formula": "y ~ x + (1 | shop)"}),
        (shops(20, 2), {"formula": "y ~ x", "sampler": {"draws": 400_000}}),
    ],
    ids=["factor", "groups", "draws"],
)
def test_the_estimate_of_memory_is_near_the_peak(service, ann, table, model):
    start(ann)  # which leaves one process in the main lane
    process = pool_process(service, f"/fits/{fit(ann, **lasso_fit(thin=6))['id']}")
    body = model | {"dataset_id": upload(ann, table)}
    growth = growth_of_peak(process, lambda: succeeded(ann, "/fits", body))

    job_id = ann.get("/fits?limit=1").json()["fits"][0]["id"]
    assert pool_process(service, f"/fits/{job_id}") == process
    [(estimate,)] = service.rows("SELECT memory_bytes FROM jobs WHERE id = :id", id=job_id)
    assert 0.4 * estimate < growth < 1.2 * estimate


def test_jobs_that_do_not_fit_together_run_in_turn_and_small_ones_pass(ann, bob):
    first, second = start(ann, GREEDY_FIT), f"/fits/{accepted(ann.post('/fits', json=GREEDY_FIT))['id']}"
    assert fit(bob, **lasso_fit(thin=10)) and fit(bob)
    assert ann.get(second).json()["status"] == "queued"
    ann.post(f"{first}/cancel")
    eventually(lambda: ann.get(second).json()["status"] == "running", 5, "the second to start")


def test_a_job_that_outgrows_its_estimate_waits_for_the_memory(service, ann, bob):
    greedy, blocker = start(ann, GREEDY_FIT), start(ann)
    path = f"/fits/{accepted(bob.post('/fits', json=ENDLESS_FIT))['id']}"
    alter_request(service, path, priors={}, sampler={"seed": 1, "draws": 140_000})
    ann.post(f"{blocker}/cancel")
    eventually(lambda: service.logged("job outgrew its estimate, and waits for more memory"))
    assert bob.get(path).json()["status"] == "queued"
    ann.post(f"{greedy}/cancel")
    job = ended(bob, path)
    assert (job["status"], job["attempts"]) == ("succeeded", 2)


def test_a_factor_with_many_levels_stays_out_of_the_quick_lane(service, ann):
    job = accepted(ann.post("/fits", json={"data": shops(6000, 1500).to_pydict(), "formula": "y ~ shop"}))
    assert service.rows("SELECT lane FROM jobs WHERE id = :id", id=job["id"]) == [("main",)]


def test_a_flood_delays_another_owner_by_one_job(service, ann, bob):
    path = f"/fits/{fit(bob)['id']}"
    quick_slot = pool_process(service, path)
    quick_slot.suspend()
    try:
        for _ in range(100):
            accepted(ann.post("/fits", json=SMALL_FIT))
    finally:
        quick_slot.resume()
    predictions = [succeeded(bob, f"{path}/predictions", {"data": simulate(1)}) for _ in range(3)]

    flood = ann.get("/fits?limit=100").json()["fits"]
    assert any(job["status"] == "queued" for job in flood)
    starts = [job["started_at"] for job in flood if job["started_at"]]
    for prediction in predictions:
        # One may have been chosen just as the prediction was being stored.
        assert sum(prediction["created_at"] < at < prediction["started_at"] for at in starts) <= 1


def test_a_fit_that_outlasts_its_lifetime_still_answers_whoever_waits(tmp_path):
    with Embedded(tmp_path, fit_expiry_seconds=0.001) as service:
        response = service.http.post("/fits", json=lasso_fit(thin=5), headers=WAIT)
        job = accepted(response)
        assert (response.status_code, job["status"]) == (201, "succeeded")
        finished_at, expires_at = (
            datetime.fromisoformat(job[name]) for name in ("finished_at", "expires_at")
        )
        assert (expires_at - finished_at).total_seconds() == pytest.approx(0.001, abs=0.001)
        eventually(lambda: not service.rows("SELECT 1 FROM jobs"), what="the sweeper")

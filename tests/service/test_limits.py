"""Past a limit the refusal names it, and allocates nothing large."""

import itertools
import socket
import sys
import time

import psutil
import pytest

from harness.calls import SMALL_FIT, assert_problem, ended, fit, lasso_fit, simulate, start, succeeded
from harness.deployments import Embedded
from harness.processes import eventually
from harness.queued import pool_process

MEGABYTE = 2**20
JSON = {"Content-Type": "application/json"}
LIMITS = {
    "body_bytes": 4 * MEGABYTE,
    "dataset_cells": 100_000,
    "dataset_columns": 500,
    "json_values": 10_000,
    "prediction_rows": 100,
    "queued_jobs": 2,
    "job_seconds": 4,
}


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    """A service with low limits, whose API may grow by little more than the largest body."""
    settings = {f"limits__{name}": value for name, value in LIMITS.items()}
    with Embedded(
        tmp_path_factory.mktemp("limited"), workers=1, analysis_expiry_seconds=1, **settings
    ) as service:
        fit(service.http, data=simulate(10_000))
        if sys.platform == "linux":
            api = psutil.Process(service.api.popen.pid)
            cap = api.memory_info().data + 150 * MEGABYTE
            api.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        yield service


def test_a_declared_length_is_refused_before_the_body_is_sent(limited):
    with socket.create_connection(("127.0.0.1", limited.port), timeout=30) as connection:
        connection.sendall(b"POST /fits HTTP/1.1\r\nHost: localhost\r\nContent-Length: 50000000000\r\n\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_endless_headers_are_cut_off(limited):
    with socket.create_connection(("127.0.0.1", limited.port), timeout=30) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nCookie: " + b"a" * MEGABYTE)
        answer = connection.recv(4096)
    assert answer.startswith(b"HTTP/1.1 400") and b"application/problem+json" in answer


@pytest.mark.parametrize(("path", "media_type"), [("/fits", "application/json"), ("/datasets", "text/csv")])
def test_a_streamed_body_is_cut_off(limited, path, media_type):
    stream = itertools.repeat(b"1,2\n" * (MEGABYTE // 4), 400)
    response = limited.http.post(path, content=stream, headers={"Content-Type": media_type})
    assert_problem(response, 413, "4,194,304", "BODY_BYTES")


WIDE = simulate(20, 400)


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"data": {"x": [0] * 50_001, "y": [0] * 50_001}}, 413, "DATASET_CELLS"),
        ({"data": {"x": [0] * 1_000_000}}, 413, "DATASET_CELLS"),
        ({"data": [{f"x{row % 400}": 0} for row in range(50_000)]}, 413, "DATASET_CELLS"),
        ({"data": {f"x{column}": [0] for column in range(501)}}, 413, "DATASET_COLUMNS"),
        ({"error_correlation": [[0] * 101] * 101}, 413, "JSON_VALUES"),
        ({"formula": "y ~ x1" + " + x1" * 100_000}, 422, "100,000"),
        ({"formula": "y ~ " + "(" * 2000 + "x1" + ")" * 2000}, 422, "levels"),
        ({"data": WIDE, "formula": "y ~ .^9"}, 422, "10,000"),
        ({"data": WIDE, "formula": "y ~ .", "sampler": {"chains": 64, "draws": 10**6}}, 422, "draws"),
    ],
    ids=range(9),
)
def test_a_request_past_a_limit_is_refused(limited, change, status, words):
    assert_problem(limited.http.post("/fits", json=SMALL_FIT | change), status, words)


def test_a_prediction_has_a_most_rows(limited):
    path = f"/fits/{fit(limited.http)['id']}/predictions"
    assert_problem(limited.http.post(path, json={"data": simulate(101)}), 413, "PREDICTION_ROWS")


def test_the_queue_has_a_length_and_a_job_a_time_limit(limited):
    # What would be too long by itself is refused, so this one is held up.
    http, slow = limited.http, lasso_fit(thin=100)
    running = start(http, slow)
    process = pool_process(limited, running)
    process.suspend()
    keys = [{"Idempotency-Key": key} for key in "ab"]
    queued = [http.post("/fits", json=slow, headers=key).json()["id"] for key in keys]
    datasets = http.get("/datasets").json()

    refused = http.post("/fits", json=slow)
    assert_problem(refused, 429, "QUEUED_JOBS")
    assert refused.headers["retry-after"] and http.get("/datasets").json() == datasets
    assert http.post("/fits", json=slow, headers=keys[0]).json()["id"] == queued[0]

    for fit_id in queued:
        assert http.post(f"/fits/{fit_id}/cancel").json()["status"] == "cancelled"
    time.sleep(LIMITS["job_seconds"])
    process.resume()
    job = ended(http, running)
    assert (job["status"], job["error"]["type"]) == ("failed", "urn:postfit:out-of-time")
    assert fit(http)


def test_a_cross_validation_is_costed_by_the_folds_that_it_will_have(limited):
    data = simulate(1000) | {"row": list(range(1000))}
    path = f"/fits/{fit(limited.http, data=data, formula='y ~ x1 + (1 | g)', sampler={'thin': 5})['id']}"
    refused = limited.http.post(f"{path}/cross-validations", json={"fold_column": "row"})
    assert_problem(refused, 422, "fewer folds", "JOB_SECONDS")
    assert succeeded(limited.http, f"{path}/cross-validations", {"fold_column": "g"})


def test_a_prediction_expires_with_its_inline_data(limited):
    http = limited.http
    path = f"/fits/{fit(http)['id']}"
    prediction = succeeded(http, f"{path}/predictions", {"data": simulate(3)})
    check = succeeded(http, f"{path}/checks", {})
    eventually(lambda: http.get(f"/datasets/{prediction['request']['dataset_id']}").status_code == 404)
    assert_problem(http.get(f"/analyses/{prediction['id']}"), 404, "expired")
    assert http.get(f"/analyses/{check['id']}").is_success

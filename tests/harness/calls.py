"""Requests that many tests make, and what they expect of any answer."""

import numpy as np

from harness.processes import eventually

WAIT = {"Prefer": "wait=60"}
NO_WAIT = {"Prefer": "wait=0"}
UNFINISHED = ("queued", "running")


def simulate(rows=40, predictors=2, seed=0):
    """Columns x1, x2, …, a grouping g, and y = 1 + 2 x1 + noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(predictors, rows)).round(4)
    columns = {f"x{number}": column.tolist() for number, column in enumerate(x, 1)}
    y = (1 + 2 * x[0] + rng.normal(size=rows)).round(4)
    return columns | {"g": [f"g{row % 8}" for row in range(rows)], "y": y.tolist()}


SMALL_FIT = {"data": simulate(), "formula": "y ~ x1 + x2", "sampler": {"seed": 1}}


def lasso_fit(thin, draws=1000, seed=1):
    """A fit whose running time grows with `thin`."""
    return {
        "data": simulate(60, 30),
        "formula": "y ~ . - g",
        "priors": {"coefficients": {"type": "lasso"}},
        "sampler": {"seed": seed, "thin": thin, "draws": draws},
    }


ENDLESS_FIT = lasso_fit(thin=10_000, draws=5000)


def accepted(response):
    assert response.status_code in (201, 202), response.text
    return response.json()


def succeeded(http, path, body, **headers):
    job = accepted(http.post(path, json=body, headers=WAIT | headers))
    assert job["status"] == "succeeded", job["error"] or job["status"]
    return job


def fit(http, **changes):
    return succeeded(http, "/fits", SMALL_FIT | changes)


def start(http, body=ENDLESS_FIT):
    """Submit a fit, and return its path once it is running."""
    path = f"/fits/{accepted(http.post('/fits', json=body))['id']}"
    eventually(lambda: http.get(path).json()["status"] != "queued", what="the fit to start")
    return path


def ended(http, path):
    job = http.get(path, headers=WAIT).json()
    assert job["status"] not in UNFINISHED
    return job


def assert_problem(response, status, *words):
    assert response.status_code == status, response.text[:1000]
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == status and problem["type"] and problem["title"]
    for word in words:
        assert word in problem["detail"]

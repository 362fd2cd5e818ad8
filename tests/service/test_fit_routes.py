"""A fit from POST to DELETE, and what can be read of it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.calls import (
    ENDLESS_FIT,
    SMALL_FIT,
    WAIT,
    accepted,
    assert_problem,
    ended,
    fit,
    simulate,
    start,
    succeeded,
)
from harness.processes import eventually

GROUPED = {"formula": "y ~ poly(x1, 2) + (1 | g)"}


def test_a_fit_is_accepted_then_finishes(api):
    response = api.post("/fits", json=SMALL_FIT | {"sampler": {}, "name": "first \0 fit"})
    job = response.json()
    assert (response.status_code, job["status"], job["result"]) == (202, "queued", None)
    assert response.headers["location"] == f"/fits/{job['id']}"
    assert response.headers["retry-after"]

    done = ended(api, response.headers["location"])
    assert (done["status"], done["progress"], done["attempts"]) == ("succeeded", 1, 1)
    assert done["created_at"] <= done["started_at"] <= done["finished_at"]
    slope = next(row for row in done["result"]["parameters"] if row["name"] == "x1")
    assert slope["lower"] < 2 < slope["upper"]

    request = done["request"]
    assert "data" not in request and request["name"] == "first \0 fit"
    assert succeeded(api, "/fits", request)["result"]["parameters"] == done["result"]["parameters"]


def test_a_wait_that_runs_out_answers_with_the_job_as_it_stands(api):
    response = api.post("/fits", json=ENDLESS_FIT, headers={"Prefer": "respond-async, wait=1"})
    assert response.status_code == 202
    path = response.headers["location"]
    eventually(lambda: 0 < api.get(path).json()["progress"] < 1, what="progress")
    for part in ("summary", "diagnostics", "criteria", "draws"):
        assert_problem(api.get(f"{path}/{part}"), 409, "running")


def test_what_only_the_numbers_show_fails_the_job(api):
    job = accepted(api.post("/fits", json=SMALL_FIT | {"formula": "y ~ log(x1)"}, headers=WAIT))
    assert (job["status"], job["result"], job["error"]["status"]) == ("failed", None, 422)
    assert "log(x1)" in job["error"]["detail"]
    assert_problem(api.get(f"/fits/{job['id']}/draws"), 409, "failed")


def test_the_list_is_newest_first_in_pages(api):
    ids = [fit(api)["id"] for _ in range(5)]
    cancelled = api.post(f"{start(api)}/cancel").json()["id"]
    pages, cursor = [], {}
    while cursor.get("cursor", "") is not None:
        page = api.get("/fits", params={"limit": 2, "status": "succeeded"} | cursor).json()
        pages.append([job["id"] for job in page["fits"]])
        cursor = {"cursor": page["next_cursor"]}
    assert pages == [[ids[4], ids[3]], [ids[2], ids[1]], [ids[0]]]
    assert api.get("/fits").json()["fits"][0]["id"] == cancelled
    assert_problem(api.get("/fits?cursor=nonsense"), 422, "cursor")


def test_the_summary_is_of_the_stored_draws(api):
    # Each parameter's draws then straddle the chunks that they are stored in.
    path = f"/fits/{fit(api, **GROUPED, sampler={'seed': 1, 'chains': 3, 'draws': 9001})['id']}"
    draws = api.get(f"{path}/draws").json()["draws"]
    first = api.get(f"{path}/summary?level=0.5&limit=7").json()
    rest = api.get(f"{path}/summary?level=0.5&cursor={first['next_cursor']}").json()
    rows = first["parameters"] + rest["parameters"]
    assert [row["name"] for row in rows] == list(draws) and rest["next_cursor"] is None
    assert "Intercept|g[g3]" in draws
    for row in rows:
        chains = np.array(draws[row["name"]])
        assert chains.shape == (3, 9001)
        assert row["mean"] == pytest.approx(chains.mean())
        assert [row["lower"], row["upper"]] == pytest.approx(np.quantile(chains, [0.25, 0.75]))


def test_draws_are_chosen_by_name(api):
    path = f"/fits/{fit(api, **GROUPED)['id']}/draws"
    every = api.get(path).json()["draws"]
    with_comma = next(name for name in every if "," in name)
    chosen = api.get(path, params={"parameters": [f"sigma,{with_comma}", "Intercept|g"]}).json()["draws"]
    assert list(chosen) == ["sigma", with_comma, *(f"Intercept|g[g{level}]" for level in range(8))]
    assert all(chosen[name] == every[name] for name in chosen)
    assert_problem(api.get(path, params={"parameters": "sigam"}), 422, "sigam", "sigma")


def test_criteria_and_diagnostics_agree_with_the_result(api):
    job = fit(api)
    path = f"/fits/{job['id']}"
    assert api.get(f"{path}/criteria").json() == job["result"]["criteria"] | {"pointwise": None}
    pointwise = api.get(f"{path}/criteria?pointwise=true").json()["pointwise"]
    assert pointwise["observed"] == SMALL_FIT["data"]["y"]
    assert sum(pointwise["elpd_loo"]) == pytest.approx(job["result"]["criteria"]["elpd_loo"])
    assert api.get(f"{path}/diagnostics").json()["converged"] is job["result"]["converged"] is True


def test_data_and_draws_that_span_many_transactions_come_back_whole(api):
    data = simulate(rows=60_000, predictors=20)
    job = fit(api, data=data, formula="y ~ . - g", sampler={"seed": 1, "draws": 15_000})
    pointwise = api.get(f"/fits/{job['id']}/criteria?pointwise=true").json()["pointwise"]
    assert pointwise["observed"] == data["y"]
    last = job["result"]["parameters"][-1]
    draws = api.get(f"/fits/{job['id']}/draws", params={"parameters": last["name"]}).json()["draws"]
    assert np.mean(draws[last["name"]]) == pytest.approx(last["mean"])


def test_cancelling_a_finished_fit_changes_nothing(api):
    job = fit(api)
    assert api.post(f"/fits/{job['id']}/cancel").json() == job


def test_inline_data_lasts_as_long_as_its_last_job(api):
    first = fit(api)
    dataset_id = first["request"]["dataset_id"]
    second = fit(api, data=None, dataset_id=dataset_id)
    dataset = api.get(f"/datasets/{dataset_id}").json()
    assert (dataset["rows"], dataset["inline"]) == (40, True)
    assert api.get("/datasets").json()["datasets"] == [dataset]
    assert_problem(api.delete(f"/datasets/{dataset_id}"), 409, "fit")

    assert api.delete(f"/fits/{first['id']}").status_code == 204
    assert_problem(api.get(f"/fits/{first['id']}"), 404)
    assert api.get(f"/datasets/{dataset_id}").is_success
    api.delete(f"/fits/{second['id']}")
    assert api.get("/datasets").json()["datasets"] == []


def test_an_uploaded_dataset_outlives_its_fits(api):
    dataset = api.post("/datasets", json=simulate()).json()
    api.delete(f"/fits/{fit(api, data=None, dataset_id=dataset['id'])['id']}")
    assert api.get(f"/datasets/{dataset['id']}").json() == dataset
    assert api.delete(f"/datasets/{dataset['id']}").status_code == 204
    assert_problem(api.post("/fits", json={"dataset_id": dataset["id"], "formula": "y ~ x1"}), 404, "dataset")


def test_concurrent_repeats_of_an_idempotency_key_make_one_fit(api, stranger):
    key, body = {"Idempotency-Key": "once"}, SMALL_FIT | {"sampler": {}}
    with ThreadPoolExecutor(16) as pool:
        jobs = list(pool.map(lambda _: accepted(api.post("/fits", json=body, headers=key)), range(32)))
    assert len({job["id"] for job in jobs}) == 1
    assert len(api.get("/fits").json()["fits"]) == len(api.get("/datasets").json()["datasets"]) == 1

    for change in ({"formula": "y ~ x1"}, {"data": simulate(seed=1)}):
        assert_problem(api.post("/fits", json=body | change, headers=key), 422, "Idempotency-Key")
    assert accepted(stranger.post("/fits", json=body, headers=key))["id"] != jobs[0]["id"]


def test_a_repeat_may_write_its_columns_and_maps_in_another_order(api):
    def backwards(mapping):
        return dict(reversed(mapping.items()))

    def post(data, sd):
        body = SMALL_FIT | {"data": data, "priors": {"coefficients": {"type": "normal", "sd": sd}}}
        return api.post("/fits", json=body, headers={"Idempotency-Key": "once"})

    data, sd = simulate(), {"x1": 1, "x2": 2}
    rows = [backwards(dict(zip(data, row, strict=True))) for row in zip(*data.values(), strict=True)]
    first = accepted(post(data, sd))["id"]
    assert accepted(post(backwards(data), backwards(sd)))["id"] == accepted(post(rows, sd))["id"] == first
    swapped = data | {"x1": data["x2"], "x2": data["x1"]}
    for other in (post(swapped, sd), post(data | {"z": data["y"]}, sd), post(data, {"x2": 1, "x1": 2})):
        assert_problem(other, 422, "Idempotency-Key")


def test_an_error_correlation_is_referred_to_and_not_repeated(api, stranger):
    rows = 400  # whose matrix spans several chunks
    matrix = (0.6 ** np.abs(np.subtract.outer(np.arange(rows), np.arange(rows)))).tolist()
    first = fit(api, data=simulate(rows), error_correlation=matrix)
    path = f"/fits/{first['id']}"
    assert first["request"]["error_correlation"] == {"fit_id": first["id"]}
    assert len(api.get(path).content) < 10_000 and len(api.get("/fits").content) < 10_000
    assert api.get(f"{path}/error-correlation").json() == matrix

    second = succeeded(api, "/fits", first["request"])
    independent = fit(api, data=simulate(rows))
    assert (
        independent["result"]["parameters"] != first["result"]["parameters"] == second["result"]["parameters"]
    )
    assert_problem(api.get(f"/fits/{independent['id']}/error-correlation"), 404, "no error_correlation")
    borrowed = SMALL_FIT | {"data": simulate(rows), "error_correlation": {"fit_id": first["id"]}}
    assert_problem(stranger.post("/fits", json=borrowed), 404)

    # An analysis gets the matrix too: it misleads here, since these errors are independent.
    scores = [
        succeeded(api, f"/fits/{job['id']}/cross-validations", {"folds": 2}) for job in (first, independent)
    ]
    assert scores[0]["result"]["mse"] > 1.2 * scores[1]["result"]["mse"]

    api.delete(path)
    assert api.get(f"/fits/{second['id']}/error-correlation").json() == matrix

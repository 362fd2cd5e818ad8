"""The five analyses as jobs. The engine's tests check their numbers."""

import pytest

from harness.calls import NO_WAIT, SMALL_FIT, accepted, assert_problem, ended, fit, simulate, start, succeeded

NEW_ROWS = {"data": [{"x1": 1, "x2": 0}, {"x1": None, "x2": 0}]}
ANALYSES = {
    "predictions": (NEW_ROWS, "mean", True),
    "contrasts": ({"expressions": {"sum": "x1 + x2"}}, "contrasts", True),
    "checks": (None, "statistics", False),
    "cross-validations": ({"folds": 3}, "folds", False),
}


@pytest.mark.parametrize("kind", ANALYSES)
def test_an_analysis_answers_at_once_and_can_be_read_again(api, kind):
    body, field, expires = ANALYSES[kind]
    fit_id = fit(api)["id"]
    response = api.post(f"/fits/{fit_id}/{kind}", json=body)
    job, path = response.json(), response.headers["location"]
    assert (response.status_code, job["status"], job["fit_id"]) == (201, "succeeded", fit_id)
    assert job["result"][field] and bool(job["expires_at"]) == expires
    assert path == f"/analyses/{job['id']}" and api.get(path).json() == job

    assert_problem(api.get(f"/fits/{job['id']}"), 404)
    assert_problem(api.get(f"/analyses/{fit_id}"), 404)
    assert api.delete(path).status_code == 204
    assert_problem(api.get(path), 404)
    assert len(api.get("/datasets").json()["datasets"]) == 1


def test_each_fit_predicts_from_its_own_draws(api):
    shifted = SMALL_FIT["data"] | {"y": [y + 100 for y in SMALL_FIT["data"]["y"]]}
    fits = [fit(api), fit(api, data=shifted)] * 2
    means = [succeeded(api, f"/fits/{job['id']}/predictions", NEW_ROWS)["result"]["mean"] for job in fits]
    assert [mean[0] for mean in means] == pytest.approx([3, 103, 3, 103], abs=1)
    assert all(mean[1] is None for mean in means)


def test_an_analysis_can_be_left_to_run_and_cancelled(api):
    fit_id = fit(api, data=simulate(1000), formula="y ~ x1 + (1 | g)", sampler={"draws": 20_000})["id"]
    response = api.post(f"/fits/{fit_id}/cross-validations", json={"folds": 1000}, headers=NO_WAIT)
    assert response.status_code == 202
    assert api.post(f"{response.headers['location']}/cancel").json()["status"] == "cancelled"
    assert ended(api, response.headers["location"])["result"] is None


def test_deleting_a_fit_deletes_all_that_rests_on_it(api):
    kept, doomed = fit(api, name="both"), fit(api, formula="y ~ x2")
    comparison = succeeded(api, "/comparisons", {"fits": [doomed["id"], kept["id"]]})
    assert [(model["fit_id"], model["name"]) for model in comparison["result"]["models"]] == [
        (kept["id"], "both"),
        (doomed["id"], None),
    ]
    prediction = succeeded(api, f"/fits/{doomed['id']}/predictions", NEW_ROWS)

    api.delete(f"/fits/{doomed['id']}")
    for job in (comparison, prediction):
        assert_problem(api.get(f"/analyses/{job['id']}"), 404)
    assert_problem(api.post(f"/fits/{doomed['id']}/predictions", json=NEW_ROWS), 404)
    assert [dataset["id"] for dataset in api.get("/datasets").json()["datasets"]] == [
        kept["request"]["dataset_id"]
    ]


def test_a_finished_prediction_does_not_hold_its_dataset(api):
    dataset_id = api.post("/datasets", json=simulate(5)).json()["id"]
    job = succeeded(api, f"/fits/{fit(api)['id']}/predictions", {"dataset_id": dataset_id})
    assert api.delete(f"/datasets/{dataset_id}").status_code == 204
    assert api.get(f"/analyses/{job['id']}").json() == job


def test_what_the_request_shows_is_refused_before_any_job(api):
    fit_id, fewer_rows = fit(api)["id"], fit(api, data=simulate(39))["id"]
    assert_problem(api.post(f"/fits/{fit_id}/predictions", json={"data": {"x1": [1]}}), 422, "x2")
    assert_problem(api.post(f"/fits/{fit_id}/contrasts", json={"expressions": {"a": "x3"}}), 422, "x3")
    assert_problem(api.post(f"/fits/{fit_id}/cross-validations", json={"group_by": "h"}), 422, "h")
    assert_problem(api.post("/comparisons", json={"fits": [fit_id, fewer_rows]}), 422, "40", "39")
    assert_problem(api.post("/comparisons", json={"fits": [fit_id, fit_id]}), 422, "once")
    assert_problem(api.post(f"{start(api)}/checks"), 409, "running")


def test_an_idempotency_key_belongs_to_one_fit_and_one_analysis(api):
    key = {"Idempotency-Key": "check"}
    first, second = fit(api)["id"], fit(api)["id"]
    jobs = [accepted(api.post(f"/fits/{first}/checks", headers=key)) for _ in range(2)]
    assert jobs[0] == jobs[1]
    assert_problem(api.post(f"/fits/{second}/checks", headers=key), 422, "Idempotency-Key")

"""Keys, owners, and the guards that stand in for keys on loopback."""

import re

import numpy as np
import pytest

from harness.calls import SMALL_FIT, assert_problem, fit, succeeded
from harness.deployments import assert_refused, postfit
from postfit_api.access import OPEN_PATHS


def operations(client):
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            yield method, path, operation


def test_every_route_but_the_open_ones_needs_a_known_key(keyed):
    for client in (keyed.http, keyed.client("secret-key-unknown")):
        for method, path, operation in operations(client):
            response = client.request(method, re.sub(r"\{\w+\}", "0" * 32, path))
            if path in OPEN_PATHS:
                assert response.is_success and "security" not in operation
            else:
                assert_problem(response, 401)
                assert response.headers["www-authenticate"] == "Bearer" and operation["security"]


def test_no_route_shows_or_changes_what_another_owner_has(api, stranger):
    job, other = fit(api, error_correlation=np.eye(40).tolist()), fit(api)
    dataset_id = api.post("/datasets", json=SMALL_FIT["data"]).json()["id"]
    comparison = succeeded(api, "/comparisons", {"fits": [job["id"], other["id"]]})
    ids = {"fit_id": job["id"], "analysis_id": comparison["id"], "dataset_id": dataset_id}
    bodies = {"predictions": {"data": SMALL_FIT["data"]}, "contrasts": {"expressions": {"a": "x1"}}}
    queries = {"/fits/{fit_id}/draws/file": "?format=csv"}
    calls = [
        (method, path.format(**ids) + queries.get(path, ""), bodies.get(path.rpartition("/")[2]))
        for method, path, _ in operations(api)
        if "{" in path
    ]
    assert len(calls) >= 16

    for method, path, body in calls:
        assert_problem(stranger.request(method, path, json=body), 404)
    assert stranger.get("/fits").json()["fits"] == stranger.get("/datasets").json()["datasets"] == []
    own = fit(stranger)["id"]
    assert_problem(stranger.post("/fits", json={"dataset_id": dataset_id, "formula": "y ~ x1"}), 404)
    assert_problem(stranger.post(f"/fits/{own}/predictions", json={"dataset_id": dataset_id}), 404)
    assert_problem(stranger.post("/comparisons", json={"fits": [own, job["id"]]}), 404)

    # The same calls work for the owner, so the refusals above were not for some other reason.
    for method, path, body in sorted(calls, key=lambda call: (call[0] == "delete", call[1])):
        assert api.request(method, path, json=body).is_success, (method, path)


def test_keys_never_reach_the_log(keyed, api):
    key = api.headers["authorization"].removeprefix("Bearer ")
    api.get(f"/fits/{key}", params={"key": key})
    keyed.client(f"{key}-mistyped").get("/fits")
    fit(api)
    assert keyed.logged("request", status=401)
    assert "secret-key" not in keyed.log.read_text()


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"Host": "localhost:8000"}, True),
        ({"Host": "[::1]:8000"}, True),
        ({"Host": "postfit.example"}, False),
        ({"Host": "localhost.example"}, False),
        ({"Host": "127.0.0.1.example:8000"}, False),
        ({"Host": "example@localhost"}, False),
        ({"Host": "[localhost"}, False),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, True),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, False),
        ({"Origin": "https://site.example"}, False),
        ({"Origin": "null"}, False),
        ({"Sec-Fetch-Site": "same-origin"}, True),
        ({"Sec-Fetch-Site": "none"}, True),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, False),
    ],
    ids=str,
)
def test_without_keys_only_this_machines_own_pages_may_call(http, headers, allowed):
    for response in (
        http.get("/fits?limit=1", headers=headers),
        http.post("/fits", json=SMALL_FIT, headers=headers),
    ):
        if allowed:
            assert response.is_success
        else:
            assert_problem(response, 403)


def test_a_link_from_another_site_opens_a_page_but_a_form_posts_nothing(http):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert http.get("/docs", headers=headers).is_success
    assert_problem(http.post("/datasets", content="x\n1\n", headers=headers), 403)


def test_with_keys_any_host_name_will_do(api):
    assert api.get("/fits", headers={"Host": "postfit.example"}).is_success


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"host": "0.0.0.0"}, "POSTFIT_API_KEYS"),
        ({"api_keys": "secret-key-without-a-name"}, "name:key"),
        ({"api_keys": "a:secret-key,b:secret-key"}, "twice"),
        ({"heartbeat_file": "/dev/null/heartbeat"}, "POSTFIT_HEARTBEAT_FILE"),
        ({"limits__body_bites": 1}, "POSTFIT_LIMITS__BODY_BITES"),
    ],
    ids=str,
)
def test_an_unsafe_or_mistyped_setting_stops_the_start(tmp_path, settings, words):
    done = postfit("serve", data_dir=tmp_path, port=0, **settings)
    assert_refused(done, words)
    assert "secret-key" not in done.stderr

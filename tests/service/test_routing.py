"""A request that is nearly one of the calls is told what is wrong with it."""

import pytest

from harness.calls import SMALL_FIT, WAIT, assert_problem


@pytest.mark.parametrize(
    ("method", "path", "words"),
    [
        ("GET", "/fits?statu=failed", "Did you mean `status`?"),
        ("GET", "/fits?status=failed&status=cancelled", "more than once"),
        ("GET", "/datasets?page=2", "limit, cursor"),
        ("GET", "/fits/abc/draws?fromat=csv", "Did you mean `format`?"),
        ("GET", "/fits/abc/report?wait=30", "It takes none"),
        ("DELETE", "/fits/abc?force=true", "`force`"),
        ("POST", "/fits/abc/checks?wait=30", "`wait`"),
    ],
)
def test_a_query_parameter_is_never_ignored(http, method, path, words):
    assert_problem(http.request(method, path), 422, words)


def test_a_probe_may_carry_any_query(http):
    assert http.get("/health?nocache=1").is_success


def test_allow_names_every_method_of_the_path(http):
    for path, operations in http.get("/openapi.json").json()["paths"].items():
        response = http.put(path.replace("{", "").replace("}", ""))
        assert_problem(response, 405)
        assert set(response.headers["allow"].lower().split(", ")) == operations.keys()
    assert http.put("/fits").headers["allow"] == "GET, POST"
    assert "GET" in http.put("/openapi.json").headers["allow"]


def test_a_trailing_slash_redirects_with_no_scheme_or_host(http):
    response = http.get("/fits/?limit=1")
    assert (response.status_code, response.headers["location"]) == (307, "/fits?limit=1")
    assert http.post("/fits/", json=SMALL_FIT, headers=WAIT, follow_redirects=True).status_code == 201
    assert http.get("/docs/", follow_redirects=True).is_success
    for path in ("/fitz/", "//example.test/"):
        assert_problem(http.get(f"{str(http.base_url).rstrip('/')}{path}"), 404)

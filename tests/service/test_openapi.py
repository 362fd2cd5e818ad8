"""The service keeps to its own OpenAPI document."""

import re
import subprocess

from harness.calls import SMALL_FIT, start, succeeded
from harness.deployments import BIN


def example(document, name):
    return document["components"]["schemas"][name]["examples"][0]


def test_the_documents_examples_run(http):
    document = http.get("/openapi.json").json()
    fit = succeeded(http, "/fits", example(document, "FitRequest"))
    assert fit["result"]["converged"]
    for kind in ("Prediction", "Contrast", "Check", "CrossValidation"):
        path = kind.lower().replace("validation", "-validation") + "s"
        succeeded(http, f"/fits/{fit['id']}/{path}", example(document, f"{kind}Request"))


def test_every_field_is_described(http):
    schemas = http.get("/openapi.json").json()["components"]["schemas"]
    undescribed = [
        f"{name}.{field}"
        for name, schema in schemas.items()
        for field, details in schema.get("properties", {}).items()
        if "description" not in details and "const" not in details
    ]
    assert undescribed == []


def test_the_error_examples_are_what_the_service_answers(keyed, api):
    paths = api.get("/openapi.json").json()["paths"]
    documented = paths["/fits/{fit_id}/checks"]["post"]["responses"]
    answers = [
        keyed.http.get("/fits"),
        api.get("/fits/abc"),
        api.post(f"{start(api)}/checks"),
        api.post("/fits", json=SMALL_FIT | {"data": {f"x{number}": [0] for number in range(20_001)}}),
        api.post("/fits", content="{}"),
        api.post("/fits", json=SMALL_FIT | {"familly": "poisson"}),
    ]
    assert [answer.status_code for answer in answers] == [401, 404, 409, 413, 415, 422]
    for answer in answers:
        response = documented[str(answer.status_code)]
        shown, given = response["content"]["application/problem+json"]["example"], answer.json()
        for problem in (shown, given):
            problem["detail"] = re.sub("[0-9a-f]{32}", "ID", problem["detail"])
        assert given == shown
        assert all(name in answer.headers for name in response["headers"])


def test_the_headers_that_callers_need_are_declared(http):
    paths = http.get("/openapi.json").json()["paths"]
    made, drawn = paths["/fits"]["post"]["responses"], paths["/fits/{fit_id}/draws"]["get"]["responses"]
    assert made["202"]["headers"].keys() == {"Location", "Retry-After", "X-Request-ID"}
    assert made["429"]["headers"].keys() == {"Retry-After", "X-Request-ID"}
    assert "Location" in paths["/datasets"]["post"]["responses"]["201"]["headers"]
    assert "Content-Disposition" in drawn["200"]["headers"]


def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_schema(keyed, api, tmp_path):
    body = example(api.get("/openapi.json").json(), "FitRequest")
    first, second = (succeeded(api, "/fits", body) for _ in range(2))
    comparison = succeeded(api, "/comparisons", {"fits": [first["id"], second["id"]]})
    # Real ids, or nearly every generated request would end at a 404. Hence no DELETE either.
    (tmp_path / "schemathesis.toml").write_text(f"""
        [parameters]
        fit_id = "{first["id"]}"
        analysis_id = "{comparison["id"]}"
        dataset_id = "{first["request"]["dataset_id"]}"
    """)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    phases = "examples,fuzzing,coverage" if keyed.db.is_sqlite else "examples,fuzzing"
    command = [
        *(BIN / "schemathesis", "run", f"{keyed.url}/openapi.json", "--checks", checks),
        *("--header", f"Authorization: {api.headers['authorization']}", "--header", "Prefer: wait=1"),
        *("--phases", phases, "--max-examples", "15", "--seed", "1", "--request-timeout", "30"),
        *("--generation-database", "none", "--suppress-health-check", "all", "--exclude-method", "DELETE"),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert keyed.logged("job raised an unexpected error") == []

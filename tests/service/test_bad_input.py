"""JSON as callers really send it gets the right reading, or a problem that names the fault."""

import gzip
import json

import pytest

from harness.calls import SMALL_FIT, WAIT, assert_problem, fit
from postfit_api.json_body.documents import read_request
from postfit_core.limits import ServiceLimits

JSON = {"Content-Type": "application/json"}


def with_data(text):
    return f'{{"formula": "y ~ x", "data": {text}}}'


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (with_data('{"x": [1, 2], "y": [1]}'), ["`y` has 1", "`x` has 2"]),
        (with_data('{"x": [], "y": []}'), ["no rows"]),
        (with_data("[]"), ["no rows"]),
        (with_data('{"x": [1, NaN], "y": [1, 2]}'), ["`x`", "row 2", "NaN", "null"]),
        (with_data('[{"x": 1, "y": -Infinity}]'), ["`y`", "row 1", "-Infinity"]),
        (with_data('{"x": [1, 1e999], "y": [1, 2]}'), ["`x`", "row 2", "finite"]),
        (with_data('{"x": [[1], [2]], "y": [1, 2]}'), ["`x`", "row 1", "list"]),
        (with_data('[{"x": 1, "y": 1}, {"x": {"a": 1}}]'), ["`x`", "row 2", "object"]),
        (with_data('{"x": [1], "y": [1], "x": [2]}'), ["`x`", "more than once"]),
        (with_data('[{"x": 1}, {"x": 1, "x": 2}]'), ["Row 2", "`x`", "more than once"]),
        (with_data('{"x": 1, "y": 1}'), ["`x`", "not a list"]),
        (with_data('{"x": {"0": 1}, "y": {"1": 1}}'), ["`y`", "other rows"]),
        (with_data('{"x": {"0": 1, "0": 2}}'), ["`x`", "`0`", "more than once"]),
        (with_data('{"x": {"values": ["a", "c"], "levels": ["a", "b"]}}'), ["`x`", "row 2", "'c'"]),
        (with_data('{"x": {"values": ["a"], "levels": ["a", "a"]}}'), ["`x`", "each level once"]),
        (with_data('{"x": {"values": ["a"]}}'), ["`x`", "levels"]),
        (with_data('{"columns": ["x", "y"], "data": [[1, 2], [3]]}'), ["Row 2", "2 values"]),
        ('{"formula": "y ~ x", // the model\n "data": {}}', ["comment", "line 1"]),
        ('```json\n{"formula": "y ~ x"}\n```', ["code fence"]),
        ('{"formula": "y ~ x"}\n# done', ["comment", "line 2"]),
        (with_data("[[1, 2], [3, 4]]"), ["Row 1", "not an object"]),
        (with_data('"x,y\\n1,2"'), ["`data` must be"]),
        (with_data('{"x\\u0000": [1]}'), ["NUL"]),
        (with_data('{"\\ud800": [NaN]}'), ["not valid JSON"]),
        ('{"formula": "y ~ \\udc00"}', ["JSON"]),
        ('{"formula": "y ~ x", "formula": "y ~ 1"}', ["`formula`", "more than once"]),
        ('{"priors": {"residual": {"rate": 1, "rate": 2}}}', ["`rate`", "more than once"]),
        ('{"sampler": {"draws": NaN}}', ["sampler.draws", "NaN"]),
        ('{"sampler": {"draws": ' + "9" * 5000 + "}}", ["sampler.draws"]),
        ('{"formula": "y ~ x",\n "data": }', ["line 2", "column 10"]),
        ('{"name": ' + "[" * 40 + "]" * 40 + "}", ["32 levels"]),
        ('{"name": ' + "[" * 100_000, ["32 levels"]),
        (b'{"formula": "caf\xe9 ~ x"}', ["UTF-8"]),
        ("[1]", ["JSON object"]),
        ("null", ["JSON object"]),
        ("", ["needs a JSON body"]),
        ('{"formula": "y ~ x"}', ["`data`", "`dataset_id`"]),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_a_faulty_body_is_refused_with_its_place(http, body, words):
    assert_problem(http.post("/fits", content=body, headers=JSON), 422, *words)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"familly": "poisson"}, ["`familly`", "`family`"]),
        ({"family": "normal"}, ["`family`", "gaussian"]),
        ({"sampler": {"chain": 2}}, ["`sampler.chain`", "`chains`"]),
        ({"sampler": {"draws": 10**12}}, ["`sampler.draws`", "1000000"]),
        ({"priors": {"coefficients": {"type": "normal", "sd": -1}}}, ["sd"]),
        ({"formula": "y ~ x3"}, ["x3"]),
        ({"dataset_id": "0" * 32}, ["not both"]),
    ],
)
def test_a_faulty_field_is_named(http, change, words):
    assert_problem(http.post("/fits", json=SMALL_FIT | change), 422, *words)


def test_other_mistakes_are_problems_too(http):
    assert_problem(http.post("/fits", data={"formula": "y ~ x"}), 415, "Content-Type")
    assert_problem(http.post("/fits", content=gzip.compress(b"{}"), headers=JSON), 415, "gzipped")
    assert_problem(http.get("/fit"), 404, "/docs")
    assert_problem(http.put("/fits"), 405, "PUT")
    assert_problem(http.get("/fits/%00"), 404)


@pytest.mark.parametrize("as_rows", [False, True])
@pytest.mark.parametrize(
    ("values", "kind", "read"),
    [
        ([1, None, -3], "int64", None),
        ([1, 2.5, None], "double", None),
        ([True, None, False], "bool", None),
        (["a", None, "12:30"], "string", None),
        (["2024-01-01", "2024-01-02"], "string", None),
        ([None, None], "null", None),
        ([2**63 - 1, 1], "int64", None),
        ([1e20, 1], "double", None),
        (["cafe\u0301", "café"], "string", ["café", "café"]),
        ([1.5, "n/a", None, 2], "string", ["1.5", "n/a", None, "2"]),
        ([True, 2], "string", ["true", "2"]),
    ],
)
def test_a_column_is_read_alike_from_rows_and_from_columns(values, kind, read, as_rows):
    data = [{"x": value} for value in values] if as_rows else {"x": values}
    column = read_request(json.dumps({"data": data}).encode("utf-8-sig"), ServiceLimits())["data"]["x"]
    assert (str(column.type), column.to_pylist()) == (kind, read or values)


def test_a_key_that_a_row_leaves_out_is_missing():
    table = read_request(b'{"data": [{"a": 1}, {"b": "x", "a": 2}, {}]}', ServiceLimits())["data"]
    assert table.to_pydict() == {"a": [1, 2, None], "b": [None, "x", None]}


def test_a_mixed_column_matters_only_when_it_is_used(http):
    data = SMALL_FIT["data"] | {"x2": [*SMALL_FIT["data"]["x2"][:-1], "twenty"]}
    assert fit(http, data=data, formula="y ~ x1")["result"]["n_obs"] == 40
    answer = http.post("/fits", json=SMALL_FIT | {"data": data}, headers=WAIT).json()
    detail = answer.get("error", answer)["detail"]
    assert "x2" in detail and "twenty" in detail and "40" in detail

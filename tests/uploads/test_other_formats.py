"""Workbooks, Parquet and JSON, and the route itself."""

import io
import json
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from upload_tools import parquet, upload, values_of, workbook

from harness.calls import assert_problem
from postfit_core.problems import Invalid, TooLarge, UnsupportedMediaType

ROWS = [["y", "n", "site"], [1.234, 3, "Zürich"], [0.1 + 0.7, None, "a,b"]]
CSV = b"y,x,g\n1.5,1,a\n2.5,,b\n"


def read(content, limits=None, **options):
    return values_of(upload(content, limits, **options))


@pytest.mark.parametrize("options", [{}, {"decimal": "comma"}, {"header_row": 5}])
def test_a_sheet_keeps_its_numbers_and_its_row_numbers(options):
    content = workbook(corner=(2, 1), Notes=[["Read me"]], Data=[["Title"], [], *ROWS])
    assert read(content, **options) == {"y": [1.234, 0.1 + 0.7], "n": [3, None], "site": ["Zürich", "a,b"]}


def test_a_sheet_keeps_dates_truth_values_and_errors():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(
            [["d", "ok", "y"], [date(2024, 2, 1), True, 1], [date(2024, 3, 1), False, 2]]
        ):
            sheet.write_row(number, 0, row)
        sheet.write_formula("C3", "=1/0", None, "#DIV/0!")
    expected = {"d": [date(2024, 2, 1), date(2024, 3, 1)], "ok": [True, False], "y": ["1", "#DIV/0!"]}
    assert read(file.getvalue()) == expected


def test_of_two_tables_the_caller_chooses():
    content = workbook(First=ROWS, Second=[["a", "b"], [1, 2]])
    with pytest.raises(Invalid, match=r"sheet=NAME.*'First', 'Second'"):
        read(content)
    assert read(content, sheet="Second") == {"a": [1], "b": [2]}


def test_a_far_cell_cannot_exhaust_memory():
    with pytest.raises(TooLarge, match="stray cell"):
        read(workbook(then=lambda _, sheet: sheet.write("XFD1048576", "x"), Data=ROWS))


def test_parquet_comes_in_the_engines_types():
    table = pa.table(
        {
            "small": pa.array([1, None], pa.uint8()),
            "single": pa.array([0.5, float("nan")], pa.float32()),
            "money": [Decimal("0.30"), Decimal("1.10")],
            "level": pa.array(["b", "a"]).dictionary_encode(),
            "when": pa.array([0, 10**9], pa.timestamp("ns", "Europe/Paris")),
        }
    )
    assert read(parquet(table)) == {
        "small": [1, None],
        "single": [0.5, None],
        "money": [0.3, 1.1],
        "level": ["b", "a"],
        "when": [datetime(1970, 1, 1), datetime(1970, 1, 1, 0, 0, 1)],
    }


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_in_any_encoding(encoding):
    data = {"g": [f"level {i % 1500}" for i in range(3000)]}
    assert read(parquet(pa.table(data), use_dictionary=False, column_encoding=encoding)) == data


def test_damaged_parquet_is_read_or_refused_and_never_ends_the_process():
    whole, refusals = parquet(pa.table({"x": [1.5, None], "g": ["a", "b"]})), 0
    for at in range(4, len(whole) - 4):
        try:
            read(whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :])
        except (Invalid, TooLarge):
            refusals += 1
    assert refusals > 50


def test_a_pandas_index_is_no_predictor_and_categories_are_text():
    frame = pd.DataFrame({"y": [1.5, 2.5, 3.5], "g": pd.Categorical([4, 6, 4])}, index=[9, 2, 4])
    assert read(frame.to_parquet()) == {"y": [1.5, 2.5, 3.5], "g": ["4", "6", "4"]}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"y": [1.5, None], "g": ["a", "b"]}),
        json.dumps([{"y": 1.5, "g": "a"}, {"g": "b"}], indent=1),
        '{"y": 1.5, "g": "a"}\n{"y": null, "g": "b"}\n',
    ],
)
def test_json_as_columns_rows_or_lines(text):
    assert read(text.encode("utf-16")) == {"y": [1.5, None], "g": ["a", "b"]}


def zipped_csv():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("data.csv", CSV)
    return file.getvalue()


REFUSED = {
    "cut workbook": (workbook(Data=ROWS)[:-100], {}, Invalid, "damaged"),
    "zip archive": (zipped_csv(), {}, UnsupportedMediaType, "zip"),
    "large workbook": (workbook(Data=ROWS), {"body_bytes": 8000}, TooLarge, "Unpacked"),
    "damaged Parquet": (b"PAR1 and so on PAR1", {}, Invalid, "damaged"),
    "equal numbers": (parquet(pa.table({"x": [0] * 20_000})), {"body_bytes": 10**5}, TooLarge, "Unpacked"),
    "many cells": (parquet(pa.table({"x": [0] * 1000})), {"dataset_cells": 999}, TooLarge, "1,000 rows"),
    "repeated text": (
        parquet(pa.table({"x": ["a" * 1000] * 1000})),
        {"body_bytes": 10**5},
        TooLarge,
        "Unpacked",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals(case):
    content, limits, error, words = REFUSED[case]
    with pytest.raises(error, match=words):
        read(content, limits)


def test_a_raw_upload_is_stored_and_described(http):
    answer = http.post("/datasets", content=CSV, params={"name": "trial"})
    assert answer.status_code == 201
    described = [(column["name"], column["type"], column["missing"]) for column in answer.json()["columns"]]
    assert described == [("y", "number", 0), ("x", "integer", 1), ("g", "text", 0)]
    assert http.get(answer.headers["Location"]).json() == answer.json()


def test_a_form_carries_the_file_its_name_and_options(http):
    answer = http.post(
        "/datasets?missing=b", files={"file": ("trial.csv", CSV)}, data={"text": ["x", "y"]}
    ).json()
    assert answer["name"] == "trial.csv"
    assert [(column["type"], column["missing"]) for column in answer["columns"]] == [
        ("text", 0),
        ("text", 1),
        ("text", 1),
    ]


@pytest.mark.parametrize(
    ("request_", "word"),
    [
        ({"content": CSV, "params": {"delimeter": "tab"}}, "delimeter"),
        ({"content": CSV, "params": {"encoding": "hex"}}, "encoding"),
        ({"files": {"file": CSV}, "data": {"decimal": "dot"}}, "decimal"),
        ({"files": {"name": (None, "trial")}}, "no file"),
        ({"content": b"junk", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}, ""),
    ],
)
def test_a_bad_upload_is_a_problem(http, request_, word):
    answer = http.post("/datasets", **request_)
    assert answer.is_client_error
    assert answer.headers["Content-Type"] == "application/problem+json"
    assert word in answer.json()["detail"]


def test_a_key_makes_an_upload_safe_to_repeat(http):
    def send(content, key, **options):
        return http.post("/datasets", content=content, params=options, headers={"Idempotency-Key": key})

    key = uuid.uuid4().hex
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda _: send(CSV, key), range(4)))
    assert len({(answer.status_code, answer.headers["Location"], answer.text) for answer in answers}) == 1
    assert_problem(send(CSV + b"3,3,c\n", key), 422, "Idempotency-Key", answers[0].json()["id"])
    assert_problem(send(CSV, key, text="x"), 422, "Idempotency-Key")
    http.delete(answers[0].headers["Location"])
    assert send(CSV, key).json()["id"] != answers[0].json()["id"]

    key = uuid.uuid4().hex
    assert (
        send(b'{"x": [1, null], "y": ["a", "b"]}', key).json()
        == send(b'{"y":["a","b"],"x":[1,null]}', key).json()
    )
    assert_problem(send(b'{"y": [1, null], "x": ["a", "b"]}', key), 422, "Idempotency-Key")

"""Workbooks, Parquet and JSON, and the route itself."""

import io
import json
import zipfile
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from postfit_api.uploads.options import ReadOptions
from postfit_api.uploads.reading import read_table
from postfit_api.uploads.upload import Upload
from postfit_core.limits import ServiceLimits
from postfit_core.problems import Invalid, TooLarge, UnsupportedMediaType

ROWS = [["y", "n", "site"], [1.234, 3, "Zürich"], [0.1 + 0.7, None, "a,b"]]
CSV = b"y,x,g\n1.5,1,a\n2.5,,b\n"


def read(content, limits=None, **options):
    return read_table(content, Upload(ReadOptions(**options), ServiceLimits(**limits or {}))).to_pydict()


def workbook(corner=(0, 0), stray=None, **sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(corner[0] + number, corner[1], row)
            if stray:
                sheet.write(stray, "x")
    return file.getvalue()


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, compression="zstd", store_schema=False, **options)
    return file.getvalue()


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
        read(workbook(stray="XFD1048576", Data=ROWS))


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
    "nested Parquet": (parquet(pa.table({"x": [[1]]})), {}, Invalid, "'x' holds lists"),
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
    assert answer.json()["columns"] == [
        {"name": "y", "type": "number", "missing": 0},
        {"name": "x", "type": "integer", "missing": 1},
        {"name": "g", "type": "text", "missing": 0},
    ]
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

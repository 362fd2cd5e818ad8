"""Types that a file declares hold, and a column is judged only when a model uses it."""

import io
import json
import uuid
from datetime import time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from upload_tools import codes_of, csv_of, learn, levels, parquet, upload, values_of, workbook

from postfit_engine.design.build import apply_recipe
from postfit_engine.errors import ModelError
from postfit_engine.limits import Limits


def test_durations_are_days_in_every_format():
    durations = [timedelta(hours=6), timedelta(hours=30), timedelta(days=2)]
    frame = pd.DataFrame({"y": [1, 5, 2], "g": durations})

    def as_durations(book, sheet):
        for row, duration in enumerate(durations, 1):
            sheet.write_number(row, 1, duration / timedelta(1), book.add_format({"num_format": "[h]:mm"}))

    sheet = workbook(then=as_durations, Data=[["y", "g"], [1], [5], [2]])
    for content in (sheet, frame.to_csv(index=False), frame.to_parquet()):
        assert (values_of(upload(content))["g"], codes_of(upload(content))) == (
            [0.25, 1.25, 2],
            ["durations"],
        )


def test_times_are_a_few_levels_or_else_need_a_reading():
    assert levels(upload(csv_of(["08:00", "12:00"]))) == ["08:00", "12:00"]
    times = [time(hour, 30) for hour in range(24)]
    for table in (upload(csv_of(times)), upload(parquet(pa.table({"y": range(24), "g": times})))):
        with pytest.raises(ModelError, match=r"days\(g\)"):
            learn("y ~ g", table)
        assert learn("y ~ I(24 * days(g))", table)[1].x[:, 1] == pytest.approx(np.arange(24) + 0.5)


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h", "min"])
def test_periods_are_named_as_pandas_prints_them(frequency):
    periods = pd.Series([*pd.period_range("1969-12-31", periods=3, freq=frequency), None])
    content = pd.DataFrame({"g": periods}).to_parquet()
    assert values_of(upload(content))["g"] == [*map(str, periods[:3]), None]


def test_accents_are_composed_in_every_format_and_old_levels_still_match():
    data = {"y": [1, 2, 3], "g": ["café", "cafe\u0301", "tea"]}
    for content in (
        json.dumps(data),
        parquet(pa.table(data)),
        pd.DataFrame(data, dtype="category").to_parquet(),
    ):
        assert list(dict.fromkeys(upload(content)["g"].to_pylist())) == ["café", "tea"]
    recipe = learn("y ~ 0 + g", pa.table(data).slice(1))[0]
    assert apply_recipe(recipe, pa.table({"g": ["café"]}), Limits()).x.tolist() == [[1, 0]]


ORDER, ARMS = ["none", "control", "case"], ["case", "case", "control", None]


def polars_parquet(dtype, values=ARMS):
    pl.DataFrame({"y": range(4), "g": pl.Series(values, dtype=dtype)}).write_parquet(
        file := io.BytesIO(), row_group_size=2
    )
    return file.getvalue()


@pytest.mark.parametrize("ordered", [False, True])
def test_declared_order_is_kept(ordered):
    frame = pd.DataFrame({"y": range(4), "g": pd.Categorical(ARMS, ORDER, ordered=ordered)})
    declared = {"y": list(range(4)), "g": {"values": ARMS, "levels": ORDER, "ordered": ordered}}
    contents = [frame.to_parquet(row_group_size=1), frame.to_json(orient="table"), json.dumps(declared)]
    for content in contents + [polars_parquet(pl.Enum(ORDER))] * ordered:
        table = upload(content)
        assert (table.column_names, table["g"].type.ordered) == (["y", "g"], ordered)
        assert levels(table) == levels(table, "factor(g)") == ["control", "case"]
        assert learn("g ~ 1", table)[1].success_level == "case"


def test_a_polars_categorical_declares_no_order():
    assert levels(upload(polars_parquet(pl.Categorical, ARMS[::-1]))) == ["case", "control"]


@pytest.mark.parametrize("declared", [[0.5, 0.1, 2], list(range(30, 0, -1))])
def test_categories_of_numbers_are_factors(declared):
    as_json = upload(json.dumps({"y": declared, "g": {"values": sorted(declared), "levels": declared}}))
    assert levels(as_json) == list(map(str, declared))
    table = upload(pd.DataFrame({"y": declared, "g": pd.Categorical(declared, declared)}).to_parquet())
    assert (levels(table), codes_of(table)) == (list(map(str, sorted(declared))), ["category_order"])
    assert apply_recipe(learn("y ~ 0 + g", as_json)[0], pa.table({"g": declared[:1]}), Limits()).x[0, 0] == 1


def test_a_level_is_the_same_in_single_and_double_precision():
    single = upload(parquet(pa.table({"y": [1, 2], "g": pa.array([0.1, 0.7], pa.float32())})))
    double = pa.table({"y": [1, 2], "g": [0.1, 0.7]})
    widened = single.cast(double.schema)
    assert levels(single, "factor(g)") == ["0.1", "0.7"]
    for fitted, new in [(single, double), (double, single), (widened, single), (widened, double)]:
        assert apply_recipe(learn("y ~ 0 + factor(g)", fitted)[0], new, Limits()).x.tolist() == [
            [1, 0],
            [0, 1],
        ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("y,g\n1,DeAndre\n2,Deandre\n", "letter_case"),
        ("y,g,g\n1,2,3\n2,3,4\n", "repeated_names"),
        (json.dumps({"y": [1, 2], "g": [[1], {}]}), "row 1 holds a list"),
        (parquet(pa.table({"g": [[1], []], "y": [1, 2]})), "'g' holds lists"),
        (parquet(pa.table({"g": [{"y": 5}, None], "y": [1, 2]})), "'g' holds lists"),
        (parquet(pa.table({"g": [b"\xff", b"\xfe"], "y": [1, 2]})), "'g' holds values of type 'binary'"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_column_is_judged_when_a_model_uses_it(content, words):
    table = upload(content)
    assert learn("y ~ 1", table)[1].y.tolist() == [1, 2]
    assert codes_of(table) == ["unusable_column"]
    for formula in ("y ~ g", "y ~ .", "y ~ (1 | g)"):
        with pytest.raises(ModelError, match=words):
            learn(formula, table)
    with pytest.raises(ModelError, match=words):
        apply_recipe(learn("y ~ g", pa.table({"y": [1, 2], "g": ["a", "b"]}))[0], table, Limits())


def test_uuids_are_labels():
    ids = [uuid.UUID(int=1), uuid.UUID(int=2)]
    assert levels(
        upload(parquet(pa.table({"y": [1, 2], "g": pa.array([one.bytes for one in ids], pa.uuid())})))
    ) == list(map(str, ids))


def test_durations_in_a_pandas_table_schema_are_days():
    frame = pd.DataFrame({"t": pd.to_timedelta([36, -6, None, 0], "h")})
    assert values_of(upload(frame.to_json(orient="table"))) == {"t": [1.5, -0.25, None, 0]}

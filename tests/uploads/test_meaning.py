"""What a model makes of a file: labels stay apart, no row is lost or invented, and declared types hold."""

import io
import json
import struct
import uuid
import zipfile
from datetime import time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from upload_tools import learn, parquet, upload, values_of, workbook

from postfit_core.problems import Invalid
from postfit_engine.design.build import apply_recipe, relearn_design
from postfit_engine.design.table_notes import notices_of, with_empty_rows_restored
from postfit_engine.errors import ModelError
from postfit_engine.limits import Limits


def csv_of(cells, delimiter=","):
    return f"y{delimiter}g\n" + "".join(f"{row}{delimiter}{cell}\n" for row, cell in enumerate(cells))


def levels(table, variable="g"):
    return list(learn(f"y ~ 0 + {variable}", table)[0].factors[variable].levels)


def codes_of(table):
    return [notice.code for notice in notices_of(table)]


LOOKALIKES = [
    ["1.1", "1.10", "2"],
    ["100", "10E1", "1E2"],
    ["1E2", "1e2", "500"],
    [".5", "0.5", "7"],
    ["-07", "-7", "3"],
    ["+1", "1", "2"],
    ["01.5", "1.5", "2.5"],
    ["1 000", "1000", "2000"],
    ["0.10000000000000001", "0.100000000000000011", "3"],
    ["10000000000000000001", "10000000000000000002", "10000000000000000003"],
]


@pytest.mark.parametrize("labels", LOOKALIKES)
@pytest.mark.parametrize("form", ["csv", "quoted", "sheet", "json"])
def test_labels_that_look_like_one_number_stay_apart(labels, form):
    content = {
        "csv": lambda: csv_of(labels * 2),
        "quoted": lambda: csv_of([f'"{label}"' for label in labels * 2]),
        "sheet": lambda: workbook(Data=[["y", "g"], *enumerate(labels * 2)]),
        "json": lambda: json.dumps({"y": list(range(6)), "g": labels * 2}),
    }[form]()
    assert levels(upload(content, letter_case="keep"), "factor(g)") == labels


@pytest.mark.parametrize("filler", ["{:.3f}", "{!r}", "{:.0f}", "repeating"])
@pytest.mark.parametrize("at", [0, 30_000, 60_000])
def test_the_place_of_an_odd_cell_does_not_matter(filler, at):
    values = np.random.default_rng(0).uniform(2, 1e5, 60_000).tolist()
    cells = ["2.5", "3"] * 30_000 if filler == "repeating" else [filler.format(value) for value in values]

    def column_with(*odd):
        return upload(csv_of([*cells[:at], *odd, *cells[at:]]), skip_last=0)

    assert column_with("1.50")["g"].type == pa.float64()
    assert column_with("007")["g"].type == column_with("0x1A")["g"].type == pa.string()
    [group] = learn("y ~ (1 | g)", column_with("1.10", "1.1"))[1].groups
    assert group.grouping.levels[:2] == ("1.1", "1.10")


def test_typed_labels_are_numbers_as_a_slope_and_are_found_in_new_data_and_folds():
    table = upload(csv_of(["1.1", "1.10", "1.2", "1.20"]))
    assert learn("y ~ g", table)[1].x[:, 1].tolist() == [1.1, 1.1, 1.2, 1.2]
    assert learn("y ~ I(g == '1.10')", table)[1].x[:, 1].tolist() == [0, 1, 0, 0]
    as_text = pa.table({"y": [0, 1, 2, 3], "g": ["1.1", "1.10", "1.2", "1.20"]})
    for recipe in (learn("y ~ 0 + factor(g)", table)[0], learn("y ~ 0 + factor(g)", as_text)[0]):
        assert apply_recipe(recipe, upload("g\n1.20\n1.10\n"), Limits()).x.argmax(axis=1).tolist() == [3, 1]
        with pytest.raises(ModelError, match="Send them as text"):
            apply_recipe(recipe, pa.table({"g": [1.1]}), Limits())
    fold, _ = relearn_design(learn("y ~ (1 | g)", table)[0], table.take([0, 2]), Limits())
    assert apply_recipe(fold, table.take([1]), Limits()).groups[0].grouping.index.tolist() == [2]


def test_numbers_that_merge_nothing_are_named_and_found_by_value():
    recipe = learn("y ~ 0 + factor(g)", upload(csv_of(["0.50", "1.00"])))[0]
    assert recipe.columns == ("factor(g)[0.5]", "factor(g)[1]")
    assert apply_recipe(recipe, upload("g\n1\n1.0\n.5\n"), Limits()).x.argmax(axis=1).tolist() == [1, 1, 0]


IDS = [2**63 + 1, 2**63 + 2, 2**63 + 1]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"y": [1, 2, 3], "g": IDS}),
        json.dumps([{"y": y, "g": g} for y, g in enumerate(IDS)]),
        parquet(pa.table({"y": [1, 2, 3], "g": pa.array(IDS, pa.uint64())})),
        parquet(pa.table({"y": [1, 2, 3], "g": pa.array(map(Decimal, IDS), pa.decimal128(38, 0))})),
    ],
    ids=["columns", "rows", "uint64", "decimal"],
)
def test_long_ids_are_exact_as_levels_and_numbers_as_slopes(content):
    assert levels(upload(content), "factor(g)") == [str(2**63 + 1), str(2**63 + 2)]
    assert learn("y ~ g", upload(content))[1].x[0, 1] == 2.0**63


def test_commas_beside_decimal_points_are_no_decimals_unless_the_caller_says():
    content = 'y,g\n1.5,1\n2.25,"2,3"\n3.1,"1,4"\n'
    assert levels(upload(content), "factor(g)") == ["1", "1,4", "2,3"]
    assert "commas_as_text" in codes_of(upload(content))
    assert values_of(upload(content, decimal="comma")) == {"y": [1.5, 2.25, 3.1], "g": [1, 2.3, 1.4]}


@pytest.mark.parametrize("delimiter", "\t,|")
@pytest.mark.parametrize(
    "cells", [["950", "1.400", "2.100"], ["950", "1.412", "2.137"], ["2", "1.400", "3.125"]]
)
def test_points_that_may_separate_thousands_need_an_answer(cells, delimiter):
    content = csv_of(cells, delimiter)
    with pytest.raises(ModelError, match=r"'g' is ambiguous.*decimal=comma for thousands"):
        learn("y ~ g", upload(content))
    assert learn("y ~ 1", upload(content))[1].y.tolist() == [0, 1, 2]
    assert values_of(upload(content, decimal="comma"))["g"] == [int(cell.replace(".", "")) for cell in cells]


@pytest.mark.parametrize(
    "cells",
    [
        ["1.125", "2.250", "4.500"],
        ["1.125", "2", "3.375"],
        ["0", "1.250", "7.000"],
        ["950", "0.400", "2.100"],
    ],
)
def test_three_decimals_just_load(cells):
    assert values_of(upload(csv_of(cells, "\t")))["g"] == list(map(float, cells))


@pytest.mark.parametrize(
    "rows",
    [
        ["y,x,note", "1,1,dry", '2,2,"', '3,3,"', "4,4,wet"],
        ["note,y,x", "dry,1,1", '",2,2', '",3,3', "wet,4,4"],
        ["y,x,note", "1,1,dry", "2,2,wet", "3,3,wet", '4,4,"'],
        ["y,x,note", '1,1,"big', "2,2,dry", '3,3,5"', "4,4,wet"],
    ],
)
def test_a_stray_quote_swallows_no_rows(rows):
    content = "\n".join(rows) + "\n"
    with pytest.raises(Invalid, match=r"quote.*quotes=plain"):
        upload(content)
    assert values_of(upload(content, quotes="plain"))["y"] == [1, 2, 3, 4]


def test_an_address_over_two_lines_is_one_cell():
    assert values_of(upload('y,g\n1,"Flat 2\nLeeds, UK"\n2,b\n'))["g"] == ["Flat 2\nLeeds, UK", "b"]


@pytest.mark.parametrize("corner", [(0, 0), (3, 2)])
def test_a_cell_merged_down_belongs_to_each_row(corner):
    def merge(_, sheet):
        top, left = corner
        sheet.merge_range(top, left, top, left + 1, "Title")
        sheet.merge_range(top + 2, left + 1, top + 4, left + 1, "north")

    rows = [[], ["y", "g"], [1], [2], [3], [4, "south"], [5]]
    assert values_of(upload(workbook(corner, then=merge, Data=rows)))["g"] == [*["north"] * 3, "south", None]


def test_na_in_quotes_is_a_label_and_bare_it_is_missing():
    content = '"y","g","x"\n1,"NA",1\n2,"Europe",NA\n3,NA,"NA"\n'
    assert values_of(upload(content)) == {"y": [1, 2, 3], "g": ["NA", "Europe", None], "x": [1, None, None]}
    assert codes_of(upload(content)) == ["quoted_missing"]
    assert values_of(upload(content, missing=["NA"]))["g"] == [None, "Europe", None]
    assert values_of(upload(content.replace(",", "  ")))["g"] == ["NA", "Europe", None]
    assert values_of(upload('"y","g"\n"1","NA"\n"2","male"\n'))["g"] == [None, "male"]
    assert values_of(upload('"y","g"\n1,"EU"\n2,NA\n'))["g"] == ["EU", None]


@pytest.mark.parametrize(
    "content",
    [csv_of(["NA", "EU", "AS"]), workbook(Data=[["y", "g"], [0, "NA"], [1, "EU"], [2, "AS"]])],
    ids="cs",
)
def test_na_among_region_codes_needs_an_answer(content):
    with pytest.raises(ModelError, match="missing=NA"):
        learn("y ~ g", upload(content))
    assert levels(upload(content, missing=[""])) == ["AS", "EU", "NA"]
    assert levels(upload(content, missing=["NA"])) == ["AS", "EU"]


CASES = "a,1,2.5\nb,2,3.5\na,3,1.5\nb,5,4.2\n"


@pytest.mark.parametrize(
    ("summaries", "words"),
    [
        (",11,11.7\n", "sum"),
        (",,11.7\n,,\n", "sum"),
        ("All sites,11,11.7\n", "sum"),
        (",2.75,2.93\n", "average"),
        ("Average,3,3\n", "'Average'"),
        (",11,11.7\n,2.75,2.925\n", "skip_last=2"),
    ],
)
def test_a_summary_row_is_not_fitted(summaries, words):
    content, count = "g,x,y\n" + CASES + summaries, 1 + ("=2" in words)
    with pytest.raises(Invalid, match=words):
        upload(content)
    assert values_of(upload(content, skip_last=count))["x"] == [1, 2, 3, 5]
    assert upload(content, skip_last=0).num_rows == 4 + count


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1,1\n2,2\n3,3\n",
        "x,y\n0,1\n0,0\n1,0\n0,0\n1,1\n",
        "x,y\n-1,2\n1,4\n0,3\n0,3\n",
        "g,x,y\n" + CASES + "a,11,11.7\n",
        "g,y\nAverage,1\nGood,5\nAverage,2\n",
    ],
)
def test_a_last_row_that_adds_up_by_chance_is_data(content):
    assert upload(content).num_rows == content.count("\n") - 1


@pytest.mark.parametrize("formula", ["=SUM(B2:B3)", "=SUBTOTAL(109,B2:B3)", "=AVERAGE($B$2:$B$3)"])
def test_a_summary_formula_is_found_without_its_value(formula):
    content = workbook(
        Data=[["x", "y", "sum"], [1, 2, "=SUM(A2:B2)"], [3, 5, "=SUM(B$2:B3)"], [None, formula]]
    )
    with pytest.raises(Invalid, match=r"Row 4.*skip_last"):
        upload(content)
    assert values_of(upload(content, skip_last=1))["y"] == [2, 5]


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
    assert levels(upload(parquet(pa.table({"y": [1, 2], "g": pa.array(ids, pa.uuid())})))) == list(
        map(str, ids)
    )


@pytest.mark.parametrize(
    ("content", "sent"),
    [
        ("x,z\n,\n1,2\n,\n\n3,4\n,\n", [None, 1, None, 3, None]),
        ("x\n1\n\n3\n\n", [1, None, 3, None]),
        ('x\n1\n""\n', [1, None]),
        (workbook(Data=[["x", "z"], [1, 2], [], [3, 4]]), [1, None, 3]),
    ],
    ids=["separators", "one column", "pandas", "sheet"],
)
def test_the_rows_that_were_sent_can_be_restored(content, sent):
    assert with_empty_rows_restored(upload(content))["x"].to_pylist() == sent


@pytest.mark.parametrize(
    "options", [{}, {"delimiter": ","}, {"delimiter": "\t"}, {"fmt": "%g"}, {"comments": "#"}]
)
def test_numpys_header(options):
    header = "made by a script\n" + options.get("delimiter", " ").join("yx")
    np.savetxt(file := io.BytesIO(), [[1.5, 2], [3, 4], [1, 7]], header=header, **options)
    assert values_of(upload(file.getvalue())) == {"y": [1.5, 3, 1], "x": [2, 4, 7]}


def test_a_first_column_may_be_called_hash():
    assert upload("# of cases,y\n1,2\n3,5\n").column_names == ["# of cases", "y"]
    assert upload("#,y\n1,2\n3,5\n").column_names == ["#", "y"]


def test_words_between_spaces():
    assert values_of(upload("y g\nyes drug\nno placebo\n")) == {"y": ["yes", "no"], "g": ["drug", "placebo"]}


def test_a_workbook_whose_timestamps_disagree():
    content = bytearray(workbook(Data=[["y", "x"], [1, 2]]))
    for member in zipfile.ZipFile(io.BytesIO(content)).infolist():
        struct.pack_into("<H", content, member.header_offset + 10, 0x5000)
    assert values_of(upload(bytes(content))) == {"y": [1], "x": [2]}


def test_a_table_far_down_a_sheet():
    assert values_of(upload(workbook((30_000, 3), Data=[["y", "x"], [1, 2]]))) == {"y": [1], "x": [2]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('// trial\n{"y": [1, 2]}', "comment in line 1"),
        ('/* trial,\n spring */ [{"y": 1}]', "comment in line 1"),
        ('{\n  // trial\n  "y": [1, 2]}', "comment in line 2"),
        ('```json\n{"y": [1, 2]}\n```', "code fence"),
    ],
)
def test_json_in_a_wrapping_gets_advice_about_json(content, words):
    with pytest.raises(Invalid, match=words):
        upload(content)

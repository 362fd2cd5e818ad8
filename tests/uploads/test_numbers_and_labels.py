"""Cells that look like numbers: labels stay apart, and a decimal mark is never guessed."""

import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from upload_tools import codes_of, csv_of, learn, levels, parquet, upload, values_of, workbook

from postfit_engine.design.build import apply_recipe, relearn_design
from postfit_engine.errors import ModelError
from postfit_engine.limits import Limits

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


def test_such_labels_are_a_slope_only_with_a_warning_and_never_if_marked_as_text():
    labels = ["1.1", "1.10", "2.5"]
    assert [notice.code for notice in learn("y ~ g", upload(csv_of(labels)))[1].warnings] == [
        "labels_as_numbers"
    ]
    for content in (
        csv_of(f'"{label}"' for label in labels),
        workbook(Data=[["y", "g"], *enumerate(labels)]),
    ):
        with pytest.raises(ModelError, match=r"factor\(g\)"):
            learn("y ~ g", upload(content))


@pytest.mark.parametrize(
    "cells", [["NA"], [""], ["NA", "a"], [" ", "TRUE"], ["2024-01-31", ""], ["1,5", "2"]]
)
def test_a_long_column_of_few_spellings_is_read_as_a_short_one(cells):
    short, long = (values_of(upload(csv_of(cells * n, ";")))["g"] for n in (2, 50_000))
    assert long == short * 25_000


def test_two_spellings_of_one_level_are_pointed_out():
    [notice] = learn("y ~ factor(g)", upload(csv_of(["5", "5.0", "6"])))[1].warnings
    assert "'5' and '5.0'" in notice.detail
    assert not learn("y ~ factor(g)", upload(csv_of(["0.0", "-0.0", "6.25"])))[1].warnings
    assert not learn("y ~ factor(g)", upload(csv_of([10**19, 10**19 + 1])))[1].warnings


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


def test_a_sheets_numbers_keep_their_spelling_and_only_its_text_is_doubted():
    content = workbook(Data=[["y", "g", "h"], [950, 1.125, 1.125], [1.125, "other", 2.5]])
    assert values_of(upload(content, text=["h"])) == {
        "y": [950, 1.125],
        "g": ["1.125", "other"],
        "h": ["1.125", "2.5"],
    }
    recipe = learn("y ~ 0 + factor(g)", upload(csv_of(["1.125", "1.1250"])))[0]
    assert apply_recipe(recipe, upload(workbook(Data=[["g"], [1.125]])), Limits()).x.tolist() == [[1, 0]]
    with pytest.raises(ModelError, match="'g' is ambiguous"):
        learn("y ~ g", upload(workbook(Data=[["y", "g"], [1, 950], [2, "1.400"]])))


def test_no_two_spellings_become_one_level_whatever_stands_beside_them():
    spellings = [
        "1",
        "1.",
        "1.0",
        "1.00",
        "+1",
        "1e0",
        "01.0",
        ".5",
        "0.5",
        "0.50",
        "5e-1",
        "10",
        "10.0",
        "2.5",
    ]
    random = np.random.default_rng(0)
    for _ in range(300):
        cells = [*random.choice(spellings, 3), *[random.choice(["7", "7.5", "7.25"])] * 12]
        assert len(levels(upload(csv_of(cells), skip_last=0), "factor(g)")) == len(set(cells)), cells

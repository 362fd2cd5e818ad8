"""New data follows the stored recipe."""

import numpy as np
import pyarrow as pa
import pytest

from postfit_engine.design.build import apply_recipe, factor_codes, grouping_of, relearn_design
from postfit_engine.design.recipe import Effects, Recipe
from postfit_engine.errors import ModelError
from postfit_engine.limits import Limits

EVERYTHING = "scale(y) ~ poly(x, 3):b + ns(z, 3) + bs(x, 5) + factor(k, ref = 33)"
EVERYTHING += " + offset(center(z)) + (scale(z) | a/b)"


def apply(recipe, data):
    return apply_recipe(Recipe.model_validate_json(recipe.model_dump_json()), pa.table(data), Limits())


@pytest.mark.parametrize("rows", [[5], [40, 3, 3], []])
def test_a_few_rows_get_what_they_got_in_training(learn, table, rows):
    recipe, trained = learn(EVERYTHING)
    new = apply(recipe, table.take(pa.array(rows, pa.int64())))
    for name in ("x", "y", "offset"):
        np.testing.assert_allclose(getattr(new, name), getattr(trained, name)[rows], atol=1e-14)
    for ours, theirs in zip(new.groups, trained.groups, strict=True):
        np.testing.assert_array_equal(ours.grouping.index, theirs.grouping.index[rows])
        np.testing.assert_array_equal(ours.values, theirs.values[rows])


def test_a_natural_spline_goes_on_straight(learn, table):
    edge = table["z"].to_numpy().max()
    x = apply(learn("y ~ ns(z, 3)")[0], {"z": edge + np.array([-1e-4, 0, 5, 10])}).x
    slopes = np.diff(x, axis=0) / np.array([[1e-4], [5], [5]])
    np.testing.assert_allclose(slopes, slopes[[0, 0, 0]], atol=1e-7)


@pytest.mark.parametrize("spelled", [[10, 33], [10.0, 33.0], ["10", "33.0"]])
def test_a_level_is_found_however_its_number_is_spelled(learn, spelled):
    design = apply(learn("y ~ factor(k) + (1 | k)")[0], {"k": spelled})
    assert design.x.tolist() == [[1, 1, 0], [1, 0, 1]]
    assert design.groups[0].grouping.index.tolist() == [1, 2]


def test_a_padded_code_is_not_a_new_group_when_it_comes_as_a_number(learn):
    recipe = learn("y ~ (1 | a)", columns={"a": ["01", "02"] * 24})[0]
    assert apply(recipe, {"a": [2]}).groups[0].grouping.index.tolist() == [1]


@pytest.mark.parametrize("given", [[True, False], [1, 0], [1.0, 0.0]])
def test_a_truth_value_may_come_as_a_number(learn, given):
    recipe = learn("y ~ t/x", columns={"t": [True, False] * 24})[0]
    assert apply(recipe, {"t": given, "x": [5, 7]}).x.tolist() == [[1, 1, 0, 5], [1, 0, 7, 0]]


def test_a_stored_coding_outranks_the_formula(learn, table):
    table = table.append_column("t", pa.array([True, False] * 24))
    one_column = Effects(has_intercept=False, terms=((("t", "numbers"),),), columns=("t",))
    stored = learn("y ~ 0 + t", table)[0].model_copy(update={"fixed": one_column, "factors": {}})
    assert apply(stored, {"t": [True, False]}).x.tolist() == [[1], [0]]
    assert relearn_design(stored, table, Limits())[1].columns == ("t",)


def test_the_level_that_relevel_counted_need_not_be_in_new_data(learn):
    assert apply(learn("y ~ relevel(a, ref = 2)")[0], {"a": ["r", "p"]}).x.tolist() == [[1, 0, 1], [1, 1, 0]]


def test_a_proportion_is_one_in_new_data_and_in_any_fold(learn):
    recipe = learn("p ~ 1", {"p": [0.5, 1], "n": [4, 3]}, family="binomial", weights="n")[0]
    whole = pa.table({"p": [0, 1], "n": [4, 3]})
    for design in (apply(recipe, whole), relearn_design(recipe, whole, Limits())[1]):
        assert (design.y.tolist(), design.trials.tolist(), design.weights) == ([0, 3], [4, 3], None)


def test_new_groups_are_numbered_on(learn):
    recipe = learn("y ~ (1 | a/b)", variance_by="a")[0]
    design = apply(recipe, {"a": ["s", "q", "t", "s", "q"], "b": ["u", "v", "u", "u", "w"]})
    assert design.groups[0].grouping.index.tolist() == design.variance_by.index.tolist() == [3, 1, 4, 3, 1]
    assert design.groups[1].grouping.index.tolist() == [7, 3, 8, 7, 6]


def test_a_missing_predictor_drops_the_row_and_a_missing_response_does_not(learn):
    recipe = learn("b ~ x")[0]
    design = apply(recipe, {"b": ["v", "u", None, "u"], "x": [1, None, 3, 4]})
    assert design.rows.tolist() == [0, 2, 3]
    np.testing.assert_array_equal(design.y, [1, np.nan, 0])
    assert apply(recipe, {"x": [1]}).y is None
    assert apply(recipe, {"x": [None], "b": [None]}).x.shape == (0, 2)


@pytest.mark.parametrize(
    ("formula", "fields", "data", "words"),
    [
        ("y ~ x", {}, {"X": [1]}, "lacks.*'x'.*mean X"),
        ("y ~ 1", {"weights": "k"}, {"x": [1]}, "lacks.*'k'"),
        ("y ~ offset(z)", {}, {"x": [1]}, "lacks.*'z'"),
        ("cbind(k, 40 - k) ~ x", {}, {"x": [1]}, "'k'.*cbind"),
        ("y ~ x", {}, {"x": ["one"]}, "'x' holds text"),
        ("y ~ factor(k)", {}, {"k": [2, 5]}, r"factor\(k\) is '5' in row 2"),
        ("y ~ log(z)", {}, {"z": [None, 0]}, r"log\(z\) is -inf in row 2"),
    ],
)
def test_unusable_new_data(learn, formula, fields, data, words):
    with pytest.raises(ModelError, match=words):
        apply(learn(formula, **fields)[0], data)


def test_codes_and_groupings_for_folds(learn, table):
    codes = factor_codes(learn("b ~ x + a + (1 | k)")[0], table)
    assert {name: values[:3].tolist() for name, values in codes.items()} == {"b": [0, 0, 1], "a": [1, 0, 2]}
    assert grouping_of(table, "k").levels == ("2", "10", "33")
    with pytest.raises(ModelError, match="row 2"):
        grouping_of(pa.table({"fold": [1, None]}), "fold")

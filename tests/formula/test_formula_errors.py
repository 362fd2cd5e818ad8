"""Every fault gets a message that names it, and no text gets anything else."""

import random
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from postfit_engine.design.build import apply_recipe, learn_design
from postfit_engine.design.odd_cells import with_odd_cells_noted
from postfit_engine.design.outline import outline
from postfit_engine.design.recipe import Recipe
from postfit_engine.errors import ModelError
from postfit_engine.formula.expressions import evaluate_text, names_in
from postfit_engine.formula.parser import parse_expression
from postfit_engine.formula.tree import spell
from postfit_engine.limits import Limits
from postfit_engine.spec.model import ModelSpec

SUM_OF_40 = " + ".join(f"I(x + {i})" for i in range(40))
ONLY_U_IS_COMPLETE = {"z": [1, 2, None, None] * 12, "x": [None, *range(47)]}


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("x + z", "y ~ x"),
        ("y ~ x z", "'z' at character 7"),
        ("y ~ log(x", "closing bracket"),
        ("y ~ `x", "never closed"),
        ("y ~ xx", "'xx'.*Did you mean x"),
        ("y ~ lg(z)", "'lg'.*Did you mean log"),
        ("y ~ np.log(z)", "Did you mean log"),
        ("y ~ C(a, Treatment(reference='q'))", r"factor\(x, ref ="),
        ("y | cens(k) ~ x", "'cens'. Postfit does not fit censored"),
        ("y ~ lens(x)", "The functions are"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ x/100", r"I\(x/100\)"),
        ("y ~ x > 0", r"I\(x > 0\)"),
        ("y ~ 'x'", "backticks"),
        ("y ~ x + log(y)", "response y is also on the right"),
        ("y ~ 0", "nothing to estimate"),
        ("y ~ x + 1 | a", "own brackets"),
        ("y ~ x * (1 | a)", "on its own"),
        ("y ~ (1 | a) + (x | a)", "intercept varies by 'a' in two"),
        ("y ~ (x | 1)", "grouping column"),
        ("y ~ log(a)", "'a' holds text"),
        ("y ~ I(2)", "uses no column"),
        ("y ~ I(poly(x, 2) * 2)", "several columns"),
        ("y ~ poly(x, 2.5)", "degree"),
        ("y ~ bs(x, df = 2)", "at least 3"),
        ("y ~ ns(x, dof = 2)", "'dof'.*takes df"),
        ("cbind(k) ~ x", "two parts"),
        ("y ~ I(__import__('os').system('true'))", "unexpected"),
        pytest.param("y ~ " + "(" * 51 + "x" + ")" * 51, "limit is 50", id="deep"),
        pytest.param("y ~ I(" + "-" * 5000 + "x)", "nests", id="signs"),
        pytest.param("y ~ x" + " " * 100_000, "100,000", id="long"),
        pytest.param(f"y ~ ({SUM_OF_40})^40", "10,000 terms", id="power"),
        pytest.param("y ~ " + SUM_OF_40.replace(") + ", ") * "), "10,000 terms", id="product"),
        ("y ~ bs(x, 1000):bs(z, 1000)", "1,000,001 columns"),
    ],
)
def test_told_without_reading_a_value(table, formula, words):
    with pytest.raises(ModelError, match=words):
        outline(ModelSpec(formula=formula), table.schema, Limits())


def spoiled(value, filler=1.5):
    return [filler, None, value] + [filler + i for i in range(45)]


@pytest.mark.parametrize(
    ("formula", "settings", "words"),
    [
        ("y ~ x", {"weights": "kk"}, "`weights` names 'kk'.*mean k"),
        ("y ~ x", {"weights": "a"}, "`weights` needs a column of numbers"),
        ("cbind(k, k) ~ x", {"trials": "k"}, "leave out `trials`"),
        ("y ~ log(z)", {"columns": {"z": spoiled(0)}}, r"log\(z\) is -inf in row 3"),
        ("y ~ I(sqrt(z) > 1)", {"columns": {"z": spoiled(-1)}}, r"sqrt\(z\) is nan in row 3"),
        ("y ~ z", {"columns": {"z": spoiled(np.inf)}}, "z is inf in row 3"),
        ("y ~ z:a", {"columns": {"z": spoiled(1e200)}}, "row 3.*larger units"),
        ("y ~ z", {"columns": {"z": [1e-200, 0] * 24}}, "smaller units"),
        ("y ~ x", {"columns": {"z": spoiled(0)}, "known_sd": "z"}, "positive.*row 3"),
        ("y ~ x", {"columns": {"z": spoiled(2.5, 1)}, "trials": "z"}, "whole.*2.5 in row 3"),
        ("cbind(k, 20 - k) ~ x", {}, "failures.*-13 in row 33"),
        ("a ~ x", {}, "two levels, and it has 3"),
        ("y ~ a", {"columns": {"a": ["p"] * 48}}, "a has only one level"),
        ("y ~ (1 | k)", {"columns": {"k": [1] * 48}}, "'k' has only one level"),
        ("y ~ x + z + b", {"columns": ONLY_U_IS_COMPLETE}, r"24 row.*missing values in 'z' \(24\)\."),
        ("y ~ x + z + (1 | b)", {"columns": ONLY_U_IS_COMPLETE}, r"missing values in 'z' \(24\)\."),
        ("b ~ x + z", {"columns": ONLY_U_IS_COMPLETE}, r"missing values in 'z' \(24\)\."),
        ("y ~ x + a", {"columns": ONLY_U_IS_COMPLETE | {"a": ["p"] * 48}}, "Remove it from"),
        ("y ~ relevel(factor(k), ref = 2)", {}, 'ref = "10" for the first, or ref = "2"'),
        ("I(k / 40) ~ x", {"family": "binomial", "weights": "z"}, "proportion must be whole"),
        ("I(k / 40) ~ x", {"family": "binomial", "weights": "k"}, "0.25 in row 1.*10 trials"),
        ("y ~ factor(a, ref = 's')", {}, "'s' is not a level"),
        ("y ~ factor(a, levels = c('p', 'q'))", {}, "'r' in row 3"),
        ("y ~ I(a == 'P')", {}, "'P'.*never"),
        ("y ~ poly(k, 3)", {}, "4 distinct values"),
        ("y ~ x", {"columns": {"x": [None] * 48}}, "'x' has no values"),
        ("y ~ x + z", {"columns": {"x": [1, None] * 24, "z": [None, 1] * 24}}, "Every row is missing"),
        ("y ~ x", {"columns": {"x": ["1.5", "2", "n/a?"] * 16}}, r"'n/a\?' in row 3"),
        ("y ~ x", {"columns": {"x": [f"{i}%" for i in range(48)]}}, "'0%' in row 1"),
        ("y ~ x", {"columns": {"x": ["1.5", "2.5"] * 24}}, "numbers as text"),
        ("y ~ x", {"columns": {"x": [date(2024, 1, 1), date(2024, 1, 2)] * 24}}, r"days\(x\)"),
        ("y ~ x", {"columns": {"x": ["2024-01-01", "2024-01-02"] * 24}}, r"days\(x\)"),
        ("y ~ days(x)", {"columns": {"x": ["01/02/2024"] * 48}}, "ISO dates.*'01/02/2024' in row 1"),
        ("y ~ days(x)", {"columns": {"x": ["1 Feb 2024"] * 48}}, "date_format"),
        ("y ~ x", {"columns": {"x": ["01/02/2024", "02/02/2024"] * 24}}, "date_format"),
        ("y ~ factor(x)", {"limits": {"design_columns": 40}}, r"48 levels.*\(1 \| factor\(x\)\)"),
        ("y ~ x + z", {"limits": {"design_cells": 100}}, "48 rows × 3 columns"),
    ],
)
def test_told_from_the_data(learn, formula, settings, words):
    with pytest.raises(ModelError, match=words):
        learn(formula, **settings)


@pytest.mark.parametrize(
    "request_", [{"formula": "v ~ x"}, {"formula": "y ~ log(v)"}, {"formula": "y ~ x", "weights": "v"}]
)
def test_the_schema_alone_can_name_an_odd_cell(table, request_):
    cells = pa.array([None, "1,5", "n/a?", *map(str, range(45))])
    schema = with_odd_cells_noted(table.append_column("v", cells)).schema
    with pytest.raises(ModelError, match=r"'v' mixes numbers with text: 'n/a\?' in row 3"):
        outline(ModelSpec(**request_), schema, Limits())


def test_contrasts():
    values = {"a": np.array([[1.0, 2.0]]), "a:b": np.array([[3.0, -5.0]]), "`sigma`": np.array([[2.0, 2.0]])}
    text = r"(a + 2 * `a:b` > 0) / `\`sigma\``"
    assert names_in(text, Limits()) == set(values)
    assert evaluate_text(text, values, Limits()).tolist() == [[0.5, 0]]
    for text, words in [
        ("`a:c`", "Did you mean `a:b`"),
        ("a:a", "backticks"),
        ("log(`a:b`)", "nan"),
        ("1", "no param"),
    ]:
        with pytest.raises(ModelError, match=words):
            evaluate_text(text, values, Limits())


ATOMS = [*"xzabkxzabk.y012", "1e300", "2.5", "TRUE", "'p'", "`x`", "``", "é", "c(2, 10)", "c()"]
OPERATORS = [*"++++-::**/^|<&", "||", "==", "%in%", "%%"]
FUNCTIONS = [
    "I",
    "I",
    "log",
    "exp",
    "scale",
    "poly",
    "ns",
    "bs",
    "factor",
    "C",
    "offset",
    "cbind",
    "days",
    "",
    "",
]
KEYWORDS = ["", "", "", "df = ", "ref = ", "knots = ", "levels = ", "x = ", "base = ", "Boundary.knots = "]


def random_expression(rng, depth):
    match rng.randrange(6) if depth else 0:
        case 0 | 1:
            return rng.choice(ATOMS)
        case 2 | 3:
            left, right = random_expression(rng, depth - 1), random_expression(rng, depth - 1)
            return f"{left} {rng.choice(OPERATORS)} {rng.choice(['', '', '', '', '-', '!'])}{right}"
    options = (f", {rng.choice(KEYWORDS)}{rng.choice(ATOMS)}" for _ in range(rng.choice([0, 0, 0, 1, 2])))
    return f"{rng.choice(FUNCTIONS)}({random_expression(rng, depth - 1)}{''.join(options)})"


def random_formula(rng):
    text = f"{'y' if rng.random() < 0.8 else random_expression(rng, 2)} ~ {random_expression(rng, 3)}"
    if rng.random() < 0.15:
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice("()`'\"\\~,=\0\n[😀") + text[at + 1 :]
    return text


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # of what other tests left to the collector
def test_any_formula_gives_a_design_that_new_data_repeats_or_a_model_error(table):
    rng = random.Random(1)
    table = table.set_column(1, "x", pa.array([None, *table["x"].to_pylist()[1:]]))
    accepted = 0
    for _ in range(4000):
        formula = random_formula(rng)
        try:
            recipe, design = learn_design(ModelSpec(formula=formula), table, Limits())
        except ModelError:
            continue
        accepted += 1
        assert np.isfinite(design.x).all(), formula
        assert len(set(design.columns)) == design.x.shape[1], formula
        again = apply_recipe(
            Recipe.model_validate_json(recipe.model_dump_json()), table.take(design.rows), Limits()
        )
        assert np.array_equal(again.x, design.x) and np.array_equal(again.y, design.y), formula
    assert accepted > 400


def test_the_stored_spelling_parses_to_the_same_tree():
    rng = random.Random(2)
    for _ in range(1000):
        try:
            node = parse_expression(random_expression(rng, 4), Limits())
        except ModelError:
            continue
        assert parse_expression(spell(node), Limits()) == node

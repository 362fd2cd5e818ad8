"""Formulas mean what they do in R."""

from datetime import date, datetime

import formulaic
import numpy as np
import pyarrow as pa
import pytest

from postfit_engine.design.build import apply_recipe, complete_rows
from postfit_engine.limits import Limits


# The columns and their order are those of R 4.2's model.matrix.
@pytest.mark.parametrize(
    ("right_side", "columns"),
    [
        ("1", "Intercept"),
        (".", "Intercept x z a[q] a[r] b[v] k"),
        (". - a - 1", "x z b[u] b[v] k"),
        ("x:z + b + x + x", "Intercept b[v] x x:z"),
        ("x * z * k", "Intercept x z k x:z x:k z:k x:z:k"),
        ("(x + z + k)^2 - z:x", "Intercept x z k x:k z:k"),
        ("a * b", "Intercept a[q] a[r] b[v] a[q]:b[v] a[r]:b[v]"),
        ("0 + a + b", "a[p] a[q] a[r] b[v]"),
        ("-1 + x + 1", "Intercept x"),
        ("0 + a:b", "a[p]:b[u] a[q]:b[u] a[r]:b[u] a[p]:b[v] a[q]:b[v] a[r]:b[v]"),
        ("b/x", "Intercept b[v] b[u]:x b[v]:x"),
        ("b + x %in% b", "Intercept b[v] b[u]:x b[v]:x"),
        ("x + x:b", "Intercept x x:b[v]"),
        ("(x + z)/k", "Intercept x z x:z:k"),
        ("factor(k)", "Intercept factor(k)[10] factor(k)[33]"),
        ("poly(x,2):b", "Intercept poly(x,2)[1]:b[u] poly(x,2)[2]:b[u] poly(x,2)[1]:b[v] poly(x,2)[2]:b[v]"),
        ("poly(x, 1, raw=T)", "Intercept poly(x,1,raw=TRUE)"),
        ("C(k, 33)", "Intercept C(k,33)[2] C(k,33)[10]"),
        ("factor(a, ref='q')", 'Intercept factor(a,ref="q")[p] factor(a,ref="q")[r]'),
        ("factor(b, levels=c('v', 'u'))", 'Intercept factor(b,levels=c("v","u"))[u]'),
        ("I( x ** 2 ) + I(x^2)", "Intercept I(x^2)"),
    ],
)
def test_columns(learn, right_side, columns):
    assert [name.replace(" ", "") for name in learn(f"y ~ {right_side}")[1].columns] == columns.split()


# As in R 4.2, but that a plain column of 0 and 1 is called `t`, not `tTRUE`.
@pytest.mark.parametrize(
    ("right_side", "columns"),
    [
        ("t * x", "Intercept t x t:x"),
        ("t/x", "Intercept t t[FALSE]:x t[TRUE]:x"),
        ("0 + t + b", "t[FALSE] t[TRUE] b[v]"),
        ("0 + b + t", "b[u] b[v] t"),
        ("t/b", "Intercept t t[FALSE]:b[v] t[TRUE]:b[v]"),
        ("I(z > 5):x", "Intercept I(z>5)[FALSE]:x I(z>5)[TRUE]:x"),
        ("I(1 * t):x", "Intercept I(1*t):x"),
        ("x + (0 + t | k)", "t[FALSE] t[TRUE]"),
    ],
)
def test_truth_values_follow_the_marginality_rules(learn, table, right_side, columns):
    truth = table["z"].to_numpy() > 5
    design = learn(f"y ~ {right_side}", columns={"t": truth})[1]
    names = design.groups[0].columns if design.groups else design.columns
    assert [name.replace(" ", "") for name in names] == columns.split()
    if "I(" not in right_side:
        as_text = learn(f"y ~ {right_side}", columns={"t": np.where(truth, "yes", "no")})[1]
        np.testing.assert_array_equal(design.x, as_text.x)


@pytest.mark.parametrize(
    ("term", "others"),
    [
        ("relevel(a, ref = 2)", ["p", "r"]),
        ("relevel(factor(a, levels = c('r', 'q', 'p')), 3)", ["r", "q"]),
        ("relevel(factor(k), ref = 3)", ["2", "10"]),
        ("relevel(factor(k), ref = '2')", ["10", "33"]),
        ("relevel(factor(k), ref = 33)", ["2", "10"]),
    ],
)
def test_a_number_in_relevel_counts_the_levels(learn, term, others):
    assert [name[name.index("[") + 1 : -1] for name in learn(f"y ~ {term}")[1].columns[1:]] == others


def test_a_proportion_with_weights_gives_successes_and_trials(learn):
    data = {"p": [0.33, 0.25, 1, 2 / 7], "n": [3, 8, 5, 7]}
    design = learn("p ~ 1", data, family="binomial", weights="n")[1]
    assert (design.y.tolist(), design.trials.tolist(), design.weights) == ([1, 2, 5, 2], data["n"], None)
    design = learn("p ~ 1", data | {"p": [0, 1, 1, 0]}, family="binomial", weights="n")[1]
    assert (design.trials, design.weights.tolist()) == (None, data["n"])


def test_an_empty_cell_of_a_frequency_table_is_no_row(learn):
    data = {"y": [1, 0, None, 1, None], "g": list("acbba"), "n": [2, 0, 0, 5, 1]}
    recipe, design = learn("y ~ g", data, family="binomial", weights="n")
    assert (design.rows.tolist(), design.columns, design.n_dropped) == ([0, 3], ("Intercept", "g[b]"), 1)
    assert "'y' (1)" in design.warnings[0].detail
    assert complete_rows(recipe, pa.table(data)).tolist() == [0, 3]
    assert apply_recipe(recipe, pa.table({"g": ["b"], "n": [0], "y": [1]}), Limits()).y.tolist() == [1]


def by_sorted_columns(matrix):
    matrix = np.asarray(matrix, dtype=float)
    return matrix[:, np.argsort(np.sin(np.arange(len(matrix))) @ matrix)]


@pytest.mark.parametrize(
    "right_side",
    [
        "a * b * x",
        "0 + a + a:x",
        "a / b / x",
        "(x + a + C(k))**2",
        "poly(x, 4) * b",
        "bs(x, df=6) + bs(z, degree=1, df=3):a",
        "scale(x) * center(z) + log(z) + log10(z) + exp(x)",
    ],
)
def test_values_agree_with_formulaic(learn, table, right_side):
    expected = formulaic.model_matrix(right_side, table.to_pandas())
    found = learn(f"y ~ {right_side}")[1].x
    assert found.flags.c_contiguous
    np.testing.assert_allclose(by_sorted_columns(found), by_sorted_columns(expected), atol=1e-12)


def test_a_natural_spline_spans_the_truncated_power_basis(learn, table):
    z = table["z"].to_numpy()
    knots = np.quantile(z, np.linspace(0, 1, 5))
    cubes = [(np.maximum(z - knot, 0) ** 3) / (knots[-1] - knot) for knot in knots[:-1]]
    basis = np.column_stack([np.ones_like(z), z, *(cube - cubes[-1] for cube in cubes[:-1])])
    found = learn("y ~ ns(z, 4)")[1].x
    assert found.shape == basis.shape
    np.testing.assert_allclose(found @ np.linalg.lstsq(found, basis)[0], basis, atol=1e-10)


def test_ties_do_not_put_a_knot_on_the_boundary(learn):
    x = learn("y ~ bs(x, df = 6)", columns={"x": [0] * 30 + list(range(1, 19))})[1].x
    assert np.linalg.matrix_rank(x) == 7


@pytest.mark.parametrize("term", ["poly(z, 5)", "ns(z, 4)", "bs(z, 5)", "scale(z)"])
def test_transforms_are_free_of_units(learn, table, term):
    moved = learn(f"y ~ {term}", columns={"z": 1e60 * (table["z"].to_numpy() + 1e6)})[1].x
    np.testing.assert_allclose(moved, learn(f"y ~ {term}")[1].x, atol=1e-8)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-x^2", lambda x, z, a: -(x**2)),
        ("2^-x^2", lambda x, z, a: 2 ** -(x**2)),
        ("z / 2 * x - 1 - z", lambda x, z, a: z / 2 * x - 1 - z),
        ("x %% 2 + z %/% 2", lambda x, z, a: x % 2 + z // 2),
        ("(x > 0) + (z > 5)", lambda x, z, a: 1 * (x > 0) + (z > 5)),
        ("!x > 0 & a == 'p' | z > 8", lambda x, z, a: ~(x > 0) & (a == "p") | (z > 8)),
        ("a %in% c('p', 'r')", lambda x, z, a: a != "q"),
        (
            "log(z, base = 2) + sqrt(abs(x)) + log1p(z)",
            lambda x, z, a: np.log2(z) + abs(x) ** 0.5 + np.log(1 + z),
        ),
    ],
)
def test_arithmetic(learn, table, expression, expected):
    found = learn(f"y ~ I({expression})")[1].x[:, 1]
    np.testing.assert_allclose(found, expected(*(table[name].to_numpy() for name in "xza")))


def test_names_keep_backticks_only_where_they_would_collide(learn, table):
    names = ["my x", "Petal.Width", "größe", "sigma", "Intercept", "sd(x|g)", "log(z)", "a`b"]
    design = learn("y ~ . + log(z) - a - b - k - x - z", columns=dict.fromkeys(names, table["x"]))[1]
    assert design.columns[1:] == (
        *names[:3],
        "`sigma`",
        "`Intercept`",
        "`sd(x|g)`",
        "`log(z)`",
        "a`b",
        "log(z)",
    )


def test_levels_sort_by_code_point_and_truth_is_a_number(learn):
    design = learn("y ~ .", {"y": [1, 2, 3, 4], "g": ["b", "é", "Z", "a"], "ok": [True, False, True, True]})[
        1
    ]
    assert design.columns == ("Intercept", "g[a]", "g[b]", "g[é]", "ok")
    assert design.x[:, -1].tolist() == [1, 0, 1, 1]


def test_the_dot_leaves_out_columns_with_another_role(learn):
    design = learn("y ~ . + offset(log(z)) + (1 | a)", weights="k", variance_by="b")[1]
    assert design.columns == ("Intercept", "x")


def test_responses_and_offsets(learn, table):
    design = learn("b ~ offset(x) + offset(log(z))")[1]
    assert (design.success_level, design.y[:4].tolist()) == ("v", [0, 0, 1, 1])
    np.testing.assert_allclose(design.offset, table["x"].to_numpy() + np.log(table["z"]))
    design = learn("cbind(k, 40 - k) ~ x")[1]
    assert (design.y[0], set(design.trials)) == (10, {40})


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("(x | a)", [("a", "Intercept", "x")]),
        ("(x || a)", [("a", "Intercept"), ("a", "x")]),
        ("(0 + b | k)", [("k", "b[u]", "b[v]")]),
        ("(1 | a/b) + (1 | k)", [("a", "Intercept"), ("a:b", "Intercept"), ("k", "Intercept")]),
    ],
)
def test_group_terms(learn, term, expected):
    assert [(group.grouping.name, *group.columns) for group in learn(f"y ~ {term}")[1].groups] == expected


def test_each_row_is_in_its_own_group(learn, table):
    [group] = learn("y ~ (x | k:a)")[1].groups
    assert group.grouping.levels[:4] == ("2:p", "2:q", "2:r", "10:p")
    assert [group.grouping.levels[i] for i in group.grouping.index] == [
        f"{r['k']}:{r['a']}" for r in table.to_pylist()
    ]
    np.testing.assert_array_equal(group.values[:, 1], table["x"])


def test_long_ids_stay_distinct(learn):
    [group] = learn("y ~ (1 | id)", {"y": [1, 2], "id": [2**53, 2**53 + 1]})[1].groups
    assert len(group.grouping.levels) == 2


@pytest.mark.parametrize(
    "dates",
    [
        [date(1970, 1, 3), date(1970, 2, 1)],
        [datetime(1970, 1, 3), datetime(1970, 2, 1)],
        ["1970-01-03", "1970-02-01"],
    ],
)
def test_dates_read_alike_however_they_are_stored(learn, dates):
    design = learn("y ~ days(d) + factor(d) + I(days(d) > days('1970-01-10'))", {"y": [1, 2], "d": dates})[1]
    assert design.columns[2] == "factor(d)[1970-02-01]"
    assert design.x.tolist() == [[1, 2, 0, 0], [1, 31, 1, 1]]


def test_rows_missing_a_used_value_go_before_any_transform(learn):
    data = {"y": [1, 2, None, 4, 5], "x": [1, None, 100, 2, 3], "g": list("abzba"), "id": [None, 1, 2, 3, 4]}
    design = learn("y ~ center(x) + g + id - id", data)[1]
    assert (design.rows.tolist(), design.n_dropped) == ([0, 3, 4], 2)
    assert design.x.tolist() == [[1, -1, 0], [1, 0, 1], [1, 1, 0]]
    assert design.warnings[0].detail.endswith("2, 3.")


def test_a_long_chunked_table_with_gaps_fills_every_tile(learn):
    rng = np.random.default_rng(1)
    values, gaps = rng.normal(size=(20_000, 41)), rng.random(20_000) < 0.01
    whole = pa.table({f"c{j}": pa.array(values[:, j], mask=gaps if j == 7 else None) for j in range(41)})
    design = learn("c0 ~ . + c1:c2", pa.Table.from_batches(whole.to_batches(3001)))[1]
    kept = values[~gaps]
    np.testing.assert_array_equal(design.x[:, 1:], np.column_stack([kept[:, 1:], kept[:, 1] * kept[:, 2]]))


@pytest.mark.parametrize(
    ("other", "code"), [("P", "similar_levels"), ("p ", "similar_levels"), ("", "blank_level")]
)
def test_doubtful_levels_are_pointed_out(learn, other, code):
    assert [notice.code for notice in learn("y ~ a", columns={"a": ["p", other] * 24})[1].warnings] == [code]

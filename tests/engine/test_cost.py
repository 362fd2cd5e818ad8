"""Sizes are told before a design is built, and ordinary large jobs are estimated to be affordable."""

import numpy as np
import pyarrow as pa
import pytest

from postfit_engine import cost
from postfit_engine.admission import check_fit
from postfit_engine.design.build import learn_design
from postfit_engine.design.size import DesignSize, GroupSize, UnreadTable, measure
from postfit_engine.limits import Limits
from postfit_engine.parameters import count_parameters
from postfit_engine.spec.model import ModelSpec

ROWS = 600
RNG = np.random.default_rng(0)
TABLE = pa.table(
    {
        # The rows of the last shop have no response, so it gets no column.
        "y": pa.array(RNG.normal(size=ROWS), mask=np.arange(ROWS) % 30 == 29),
        "x": RNG.normal(size=ROWS),
        "shop": [f"shop {'abcdefghijklmnopqrstuvwxyzABCD'[row % 30]}" for row in range(ROWS)],
        "town": np.arange(ROWS) % 5,
        "week": RNG.integers(8, size=ROWS),
    }
)


def size_of(formula, table=TABLE, **request):
    spec, sketch = check_fit(ModelSpec(formula=formula, **request), table.schema, table.num_rows, Limits())
    pieces = [pa.Table.from_batches([batch]) for batch in table.to_batches(max(250, table.num_rows // 5))]
    return spec, measure(
        sketch.draft, sketch.n_terms, UnreadTable(table.schema, len(table), 0, lambda: pieces)
    )


@pytest.mark.parametrize(
    ("formula", "request_fields"),
    [
        ("y ~ shop", {}),
        ("y ~ 0 + shop * poly(x, 3)", {}),
        ("y ~ factor(week):factor(town) + factor(x > 0)", {}),
        ("y ~ x + (x | town/week) + (factor(town) || week)", {}),
        ("y ~ 1 + (1 | shop:town)", {"variance_by": "week"}),
    ],
)
def test_the_size_is_that_of_the_design(formula, request_fields):
    spec, size = size_of(formula, **request_fields)
    _, design = learn_design(spec, TABLE, Limits())
    assert (size.rows, size.columns, size.parameters) == (*design.x.shape, count_parameters(design))


def test_crossed_groupings_are_told_from_nested_ones():
    _, size = size_of("y ~ (1 | shop) + (1 | town) + (1 | week)")
    assert [group.crossed_levels for group in size.groups] == [0, 0, 8]


def test_levels_are_found_in_a_sample_of_a_long_table_whatever_its_order():
    rows = np.arange(3_000_000)
    table = pa.table({"y": rows * 0.5, "runs": rows // 30_000, "cycles": rows % 60})
    _, size = size_of("y ~ factor(runs) + (1 | cycles)", table)
    assert (size.rows, size.columns, size.group_effects) == (3_000_000, 100, 60)


def test_a_formula_without_factors_reads_nothing():
    _, sketch = check_fit(ModelSpec(formula="y ~ ns(x, 4)"), TABLE.schema, ROWS, Limits())
    assert measure(sketch.draft, sketch.n_terms, UnreadTable(TABLE.schema, ROWS, 0, pytest.fail)).columns == 5


def intercepts(levels, crossed=False):
    return GroupSize(levels, columns=1, correlated=True, crossed_levels=levels * crossed)


@pytest.mark.parametrize(
    ("rows", "columns", "groups", "request_fields"),
    [
        (1_000_000, 51, (), {}),
        (1_000_000, 21, (), {"family": "binomial"}),
        (73_421, 2, (intercepts(2972), intercepts(1128, crossed=True)), {}),
        (200_000, 3, (intercepts(10_000),), {}),
        (50_000, 3, (intercepts(1000),), {"family": "binomial"}),
        (200, 2001, (), {"priors": {"coefficients": {"type": "horseshoe"}}}),
    ],
)
def test_the_benchmarks_largest_fits_suit_one_core_and_two_gigabytes(rows, columns, groups, request_fields):
    size = DesignSize(8 * rows * (columns + len(groups)), rows, columns, groups=groups)
    expected = cost.of_fit(ModelSpec(formula="y ~ .", **request_fields), size, threads=1)
    assert expected.seconds < 600 and expected.memory_bytes < 1.7e9

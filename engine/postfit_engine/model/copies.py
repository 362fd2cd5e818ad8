"""For counts, a weight repeats its row. The table *written out* has each row as many times as its copies."""

import numpy as np

from postfit_engine.arrays import Floats, Ints
from postfit_engine.design.matrices import Design
from postfit_engine.families.base import Family


def copies_of(family: Family, design: Design) -> Floats:
    """Whole numbers. A weight that is not one is shared equally among the nearest number of copies."""
    if not family.discrete or design.weights is None:
        return np.ones(len(design.rows))
    return np.maximum(np.rint(design.weights), design.weights > 0)


def rows_at(copies: Floats, places: Floats | Ints) -> Ints:
    """The row that stands at each of these places in the table written out."""
    return np.searchsorted(np.cumsum(copies), places, side="right")


def sample_of_rows(copies: Floats, most: int) -> Ints:
    """The table written out or, past `most` rows, one row from each of that many equal stretches of it."""
    total = copies.sum()
    if total <= most:
        return rows_at(copies, np.arange(total))
    # Evenly spaced rows could fall in step with a design that repeats.
    return rows_at(copies, (np.arange(most) + np.random.default_rng(0).random(most)) * (total / most))


def average(values: Floats, copies: Floats) -> float:
    return float(copies @ values / copies.sum())


def standard_error_of_sum(values: Floats, copies: Floats) -> float:
    """`values` are those of one copy each."""
    n = copies.sum()
    return float(np.sqrt(n * (copies @ (values - average(values, copies)) ** 2) / np.float64(n - 1)))

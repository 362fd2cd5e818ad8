"""Writes terms into one row-major matrix, with no other array of its size."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.design.factors import Factors
from postfit_engine.design.recipe import Effects, Term
from postfit_engine.design.variables import LARGEST, SMALLEST, Column, Variables
from postfit_engine.formula.wording import clipped

# Writing a whole column of a row-major matrix touches a cache line for every number. So columns are
# gathered in a tile that fits the cache, which is then written across.
_TILE_ROWS, _TILE_COLUMNS = 8192, 32
_ALL = slice(None)


def term_width(term: Term, numeric: Mapping[str, Sequence[Column]], factors: Factors) -> int:
    return prod(
        len(numeric[variable])
        if coding == "numbers"
        else len(factors.known[variable].levels) - (coding == "contrasts")
        for variable, coding in term
    )


def fill(
    effects: Effects, numeric: Mapping[str, Sequence[Column]], factors: Factors, variables: Variables
) -> Floats:
    """`numeric` has the columns of each numeric variable."""
    x = np.zeros((variables.rows.count, len(effects.columns)))
    # Runs of neighbouring columns without a factor: where each starts, and what each column multiplies.
    runs: list[tuple[int, list[tuple[Column, ...]]]] = [(0, [()] if effects.has_intercept else [])]
    start = int(effects.has_intercept)
    with np.errstate(all="ignore"):
        for term in effects.terms:
            width = term_width(term, numeric, factors)
            if all(coding == "numbers" for _, coding in term):
                runs[-1][1].extend(product(*(numeric[variable] for variable, _ in reversed(term))))
            else:
                _scatter(x, start, term, numeric, factors, variables)
                runs.append((start + width, []))
            start += width
        for start, products in runs:
            for first in range(0, len(products), _TILE_COLUMNS):
                peaks = _write_tiles(x, start + first, products[first : first + _TILE_COLUMNS])
                for column in start + first + np.flatnonzero(~((peaks >= SMALLEST) & (peaks <= LARGEST))):
                    variables.check_size(x[:, column], clipped(effects.columns[column]))
    return x


def _write_tiles(x: Floats, start: int, products: Sequence[tuple[Column, ...]]) -> Floats:
    """Returns the largest absolute value of each column."""
    buffer = np.empty((len(products), min(len(x), _TILE_ROWS)))
    peaks = np.zeros(len(products))
    for first in range(0, len(x), _TILE_ROWS):
        block = slice(first, first + _TILE_ROWS)
        tile = buffer[:, : len(x) - first]
        for line, columns in zip(tile, products, strict=True):
            line[:] = columns[0][block] if columns else 1.0
            for column in columns[1:]:
                line *= column[block]
        x[block, start : start + len(products)] = tile.T
        peaks = np.maximum(peaks, np.abs(tile, out=tile).max(axis=1))
    return peaks


def _scatter(
    x: Floats,
    start: int,
    term: Term,
    numeric: Mapping[str, Sequence[Column]],
    factors: Factors,
    variables: Variables,
) -> None:
    """A row has one combination of levels, so its cost does not grow with the number of levels."""
    targets = np.full(len(x), start)
    present = np.ones(len(x), dtype=bool)
    choices: list[list[tuple[int, Column]]] = []
    stride = 1
    for variable, coding in term:
        if coding == "numbers":
            choices.append([(k * stride, column) for k, column in enumerate(numeric[variable])])
        else:
            codes = factors.codes(variable) - (coding == "contrasts")
            present &= codes >= 0
            targets += codes * stride
        stride *= term_width(((variable, coding),), numeric, factors)
    rows = np.flatnonzero(present)
    for choice in product(*choices):
        values = np.ones(len(x))
        for _, column in choice:
            values *= column[_ALL]
        if choice:
            variables.check_size(values, clipped(":".join(variable for variable, _ in term)))
        x[rows, targets[rows] + sum(shift for shift, _ in choice)] = values[rows]

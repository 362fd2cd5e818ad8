"""How far each working column typically moves, which sets the width of the `weak` prior on its coefficient.

A column's sd overstates that where it has a heavy tail, or moves together with other columns, and the prior
would then erase a real effect. On a scale such as the logit it understates it for a rare level, and a few
rows without an event would get an absurd one.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from postfit_engine.arrays import Bools, Floats
from postfit_engine.model.basis import BasisTerm, quartiles, row_blocks
from postfit_engine.model.copies import sample_of_rows
from postfit_engine.model.data import Data
from postfit_engine.model.reduction import reduce
from postfit_engine.run import spans


def typical_spreads(data: Data, categorical: Bools) -> Floats:
    """As shares of each column's sd. `categorical` marks those that count as levels: see `two_valued`."""
    x, basis = data.plain_rows.x, data.basis
    lower, _, upper = quartiles(x, data.copies)
    spreads = np.where(upper - lower > 1e-9, np.minimum(upper - lower, 1), 1)
    categorical = categorical.copy()
    for term in basis.terms:
        if categorical[term.parents].any():
            least, by_cell = _within_cells(data, term, categorical)
            spreads[term.columns] = np.maximum(spreads[term.columns], least)
            categorical[term.columns] |= by_cell
    spreads *= _unshared(data)
    if categorical.any():
        half_range = np.ptp(x, axis=0) / 2
        spreads = np.where(categorical & (half_range > 0), half_range, spreads)
    spreads[: basis.has_intercept] = 1
    return spreads


def two_valued(x: Floats) -> Bools:
    sample = x[sample_of_rows(np.ones(len(x)), 64)]
    found = _only_extremes(sample, sample.min(axis=0), sample.max(axis=0))
    if found.any():
        lowest, highest = x.min(axis=0), x.max(axis=0)
        found &= lowest < highest
        for block in row_blocks(x):
            found &= _only_extremes(x[block], lowest, highest)
    return found


def _only_extremes(x: Floats, lowest: Floats, highest: Floats) -> Bools:
    return np.asarray(((x == lowest) | (x == highest)).all(axis=0))


def _within_cells(data: Data, term: BasisTerm, categorical: Bools) -> tuple[Floats, Bools]:
    """For an interaction with factors, whose levels cut the rows into cells.

    Returns half of each column's typical size in the cell where that is largest, which for a rare cell is far
    above its sd; and whether the column is constant within every cell.
    """
    x, levels = data.plain_rows.x, term.parents[categorical[term.parents]]
    key = np.zeros(len(x))
    for column, multiplier in zip(levels, np.random.default_rng(0).random(len(levels)), strict=True):
        key += multiplier * x[:, column].round(6)
    cell = np.unique(key, return_inverse=True)[1]
    counts = np.bincount(cell, data.copies)
    averaging = sparse.csr_array((data.copies / counts[cell], (cell, np.arange(len(x)))))
    sizes, by_cell = [], []
    for part in spans(term.columns.stop, (1 << 22) // len(x), term.columns.start):
        values = np.ascontiguousarray(x[:, part])
        # A geometric mean, which a heavy tail does not move.
        sizes.append(np.exp((averaging @ np.log(np.abs(values) + 1e-9)).max(axis=0)) / 2)
        by_cell.append(np.abs(values - (averaging @ values)[cell]).max(axis=0) < 1e-6)
    return np.concatenate(sizes), np.concatenate(by_cell)


def _unshared(data: Data) -> Floats:
    """√(1 − R²) of each column on the others; 1 where it is aliased, or rows are too few to tell."""
    rows, first = data.plain_rows, int(data.basis.has_intercept)
    p = rows.x.shape[1]
    shares = np.ones(p)
    if data.is_wide or p - first < 2:
        return shares
    reduction = data.reduction
    if data.error_covariance is not None or (rows.observed.weight * rows.observed.size != data.copies).any():
        once_each = rows.observed._replace(size=np.ones(len(rows)), weight=data.copies)
        reduction = reduce(replace(rows, observed=once_each), reduction.tolerance, data.run)
    aliased = reduction.aliased
    kept = np.delete(np.arange(p), aliased)
    orthogonal, triangle = linalg.qr(reduction.r[:, kept], mode="economic", check_finite=False)
    inverse = linalg.solve_triangular(triangle, np.eye(len(triangle)), check_finite=False)
    # Below the intercept's row, a column of R is that column centred.
    left = 1 / (np.linalg.norm(inverse, axis=1) * np.linalg.norm(triangle[first:], axis=0))
    in_an_alias = (np.abs(inverse @ (orthogonal.T @ reduction.r[:, aliased])) > 1e-4).any(axis=1)
    shares[kept] = np.where(in_an_alias, 1, np.fmin(left, 1))
    return shares

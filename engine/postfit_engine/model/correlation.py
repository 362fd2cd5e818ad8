"""Gaussian errors with a known correlation, turned into two sets of independent-looking rows."""

import numpy as np
from scipy import linalg

from postfit_engine.arrays import Floats, Ints
from postfit_engine.errors import ModelError
from postfit_engine.families.kernels import Observed
from postfit_engine.model.rows import Effects, Rows


def cholesky_of(matrix: Floats, field: str) -> Floats:
    """The lower factor of a matrix that the caller gave as a covariance."""
    scale = np.sqrt(np.abs(np.diag(matrix)))
    unequal = np.argwhere(np.abs(matrix - matrix.T) > 1e-8 * np.outer(scale, scale))
    if len(unequal):
        i, j = unequal[0] + 1
        raise ModelError(f"{field} must be symmetric, but entries ({i}, {j}) and ({j}, {i}) differ.")
    try:
        return np.asarray(np.linalg.cholesky(matrix), np.float64)
    except np.linalg.LinAlgError:
        raise ModelError(f"{field} is not positive definite, so it cannot be a covariance matrix.") from None


def error_covariance(given: list[list[float]], kept: Ints, rows: Rows) -> Floats:
    """Cov(y) / σ² for the rows that were kept, with their weights."""
    sd = rows.observed.weight**-0.5
    covariance: Floats = np.array(given)[np.ix_(kept, kept)] * np.outer(sd, sd)
    return covariance


def whitened(rows: Rows, covariance: Floats) -> Rows:
    """Independent rows with the same joint likelihood."""
    lower = cholesky_of(covariance, "error_correlation")
    diagonal = np.diag(lower)
    unit = linalg.solve_triangular(lower / diagonal, np.eye(len(rows)), lower=True)
    return _mixed(rows, unit, diagonal**-2.0)


def given_the_others(rows: Rows, covariance: Floats) -> Rows:
    """Rows whose likelihoods are p(y_i | all other y), which is what leaving one out removes."""
    precision = linalg.inv(covariance)
    diagonal = np.diag(precision).copy()
    return _mixed(rows, precision / diagonal[:, None], diagonal)


def _mixed(rows: Rows, mixing: Floats, weight: Floats) -> Rows:
    observed = Observed(mixing @ rows.observed.y, rows.observed.size, weight)
    dense = np.zeros((len(rows), rows.z.size))
    np.put_along_axis(dense, rows.z.columns, rows.z.values, axis=1)
    z = Effects(np.tile(np.arange(rows.z.size), (len(rows), 1)), mixing @ dense, rows.z.size)
    return Rows(observed, mixing @ rows.offset, mixing @ rows.x, z, rows.variance_group)

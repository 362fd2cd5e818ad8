"""The maximum-likelihood fit, which some priors are built from and every result shows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from postfit_engine.arrays import Floats
from postfit_engine.model.basis import Basis
from postfit_engine.model.likelihood import Likelihood, extra_values
from postfit_engine.model.reduction import Reduction
from postfit_engine.model.scoring import Mode
from postfit_engine.results.fit import Classical, ClassicalCoefficient


@dataclass(frozen=True)
class MaximumLikelihood:
    beta: Floats
    t: Floats
    root: Floats  # upper triangular; root'root is the inverse of the estimate's covariance
    dispersion: float
    aic: float

    def covariance_root(self) -> Floats:
        inverse: Floats = linalg.solve_triangular(self.root, np.eye(len(self.beta)), check_finite=False)
        return inverse

    def report(self, names: tuple[str, ...], basis: Basis) -> Classical:
        estimates = basis.to_raw(self.beta[:, None])[:, 0].tolist()
        errors = np.linalg.norm(basis.to_raw(self.covariance_root()), axis=1).tolist()
        rows = zip(names, estimates, errors, strict=True)
        coefficients = [ClassicalCoefficient(name=name, estimate=value, se=se) for name, value, se in rows]
        return Classical(coefficients=coefficients, dispersion=self.dispersion)


def least_squares(likelihood: Likelihood, reduction: Reduction) -> MaximumLikelihood | None:
    n, p = likelihood.rows.x.shape
    has_sigma = bool(likelihood.extras)
    if len(reduction.aliased):
        return None
    beta, rss, _ = reduction.least_squares
    if has_sigma and (n == p or rss == 0):
        return None
    dispersion = rss / (n - p) if n > p else math.nan
    log_lik = float(likelihood.family.constant(likelihood.rows.observed).sum())
    log_lik -= n / 2 * (math.log(rss / n) + 1) if has_sigma else rss / 2
    t = np.log([rss / n] if has_sigma else []) / 2
    root = reduction.r[:p] / (math.sqrt(dispersion) if has_sigma else 1)
    return MaximumLikelihood(beta, t, root, dispersion, 2 * (p + len(t) - log_lik))


def from_mode(likelihood: Likelihood, mode: Mode, n: int) -> MaximumLikelihood | None:
    """`n` counts the rows written out."""
    family, rows, p = likelihood.family, likelihood.rows, len(mode.beta)
    if mode.runaway is not None or (n == p and likelihood.extras):
        return None
    a, b = extra_values(likelihood.extras, mode.t)
    mean = family.link.to_mean(rows.offset + rows.x @ mode.beta)
    y, size, weight = rows.observed
    unweighted = rows.observed._replace(weight=np.ones(len(y)))
    variance = family.variance(mean, unweighted, 1.0 if family.information_power else a, b)
    squares = np.divide(weight * (y - size * mean) ** 2, variance, out=np.zeros(len(y)), where=variance > 0)
    dispersion = float(squares.sum() / (n - p)) if n > p else math.nan
    information = mode.information
    if family.pearson_errors:
        information = information / (a**family.information_power * dispersion)
    if not np.isfinite(information).all():
        return None
    log_lik = mode.log_lik + float(family.constant(rows.observed).sum())
    aic = 2 * (p + len(mode.t) - log_lik)
    return MaximumLikelihood(mode.beta, mode.t, linalg.cholesky(information), dispersion, aic)

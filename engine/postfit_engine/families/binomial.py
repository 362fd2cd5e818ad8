"""Successes out of a known number of trials."""

import math

import numpy as np
from scipy import special

from postfit_engine.arrays import Bools, Floats
from postfit_engine.families.base import Family, Link, Value, not_a_count
from postfit_engine.families.kernels import Observed, Point
from postfit_engine.numerics.dense import fill
from postfit_engine.numerics.elementary import LOG_2PI, exp, log, softplus
from postfit_engine.numerics.jit import kernel, scalar

# Each link works out the success and the failure probability apart: 1 − p would round to zero.


@scalar
def _logit(p: Point) -> float:
    return p.weight * (p.y * p.eta - p.size * softplus(p.eta))


@scalar
def _logit_slope(p: Point) -> float:
    e = exp(-abs(p.eta))
    success, failure = (1.0, e) if p.eta > 0 else (e, 1.0)
    return p.weight * (p.y * failure - (p.size - p.y) * success) / (1 + e)


@kernel
def _add_logit_rows(y: Floats, eta: Floats, product: Floats, total: Floats) -> None:
    """The logarithm is most of a softplus, and the rows can share one: their factors lie in [1, 2]."""
    for first in range(0, len(y), 1000):
        fill(product, 1.0)
        for i in range(first, min(first + 1000, len(y))):
            row, success = eta[i], y[i]
            for s in range(len(total)):
                total[s] += (success - (1.0 if row[s] > 0 else 0.0)) * row[s]
                product[s] *= 1 + exp(-abs(row[s]))
        for s in range(len(total)):
            total[s] -= log(product[s])


def _logit_information(eta: Floats, _a: Value, _b: Value) -> Floats:
    e: Floats = np.exp(-np.abs(eta))
    return e / (1 + e) ** 2


@scalar
def _log_normal_cdf(x: float) -> float:
    if x > -30:
        return log(0.5 * math.erfc(-x / math.sqrt(2)))
    s = 1 / (x * x)  # erfc underflows out here, and Mills's series takes over
    return -0.5 * (x * x + LOG_2PI) + log((1 - s * (1 - s * (3 - 15 * s))) / -x)


@scalar
def _probit(p: Point) -> float:
    failures = p.size - p.y
    total = p.y * _log_normal_cdf(p.eta) if p.y > 0 else 0.0
    return p.weight * (total + (failures * _log_normal_cdf(-p.eta) if failures > 0 else 0.0))


@scalar
def _probit_slope(p: Point) -> float:
    failures, log_pdf = p.size - p.y, -0.5 * (p.eta * p.eta + LOG_2PI)
    up = p.y * exp(log_pdf - _log_normal_cdf(p.eta)) if p.y > 0 else 0.0
    down = failures * exp(log_pdf - _log_normal_cdf(-p.eta)) if failures > 0 else 0.0
    return p.weight * (up - down)


def _probit_information(eta: Floats, _a: Value, _b: Value) -> Floats:
    information: Floats = np.exp(-(eta**2) - LOG_2PI - special.log_ndtr(eta) - special.log_ndtr(-eta))
    return information


@scalar
def _cloglog_success(hazard: float) -> float:
    series = hazard * (1 - hazard / 2 * (1 - hazard / 3 * (1 - hazard / 4 * (1 - hazard / 5))))
    return series if hazard < 5e-3 else 1 - exp(-hazard)


@scalar
def _cloglog(p: Point) -> float:
    hazard = exp(p.eta)
    return p.weight * (p.y * log(_cloglog_success(hazard)) - (p.size - p.y) * hazard)


@scalar
def _cloglog_slope(p: Point) -> float:
    hazard = exp(p.eta)
    return p.weight * (p.y * exp(p.eta - hazard) / _cloglog_success(hazard) - (p.size - p.y) * hazard)


def _cloglog_mean(eta: Floats) -> Floats:
    mean: Floats = -np.expm1(-np.exp(np.clip(eta, -700, 700)))
    return mean


def _cloglog_information(eta: Floats, _a: Value, _b: Value) -> Floats:
    information: Floats = np.exp(2 * eta - np.exp(np.minimum(eta, 700))) / _cloglog_mean(eta)
    return information


class Binomial(Family):
    links = (
        Link(
            "logit", special.logit, special.expit, _logit, _logit_slope, _logit_information, _add_logit_rows
        ),
        Link("probit", special.ndtri, special.ndtr, _probit, _probit_slope, _probit_information),
        Link(
            "cloglog",
            lambda mean: np.log(-np.log1p(-mean)),
            _cloglog_mean,
            _cloglog,
            _cloglog_slope,
            _cloglog_information,
        ),
    )
    support = "a whole number from 0 to its trials (0 or 1, unless `trials` or cbind() gives them)"
    discrete = True
    has_trials = True
    overdispersion_remedy = "Add a column that numbers the rows, and a group effect for it such as (1 | row)."

    def outside_support(self, rows: Observed) -> Bools:
        return not_a_count(rows.y) | (rows.y > rows.size)

    def centre(self, rows: Observed, offset: Floats) -> float:
        return -float(np.average(offset, weights=rows.weight))

    def constant(self, rows: Observed) -> Floats:
        if rows.size.max(initial=0) <= 1:
            return np.zeros(len(rows.y))
        ways: Floats = -np.log1p(rows.size) - special.betaln(rows.y + 1, rows.size - rows.y + 1)
        return rows.weight * ways

    def variance(self, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        return rows.size * mean * (1 - mean)

    def draw(self, rng: np.random.Generator, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        if (rows.size == 1).all():
            return (rng.random(mean.shape) < mean).astype(np.float64)
        return rng.binomial(rows.size.astype(np.int64), mean).astype(np.float64)


FAMILY = Binomial

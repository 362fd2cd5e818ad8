"""Counts whose variance equals their mean."""

import numpy as np
from scipy.special import gammaln

from postfit_engine.arrays import Bools, Floats
from postfit_engine.families.base import Family, Link, Value, not_a_count
from postfit_engine.families.kernels import Observed, Point
from postfit_engine.numerics.elementary import exp
from postfit_engine.numerics.jit import scalar

_LARGEST_RATE = 1e18  # NumPy refuses more, and the noise there is a billionth of the mean


@scalar
def _log_density(p: Point) -> float:
    return p.weight * (p.y * p.eta - exp(p.eta))


@scalar
def _slope(p: Point) -> float:
    return p.weight * (p.y - exp(p.eta))


class Poisson(Family):
    links = (Link("log", np.log, np.exp, _log_density, _slope, lambda eta, _a, _b: np.exp(eta)),)
    support = "a whole number, 0 or more"
    discrete = True
    overdispersion_remedy = "Use the negative_binomial family."

    def outside_support(self, rows: Observed) -> Bools:
        return not_a_count(rows.y)

    def constant(self, rows: Observed) -> Floats:
        constant: Floats = -rows.weight * gammaln(rows.y + 1)
        return constant

    def variance(self, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        return mean

    def draw(self, rng: np.random.Generator, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        return np.where(mean < _LARGEST_RATE, rng.poisson(np.fmin(mean, _LARGEST_RATE)), mean)


FAMILY = Poisson

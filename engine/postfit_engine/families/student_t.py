"""Student's t distribution, with scale `sigma` and `nu` degrees of freedom, for data with outliers."""

import math

import numpy as np
from pydantic import JsonValue

from postfit_engine.arrays import Floats
from postfit_engine.families.base import Link, Value
from postfit_engine.families.gaussian import Gaussian
from postfit_engine.families.kernels import Observed, Point
from postfit_engine.numerics.elementary import log, log1p, log_gamma
from postfit_engine.numerics.hyperprior import Hyper, gamma_on_power
from postfit_engine.numerics.jit import scalar


@scalar
def _log_density(p: Point) -> float:
    nu = p.b
    normaliser = log_gamma((nu + 1) / 2) - log_gamma(nu / 2) - 0.5 * log(nu / 2) - p.log_a
    return normaliser - (nu + 1) / 2 * log1p(p.weight * (p.y - p.eta) ** 2 / (nu * p.a * p.a))


@scalar
def _slope(p: Point) -> float:
    residual = p.y - p.eta
    return (p.b + 1) * p.weight * residual / (p.b * p.a * p.a + p.weight * residual * residual)


def _information(eta: Floats, sigma: Value, nu: Value) -> Floats:
    return np.ones_like(eta) * ((nu + 1) / (nu + 3) / sigma**2)


class StudentT(Gaussian):
    """`variance` stays the squared scale, as the variance proper is infinite for `nu` up to 2."""

    links = (Link("identity", np.asarray, np.asarray, _log_density, _slope, _information, unitless=False),)
    normal = False
    heavy_tailed = True
    log_concave = False
    pearson_errors = False

    def extras(self, rows: Observed) -> list[Hyper]:
        prior: dict[str, JsonValue] = {"type": "gamma", "on": "nu - 1", "shape": 2.0, "rate": 0.1}
        density = gamma_on_power(1, 2, 0.1)
        return [Hyper("nu", density, math.log(5), above=12, floor=1, variance_power=-1, described=prior)]

    def information(self, eta: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        """Fisher's on average, and next to none for an outlier, which however far out pins nothing down."""
        trust = (b + 1) / (b + rows.weight * ((rows.y - eta) / a) ** 2)
        return super().information(eta, rows, a, b) * trust

    def draw(self, rng: np.random.Generator, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        return mean + rng.standard_t(b, mean.shape) * (a / np.sqrt(rows.weight))


FAMILY = StudentT

"""Positive amounts with variance mean³ / shape."""

import numpy as np

from postfit_engine.arrays import Bools, Floats
from postfit_engine.families.base import Family, Link, Value, shape_parameter
from postfit_engine.families.kernels import Observed, Point
from postfit_engine.numerics.elementary import LOG_2PI, exp
from postfit_engine.numerics.hyperprior import Hyper
from postfit_engine.numerics.jit import scalar


@scalar
def _log_density(p: Point) -> float:
    return 0.5 * (p.log_a - p.a * (p.weight / p.y) * (p.y * exp(-p.eta) - 1) ** 2)


@scalar
def _slope(p: Point) -> float:
    inverse_mean = exp(-p.eta)
    return p.weight * p.a * (p.y * inverse_mean - 1) * inverse_mean


def _information(eta: Floats, shape: Value, _: Value) -> Floats:
    return shape * np.exp(-eta)


class InverseGaussian(Family):
    links = (Link("log", np.log, np.exp, _log_density, _slope, _information),)
    support = "above 0"
    log_concave = False
    information_power = 1.0
    pearson_errors = True

    def outside_support(self, rows: Observed) -> Bools:
        return rows.y <= 0

    def extras(self, rows: Observed) -> list[Hyper]:
        return [shape_parameter(unit=float(rows.y.mean() / rows.weight.mean()))]

    def constant(self, rows: Observed) -> Floats:
        constant: Floats = 0.5 * (np.log(rows.weight) - LOG_2PI - 3 * np.log(rows.y))
        return constant

    def variance(self, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        return mean**3 / (a * rows.weight)

    def draw(self, rng: np.random.Generator, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        return mean * rng.wald(1.0, np.fmax(a * rows.weight / mean, 1e-100))


FAMILY = InverseGaussian

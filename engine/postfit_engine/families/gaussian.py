"""The normal distribution, with standard deviation `sigma`."""

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.families.base import Family, Link, Value
from postfit_engine.families.kernels import Observed, Point
from postfit_engine.numerics.elementary import LOG_2PI
from postfit_engine.numerics.jit import scalar


@scalar
def _log_density(p: Point) -> float:
    return -p.log_a - 0.5 * p.weight * (p.y - p.eta) ** 2 / (p.a * p.a)


@scalar
def _slope(p: Point) -> float:
    return p.weight * (p.y - p.eta) * (1 / (p.a * p.a))


def _information(eta: Floats, sigma: Value, _: Value) -> Floats:
    return np.ones_like(eta) / sigma**2


class Gaussian(Family):
    links = (Link("identity", np.asarray, np.asarray, _log_density, _slope, _information, unitless=False),)
    has_sigma = True
    normal = True
    information_power = -2.0
    pearson_errors = True

    def centre(self, rows: Observed, offset: Floats) -> float:
        return float(np.mean(rows.y - offset))

    def constant(self, rows: Observed) -> Floats:
        return 0.5 * (np.log(rows.weight) - LOG_2PI)

    def variance(self, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        return np.broadcast_to(a**2 / rows.weight, mean.shape)

    def draw(self, rng: np.random.Generator, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        return mean + rng.standard_normal(mean.shape) * (a / np.sqrt(rows.weight))


FAMILY = Gaussian

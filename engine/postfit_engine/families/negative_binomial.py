"""Overdispersed counts, with variance mean + mean² / shape."""

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.families.base import Link, Value, shape_parameter
from postfit_engine.families.kernels import Observed, Point
from postfit_engine.families.poisson import Poisson
from postfit_engine.numerics.elementary import exp, log_gamma, softplus
from postfit_engine.numerics.hyperprior import Hyper
from postfit_engine.numerics.jit import scalar


@scalar
def _log_density(p: Point) -> float:
    log_odds = p.eta - p.log_a
    ways = log_gamma(p.y + p.a) - log_gamma(p.a)
    return p.weight * (ways + p.y * log_odds - (p.y + p.a) * softplus(log_odds))


@scalar
def _slope(p: Point) -> float:
    mean = exp(p.eta)
    return p.weight * (p.y - mean) / (1 + mean / p.a)


def _information(eta: Floats, shape: Value, _: Value) -> Floats:
    return 1 / (np.exp(-eta) + 1 / shape)


class NegativeBinomial(Poisson):
    links = (Link("log", np.log, np.exp, _log_density, _slope, _information),)
    overdispersion_remedy = ""

    def extras(self, rows: Observed) -> list[Hyper]:
        return [shape_parameter()]

    def variance(self, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        return mean + mean**2 / a

    def draw(self, rng: np.random.Generator, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        return super().draw(rng, rng.standard_gamma(a, mean.shape) * (mean / a), rows, a, b)


FAMILY = NegativeBinomial

"""Positive amounts whose standard deviation grows in proportion to their mean."""

import math

import numpy as np

from postfit_engine.arrays import Bools, Floats
from postfit_engine.families.base import Family, Link, Value, shape_parameter
from postfit_engine.families.kernels import Observed, Point
from postfit_engine.numerics.elementary import exp, log, log_gamma
from postfit_engine.numerics.hyperprior import Hyper
from postfit_engine.numerics.jit import scalar


@scalar
def _given_ratio(p: Point, ratio: float, log_ratio: float) -> float:
    """The log density, where `ratio` is y over its mean."""
    shape = p.weight * p.a
    return shape * (log(p.weight) + p.log_a + log_ratio - ratio) - log_gamma(shape)


@scalar
def _log(p: Point) -> float:
    return _given_ratio(p, p.y * exp(-p.eta), log(p.y) - p.eta)


@scalar
def _log_slope(p: Point) -> float:
    return p.weight * p.a * (p.y * exp(-p.eta) - 1)


@scalar
def _inverse(p: Point) -> float:
    return _given_ratio(p, p.y * p.eta, log(p.y * p.eta))


@scalar
def _inverse_slope(p: Point) -> float:
    return p.weight * p.a * (1 / p.eta - p.y)


def _inverse_mean(eta: Floats) -> Floats:
    """Undefined where new data takes the linear predictor below zero."""
    return 1 / np.where(eta > 0, eta, math.nan)


class Gamma(Family):
    links = (
        Link("log", np.log, np.exp, _log, _log_slope, lambda eta, shape, _: np.ones_like(eta) * shape),
        Link(
            "inverse",
            np.reciprocal,
            _inverse_mean,
            _inverse,
            _inverse_slope,
            lambda eta, shape, _: shape / eta**2,
            unitless=False,
            unit=lambda rows: float(1 / rows.y.mean()),
        ),
    )
    support = "above 0"
    information_power = 1.0
    pearson_errors = True

    def outside_support(self, rows: Observed) -> Bools:
        return rows.y <= 0

    def extras(self, rows: Observed) -> list[Hyper]:
        return [shape_parameter(unit=float(1 / rows.weight.mean()))]

    def centre(self, rows: Observed, offset: Floats) -> float:
        if self.link.name == "inverse":
            return float(1 / rows.y.mean() - offset.mean())
        return super().centre(rows, offset)

    def constant(self, rows: Observed) -> Floats:
        return -np.log(rows.y)

    def variance(self, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        return mean**2 / (a * rows.weight)

    def draw(self, rng: np.random.Generator, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        shape = a * rows.weight
        return rng.standard_gamma(shape, mean.shape) * (mean / shape)


FAMILY = Gamma

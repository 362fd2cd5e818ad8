"""Scales, shapes and correlations, each sampled as an unconstrained number t.

All their priors are cases of one density, so kernels need no branch for each:

    log p(t) = constant + slope t − rate exp(power t) − tail softplus(2t − knee)
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue
from scipy.special import betaln

from postfit_engine.arrays import Floats
from postfit_engine.numerics.elementary import exp, softplus
from postfit_engine.numerics.jit import compiled, kernel


class Density(NamedTuple):
    constant: float = 0.0
    slope: float = 0.0
    rate: float = 0.0
    power: float = 0.0
    tail: float = 0.0
    knee: float = 0.0

    @property
    def proper(self) -> bool:
        return self.rate > 0 or self.tail > 0

    def __call__(self, t: Floats) -> Floats:
        out = np.empty(t.shape)
        _log_densities(np.array(self, dtype=np.float64), np.ravel(t), out.reshape(-1))
        return out


def gamma_on_power(power: float, shape: float, rate: float) -> Density:
    """exp(t) to this power has a gamma distribution."""
    constant = math.log(abs(power)) + shape * math.log(rate) - math.lgamma(shape)
    return Density(constant, shape * power, rate, power)


def half_cauchy(scale: float) -> Density:
    return Density(math.log(2 / math.pi / scale), 1.0, tail=1.0, knee=2 * math.log(scale))


def symmetric_beta(shape: float) -> Density:
    """tanh(t) has a Beta(shape, shape) distribution, stretched to (−1, 1)."""
    return Density(math.log(2) - betaln(shape, shape), 2 * shape, tail=2 * shape)


@compiled
def log_density(density: Floats, t: float) -> float:
    total: float = density[0] + density[1] * t - density[2] * exp(density[3] * t)
    if density[4] > 0:
        total -= density[4] * softplus(2 * t - density[5])
    return total


@kernel
def _log_densities(density: Floats, t: Floats, out: Floats) -> None:
    for i in range(len(t)):
        out[i] = log_density(density, t[i])


@dataclass(frozen=True)
class Hyper:
    """One such parameter. Unless it is a correlation, its value is `floor + exp(t)`."""

    name: str
    density: Density
    start: float
    # Beyond this far from the start, rounding swamps the likelihood. A posterior that gets there is refused.
    below: float = 25.0
    above: float = 25.0
    floor: float = 0.0
    variance_power: float = 2.0  # exp(t) to this power adds to the variance of the data
    described: Mapping[str, JsonValue] = field(default_factory=dict)  # the prior, for the result
    set_by: str | None = None  # the request's field that gave the prior; None for a default

    @property
    def bounds(self) -> tuple[float, float]:
        return self.start - self.below, self.start + self.above

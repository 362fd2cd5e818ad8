"""Updates of θ with z held fixed. Both are slice samplers, so neither rejects nor has a step to tune."""

import math

import numpy as np

from postfit_engine.numerics.dense import copy, dot, solve_lower
from postfit_engine.numerics.jit import compiled
from postfit_engine.samplers.latent.arrays import Chain, Tuning
from postfit_engine.samplers.latent.target import correction, marginal

_FREEDOM = 8.0  # of the reference t distribution
_MOST_TRIES = 60
_MOST_WIDTHS = 12


@compiled
def _evaluate(chain: Chain) -> tuple[float, float]:
    outer = marginal(chain)
    return outer, correction(chain) if outer > -math.inf else 0.0


@compiled
def slice_along(
    chain: Chain, k: int, width: float, current: float, rng: np.random.Generator
) -> tuple[float, float, int]:
    """Neal's (2003) stepping out and shrinking. Returns both parts of the target, and the evaluations."""
    theta, level = chain.state.theta, current - rng.standard_exponential()
    start, evaluations = theta[k], 0
    low = start - width * rng.random()
    high, downward = low + width, int(_MOST_WIDTHS * rng.random())
    for side in range(2):
        for _ in range(_MOST_WIDTHS - 1 - downward if side else downward):
            theta[k] = high if side else low
            outer, inner = _evaluate(chain)
            evaluations += 1
            if outer + inner <= level:
                break
            low, high = (low, high + width) if side else (low - width, high)
    for tries in range(1, _MOST_TRIES + 1):
        theta[k] = low + (high - low) * rng.random() if tries < _MOST_TRIES else start
        outer, inner = _evaluate(chain)
        if outer + inner > level:
            break
        low, high = (theta[k], high) if theta[k] < start else (low, theta[k])
    return outer, inner, evaluations + tries


@compiled
def slice_on_ellipse(
    chain: Chain, tuning: Tuning, current: float, rng: np.random.Generator
) -> tuple[float, float, int]:
    """Elliptical slice sampling against a t distribution (Nishihara, Murray and Adams 2014).

    Where the t fits the posterior, the first point is taken and is nearly independent of the last.
    """
    theta, d = chain.state.theta, len(chain.state.theta)
    start, here, other, point = (
        tuning.hyper_work[0],
        tuning.hyper_work[1],
        tuning.hyper_work[2],
        tuning.hyper_work[3],
    )
    for k in range(d):
        start[k], here[k] = theta[k], theta[k] - tuning.centre[k]
    solve_lower(tuning.root, here, 0.0)
    shape, radius = (_FREEDOM + d) / 2, _FREEDOM + dot(here, here)
    spread = math.sqrt(radius / (2 * rng.standard_gamma(shape)))
    for k in range(d):
        other[k] = spread * rng.standard_normal()
    level = current + shape * math.log(radius) - rng.standard_exponential()
    angle = 2 * math.pi * rng.random()
    low, high = angle - 2 * math.pi, angle
    for tries in range(1, _MOST_TRIES + 1):
        cosine, sine = math.cos(angle), math.sin(angle)
        for k in range(d):
            point[k] = here[k] * cosine + other[k] * sine
            theta[k] = tuning.centre[k] + dot(point[: k + 1], tuning.root[k])
        if tries == _MOST_TRIES:
            copy(theta, start)
        outer, inner = _evaluate(chain)
        if outer + inner + shape * math.log(_FREEDOM + dot(point, point)) > level:
            break
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()
    return outer, inner, tries

"""Updates of θ with z held fixed. Both are slice samplers, so neither rejects nor has a step to tune."""

import math

import numpy as np

from postfit_engine.numerics.dense import add_scaled, copy, dot, solve_lower
from postfit_engine.numerics.jit import compiled
from postfit_engine.samplers.latent.arrays import Chain, Tuning
from postfit_engine.samplers.latent.coordinates import from_variances, to_variances
from postfit_engine.samplers.latent.target import evaluate

_FREEDOM, _TRUSTED_FREEDOM = 8.0, 40.0  # of the reference t distribution
_MOST_TRIES = 60
_MOST_WIDTHS = 12
_KEEP_Z = np.False_  # not a literal, for which Numba would compile `evaluate` once more


@compiled
def slice_along(
    chain: Chain, k: int, power: float, width: float, current: float, rng: np.random.Generator
) -> tuple[float, float, int]:
    """Neal's (2003) slice sampler on θ[k], or on exp(power θ[k]). Returns the target's parts and its cost.

    On the scale of the sd itself, a variance that may be zero has no long tail to get lost in.
    """
    theta, origin = chain.state.theta, chain.state.theta[k]
    start = math.exp(power * origin) if power else origin
    level, evaluations = current - power * origin - rng.standard_exponential(), 0
    low = start - width * rng.random()
    high, downward = low + width, int(_MOST_WIDTHS * rng.random())
    for side in range(0 if power else 2):
        for _ in range(_MOST_WIDTHS - 1 - downward if side else downward):
            theta[k] = high if side else low
            outer, inner = evaluate(chain, _KEEP_Z)
            evaluations += 1
            if outer + inner <= level:
                break
            low, high = (low, high + width) if side else (low - width, high)
    low = max(low, 0.0) if power else low
    for tries in range(1, _MOST_TRIES + 1):
        point = low + (high - low) * rng.random()
        theta[k] = origin if tries == _MOST_TRIES else math.log(point) / power if power else point
        outer, inner = evaluate(chain, _KEEP_Z)
        if outer + inner - power * theta[k] > level:
            break
        low, high = (point, high) if point < start else (low, point)
    return outer, inner, evaluations + tries


@compiled
def slice_on_ellipse(
    chain: Chain, tuning: Tuning, as_variances: int, current: float, rng: np.random.Generator
) -> tuple[float, float, int]:
    """Elliptical slice sampling against a t distribution (Nishihara, Murray and Adams 2014).

    Where the t fits the posterior, the first point is taken and is nearly independent of the last.
    A trusted t gets one try, a quarter turn away, which is independence Metropolis–Hastings.
    """
    prior, theta, d, scratch = (
        chain.prior,
        chain.state.theta,
        len(chain.state.theta),
        chain.factor.term_work[0],
    )
    centre, root, work = tuning.centres[as_variances], tuning.roots[as_variances], tuning.hyper_work
    start, here, other, standard, point = work[0], work[1], work[2], work[3], work[4]
    copy(start, theta)
    copy(here, theta)
    log_jacobian = to_variances(prior, theta, here, scratch) if as_variances else 0.0
    add_scaled(here, -1.0, centre)
    solve_lower(root, here, 0.0)
    freedom = _TRUSTED_FREEDOM if tuning.trusted else _FREEDOM
    shape, radius = (freedom + d) / 2, freedom + dot(here, here)
    spread = math.sqrt(radius / (2 * rng.standard_gamma(shape)))
    for k in range(d):
        other[k] = spread * rng.standard_normal()
    level = current - log_jacobian + shape * math.log(radius) - rng.standard_exponential()
    angle = math.pi / 2 if tuning.trusted else 2 * math.pi * rng.random()
    low, high, evaluations = angle - 2 * math.pi, angle, 0
    for _ in range(1 if tuning.trusted else _MOST_TRIES):
        cosine, sine = math.cos(angle), math.sin(angle)
        for k in range(d):
            standard[k] = here[k] * cosine + other[k] * sine
            theta[k] = point[k] = centre[k] + dot(standard[: k + 1], root[k])
        if not as_variances or from_variances(prior, point, theta, scratch):
            log_jacobian = to_variances(prior, theta, point, scratch) if as_variances else 0.0
            outer, inner = evaluate(chain, _KEEP_Z)
            evaluations += 1
            if outer + inner - log_jacobian + shape * math.log(freedom + dot(standard, standard)) > level:
                return outer, inner, evaluations
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()
    copy(theta, start)
    outer, inner = evaluate(chain, _KEEP_Z)
    return outer, inner, evaluations + 1

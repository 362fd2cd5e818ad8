"""Cheap moves for the lasso and the horseshoe, which cost O(np) and factorise nothing.

With many columns, the slow things are which coefficients are free of shrinkage and, tied to that, τ
and σ. So these moves are repeated for about as long as one factorisation takes.
"""

import math

import numpy as np

from postfit_engine.numerics.dense import add_scaled, copy, fill
from postfit_engine.numerics.elementary import log
from postfit_engine.numerics.hyperprior import log_density
from postfit_engine.numerics.jit import compiled, inlined
from postfit_engine.samplers.latent import system
from postfit_engine.samplers.latent.arrays import Chain
from postfit_engine.samplers.latent.local_scales import LARGEST, SMALLEST
from postfit_engine.samplers.latent.system import LASSO
from postfit_engine.samplers.latent.target import correction_at_delta

_TRIES = 3


@compiled
def run(chain: Chain, count: int, rng: np.random.Generator) -> None:
    system.times_design(chain.table, chain.state.x, chain.state.delta)
    for turn in range(count):
        _sweep(chain, turn % 4 == 3, rng)
        if chain.prior.shrinkage != LASSO:
            _move_tau(chain, rng)
        if chain.surrogate.exact and chain.prior.n_extras and not len(chain.state.ratios):
            _move_sigma(chain, rng)


@compiled
def _correction(chain: Chain) -> float:
    return 0.0 if chain.surrogate.exact else correction_at_delta(chain)


@inlined
def _surrogate_log_lik(chain: Chain) -> float:
    """At scale 1."""
    surrogate, delta, total = chain.surrogate, chain.state.delta, 0.0
    for i in range(len(delta)):
        total += (surrogate.slope[i] - surrogate.weight[i] * delta[i] / 2) * delta[i]
    return total


@inlined
def _sweep(chain: Chain, nearby: bool, rng: np.random.Generator) -> None:
    """Move each ψ with its own coefficient integrated out, then draw that coefficient.

    This takes a coefficient from "shrunk to nothing" to "free" in one step. The surrogate guides a
    block of such moves, in a random direction so that it is reversible, and the correction accepts it.
    """
    prior, surrogate, state = chain.prior, chain.surrogate, chain.state
    local, delta, count = state.local, state.delta, len(state.local)
    beta, gradient = state.x[len(state.x) - count :], surrogate.gradient[len(state.x) - count :]
    scale, shrinkage = system.scale_of(surrogate, state.theta), system.shrinkage_of(prior, state.theta)
    inner, length = _correction(chain), count if surrogate.exact else max(8, len(delta) // count)
    old_local, old_beta, old_delta = state.spare[0], state.spare[1], state.spare[2]
    for first in range(0, count, length):
        end, backwards = min(first + length, count), rng.random() < 0.5
        copy(old_delta[: len(delta)], delta)
        for step in range(first, end):
            j = first + end - 1 - step if backwards else step
            old_local[j], old_beta[j], column = local[j], beta[j], prior.unpenalised + j
            values, curvature, explained = (
                chain.table.xt[column],
                scale * surrogate.column_weight[column],
                0.0,
            )
            for i in range(len(delta)):
                explained += values[i] * surrogate.weight[i] * delta[i]
            pull = scale * (gradient[j] - explained) + curvature * beta[j]
            tried, odds = _propose(prior.shrinkage == LASSO, local[j], nearby, rng)
            own = prior.diagonal[column] * (shrinkage / local[j] + prior.slab_precision)
            other = prior.diagonal[column] * (shrinkage / tried + prior.slab_precision)
            odds *= math.sqrt(other * (own + curvature) / (own * (other + curvature)))
            odds *= math.exp(min(pull * pull / 2 * (1 / (other + curvature) - 1 / (own + curvature)), 600.0))
            if SMALLEST < tried < LARGEST and rng.random() < odds:
                local[j], own = tried, other
            beta[j] = (pull + math.sqrt(own + curvature) * rng.standard_normal()) / (own + curvature)
            add_scaled(delta, beta[j] - old_beta[j], values)
        moved = _correction(chain)
        if moved + rng.standard_exponential() > inner:
            inner = moved
        else:
            copy(local[first:end], old_local[first:])
            copy(beta[first:end], old_beta[first:])
            copy(delta, old_delta)


@inlined
def _propose(lasso: bool, psi: float, nearby: bool, rng: np.random.Generator) -> tuple[float, float]:
    """A new ψ from its prior, or a step in log ψ; and the prior's part of the odds of accepting it."""
    if not nearby:
        return 2 * rng.standard_exponential() if lasso else (
            rng.standard_normal() / rng.standard_normal()
        ) ** 2, 1.0
    tried = psi * math.exp(12 * rng.random() * (2 * rng.random() - 1))
    if lasso:
        return tried, tried / psi * math.exp(min((psi - tried) / 2, 600.0))
    return tried, math.sqrt(tried / psi) * (1 + psi) / (1 + tried)


@inlined
def _move_tau(chain: Chain, rng: np.random.Generator) -> None:
    """Scale τ together with the coefficients that the prior decides, and hold those that the data decide.

    Either kind alone pins τ. Which is which is drawn at random, as an auxiliary variable.
    """
    prior, surrogate, state, k = chain.prior, chain.surrogate, chain.state, chain.prior.n_extras
    local, beta = state.local, state.x[len(state.x) - len(state.local) :]
    follows, strength, shift = state.spare[0], state.spare[1], state.spare[2][: len(state.delta)]
    scale, square_tau = system.scale_of(surrogate, state.theta), math.exp(2 * state.theta[k])
    held = slab_squares = 0.0
    fill(shift, 0.0)
    for j in range(len(local)):
        column = prior.unpenalised + j
        strength[j] = square_tau * local[j] * scale * surrogate.column_weight[column] / prior.diagonal[column]
        follows[j] = rng.random() * (1 + strength[j]) < 1
        if follows[j]:
            add_scaled(shift, beta[j], chain.table.xt[column])
            slab_squares += prior.slab_precision * prior.diagonal[column] * beta[j] ** 2
        held += 1 - follows[j]
    value, taken, grown = -math.inf, 0.0, 1.0
    for turn in range(_TRIES + 1):
        step = taken + min(turn, 1) * 1.5 * rng.standard_normal() / math.sqrt(1 + held)
        square, logs = math.exp(2 * step), 0.0
        for j in range(len(local)):
            with_tau = math.sqrt(1 + prior.slab_precision * square_tau * square * local[j]) / (
                1 + strength[j] * square
            )
            logs += log(with_tau if follows[j] else 1 / (1 + local[j] / square))
        add_scaled(state.delta, math.exp(step) - grown, shift)
        grown, t = math.exp(step), state.theta[k] + step
        proposed = log_density(prior.densities[k], t) + logs - held * step - slab_squares * square / 2
        proposed += scale * _surrogate_log_lik(chain) + _correction(chain)
        if prior.bounds[k, 0] < t < prior.bounds[k, 1] and proposed + rng.standard_exponential() > value:
            value, taken = proposed, step
    factor = math.exp(taken)
    add_scaled(state.delta, factor - grown, shift)
    state.theta[k] += taken
    for j in range(len(local)):
        beta[j] *= factor if follows[j] else 1.0
        local[j] /= 1.0 if follows[j] else factor * factor


@inlined
def _move_sigma(chain: Chain, rng: np.random.Generator) -> None:
    prior, theta, n = chain.prior, chain.state.theta, len(chain.state.delta)
    squares, value = chain.surrogate.sums[0] - 2 * _surrogate_log_lik(chain), -math.inf
    for turn in range(3 * _TRIES):
        t = theta[0] + min(turn, 1) * 1.7 / math.sqrt(n) * rng.standard_normal()
        proposed = log_density(prior.densities[0], t) - n * t - squares * math.exp(-2 * t) / 2
        if prior.bounds[0, 0] < t < prior.bounds[0, 1] and proposed + rng.standard_exponential() > value:
            theta[0], value = t, proposed

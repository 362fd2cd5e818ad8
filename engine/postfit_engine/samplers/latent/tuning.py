"""A pilot chain finds the posterior, and fits the surrogate, the reference for θ and the step size to it."""

import math

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.model.classical import starting_point
from postfit_engine.numerics.dense import dot
from postfit_engine.numerics.jit import kernel
from postfit_engine.run import Run
from postfit_engine.samplers.approximation import no_valid_start
from postfit_engine.samplers.base import evenly_spaced
from postfit_engine.samplers.latent import system
from postfit_engine.samplers.latent.arrays import Chain, Trace
from postfit_engine.samplers.latent.runner import Runner, initial_tuning
from postfit_engine.samplers.latent.setup import Layout, new_trace
from postfit_engine.samplers.latent.target import correction, follow_x

# Iterations in each window. The first kind slices along the axes, which needs no reference.
_SEARCHING, _LEARNING = (3, 5, 12), (50, 150)
_SCORING_STEPS = 30


def tune(layout: Layout, rng: np.random.Generator, run: Run) -> tuple[Runner, Trace]:
    """The pilot chain, and its last window of draws."""
    model, chain = layout.model, layout.new_chain(layout.new_surrogate())
    pilot, state = Runner(layout, chain, initial_tuning(layout, chain), rng), chain.state
    if layout.exact:
        system.assemble(chain.table, chain.pattern, chain.surrogate)
    else:
        data = model.data
        state.x[layout.m :] = starting_point(data.rows.x, data.centre, data.design.has_intercept)
        state.x[:] -= layout.origin
    # Local scales and group variances take longer to settle, and more hyperparameters longer to learn.
    stretch = 1 + len(state.theta) // 4 + bool(len(state.local) or len(state.ratios))
    windows = [*_SEARCHING, *(stretch * length for length in _LEARNING)]
    for turn, length in enumerate(windows):
        part = run.between(turn / len(windows), (turn + 1) / len(windows))
        if not layout.exact and turn < 2:
            _start_near_mode(pilot, part.between(0, 0))
        trace = new_trace(state, length)
        pilot.advance(0, length, 1, trace, part)
        if not layout.exact and 2 <= turn < len(windows) - 1:
            _fit_surrogate(pilot, trace.theta, trace.x)
            pilot.tuning.step[1] = 0
        _fit_reference(pilot, trace.theta, searching=turn < len(_SEARCHING) - 1)
    if not layout.exact:
        pilot.tuning.step[0] = math.exp(pilot.tuning.step[2])
    pilot.tuning = pilot.tuning._replace(adapting=False)
    return pilot, trace


def scatter(runner: Runner, draw: Trace) -> None:
    """Start a chain from one of the pilot's draws, but further out, so that R-hat has something to find."""
    state, tuning = runner.chain.state, runner.tuning
    for field, values in zip(Trace._fields, draw, strict=True):
        getattr(state, field)[:] = values
    moved = tuning.centre + 2 * tuning.root @ runner.rng.standard_normal(len(state.theta))
    bounds = runner.chain.prior.bounds
    state.theta[:] = np.clip(moved, bounds[:, 0] + 1, bounds[:, 1] - 1)
    if runner.layout.exact and len(state.local):
        state.local[:], state.x[:] = 1, 0


def _fit_reference(pilot: Runner, theta: Floats, searching: bool) -> None:
    count, d = theta.shape
    if searching or not d:
        return
    theta = theta[count // 4 :]
    deviations = theta - theta.mean(axis=0)
    covariance = deviations.T @ deviations / (len(theta) - 1)
    trust = len(theta) / (len(theta) + 2 * d)
    covariance = trust * covariance + np.diag((1 - trust) * np.diag(covariance) + 1e-14)
    root = np.ascontiguousarray(np.linalg.cholesky(covariance))
    pilot.tuning = pilot.tuning._replace(centre=theta.mean(axis=0), root=root, by_coordinate=False)


def _start_near_mode(pilot: Runner, run: Run) -> None:
    """Fisher scoring at the current θ, then a step out to where a typical draw would be."""
    chain, state = pilot.chain, pilot.chain.state
    for _ in range(_SCORING_STEPS):
        run.progress(0)
        _fit_surrogate(pilot, state.theta[None], state.x[None])
        gain = _move_towards(chain, np.zeros(len(state.z)), 0.0)
        pilot.work += pilot.layout.costs.factorise + 3 * pilot.layout.costs.gradient
        if not math.isfinite(gain):
            raise no_valid_start(pilot.layout.model)
        if gain < 0.05:
            break
    _move_towards(chain, pilot.rng.standard_normal(len(state.z)), float(len(state.z)))


@kernel
def _move_towards(chain: Chain, goal: Floats, allowed_loss: float) -> float:
    """Take z to `goal`, halving the move until the target falls by no more than allowed. Returns the gain."""
    z, start = chain.state.z, chain.state.gradient
    outer, inner = follow_x(chain)
    before = inner - dot(z, z) / 2
    if not math.isfinite(outer + before):
        return math.nan
    for j in range(len(z)):
        start[j] = z[j]
    for halvings in range(41):
        for j in range(len(z)):
            z[j] = start[j] + (goal[j] - start[j]) * (0.5**halvings if halvings < 40 else 0.0)
        gain = correction(chain) - dot(z, z) / 2 - before
        if gain >= -allowed_loss:
            break
    return gain


def _fit_surrogate(pilot: Runner, theta: Floats, x: Floats) -> None:
    """Match the likelihood's slope and curvature on average over some draws.

    Averages, not values at the mode, are what make a skewed posterior such as a rare event's fit.
    """
    layout, chain = pilot.layout, pilot.chain
    likelihood, surrogate, n = layout.model.data.likelihood, chain.surrogate, len(chain.table.base)
    chosen = evenly_spaced(len(x), 12 if n * len(x) > 1e6 else 24)
    weight, slope, centre = np.zeros((3, n))
    for t, eta in zip(theta[chosen], likelihood.rows.eta(layout.to_latent(x[chosen])).T.copy(), strict=True):
        scale = math.exp(surrogate.power * t[0]) if surrogate.power else 1.0
        weight += likelihood.weights(eta, t) / scale
        slope += likelihood.evaluate(eta, t)[1] / scale
        centre += eta - chain.table.base
    surrogate.weight[:] = np.fmax(weight / len(chosen), 1e-10 * weight.mean() / len(chosen) + 1e-290)
    surrogate.slope[:] = (slope + surrogate.weight * centre) / len(chosen)
    system.assemble(chain.table, chain.pattern, surrogate)
    pilot.work += layout.costs.assemble + 3 * len(chosen) * layout.costs.gradient

"""A pilot chain finds the posterior, and fits the surrogate, the reference for θ and the step size to it."""

import math

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.model.scoring import differences
from postfit_engine.run import Run
from postfit_engine.samplers.approximation import no_valid_start
from postfit_engine.samplers.base import check_resolvable, evenly_spaced
from postfit_engine.samplers.latent import system
from postfit_engine.samplers.latent.arrays import Chain, Trace
from postfit_engine.samplers.latent.coordinates import all_to_variances
from postfit_engine.samplers.latent.runner import Runner
from postfit_engine.samplers.latent.setup import new_trace
from postfit_engine.samplers.latent.target import evaluate

# Iterations in each window. The first kind slices along the axes, which needs no reference.
_SEARCHING, _LEARNING = (3, 5, 12), (50, 150)
_SCORING_STEPS, _NEWTON_STEPS = 30, 6
_NEARLY_NORMAL = 0.15  # the largest posterior sd, in any direction of θ, that counts as such
_VAGUE = 0.4  # a log scale whose posterior sd is above this is skewed enough to need a move of its own
_SCATTER_LOSS = 50.0  # how far below the pilot, in log density, a chain may start
_WORTH_A_STEP = 0.3  # how much closer, in nats, the second reference must be to the posterior


def tune(pilot: Runner, run: Run) -> Trace:
    """Starts where the pilot stands. Returns its last window of draws."""
    layout, chain, state = pilot.layout, pilot.chain, pilot.chain.state
    hyper_every, pilot.tuning = pilot.tuning.hyper_every, pilot.tuning._replace(hyper_every=1)
    # Local scales and group variances take longer to settle, and more hyperparameters longer to learn.
    conditioned = bool(len(state.local) or len(state.ratios))
    stretch = 1 + len(state.theta) // 4 + conditioned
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
        if (
            turn == 1
            and layout.exact
            and not conditioned
            and _fit_normal_reference(pilot, part.between(1, 1))
        ):
            break
        if turn >= len(_SEARCHING) - 1:
            _fit_references(pilot, trace.theta, final=turn == len(windows) - 1)
    check_resolvable(sum(evaluate(chain, True)))
    if not layout.exact:
        pilot.tuning.step[0] = math.exp(pilot.tuning.step[2])
    pilot.tuning = pilot.tuning._replace(adapting=False, hyper_every=hyper_every)
    return trace


def retune(runner: Runner, theta: Floats) -> None:
    """Fit the references afresh, to a whole run's draws."""
    _fit_references(runner, theta, final=False)


def scatter(runner: Runner, draw: Trace, spread: float) -> None:
    """Start a chain from one of the pilot's draws, but further out, so that R-hat has something to find."""
    state, tuning = runner.chain.state, runner.tuning
    for field, values in zip(Trace._fields, draw, strict=True):
        getattr(state, field)[:] = values
    if spread == 1:
        return
    moved = tuning.centres[0] + spread * tuning.roots[0] @ runner.rng.standard_normal(len(state.theta))
    bounds = runner.chain.prior.bounds
    _move_towards(
        runner.chain, state.theta, np.clip(moved, bounds[:, 0] + 1, bounds[:, 1] - 1), _SCATTER_LOSS
    )
    if runner.layout.exact and len(state.local):
        state.local[:], state.x[:] = 1, 0


def _fit_normal_reference(pilot: Runner, run: Run) -> bool:
    """With many groups θ's posterior is all but normal, and Newton's method finds it sooner than a chain."""
    chain, tuning = pilot.chain, pilot.tuning
    start, d = chain.state.theta.copy(), len(chain.state.theta)

    def log_marginal(theta: Floats) -> float:
        run.progress(0)
        pilot.work += pilot.layout.costs.factorise
        chain.state.theta[:] = theta
        return evaluate(chain, False)[0]

    theta, found = start, False
    for _ in range(_NEWTON_STEPS if d <= _NEWTON_STEPS else 0):
        _, gradient, curvature = differences(log_marginal, theta)
        if not (np.isfinite(curvature).all() and np.linalg.eigvalsh(curvature)[0] > _NEARLY_NORMAL**-2):
            break
        step = np.linalg.solve(curvature, gradient)
        theta = theta + step
        if found := bool(step @ gradient < 0.1):
            tuning.centres[0], tuning.roots[0] = theta, np.linalg.cholesky(np.linalg.inv(curvature))
            tuning.widths[:] = 0
            pilot.tuning = tuning._replace(references=1, trusted=True)
            break
    chain.state.theta[:] = start
    return found


def _fit_references(pilot: Runner, theta: Floats, final: bool) -> None:
    """A mean and covariance in each set of coordinates. The second is kept only where it fits better."""
    count, d = theta.shape
    if not d:
        return
    theta, tuning = theta[count // 5 :], pilot.tuning
    variances, log_jacobians = np.empty_like(theta), np.empty(len(theta))
    all_to_variances(pilot.chain.prior, theta, variances, log_jacobians, pilot.chain.factor.term_work[0])
    for k, points in enumerate((theta, variances)):
        tuning.centres[k] = points.mean(axis=0)
        deviations = (points - tuning.centres[k]) / math.sqrt(len(points) - 1)
        # A short window cannot tell correlations well, so a little of each variance stands alone.
        alone = (
            (d / len(points)) * np.hypot.reduce(deviations, axis=0)
            + 1e-8 * np.abs(tuning.centres[k])
            + 1e-300
        )
        tuning.roots[k] = np.transpose(np.linalg.qr(np.vstack([deviations, np.diag(alone)]), mode="r"))
    volumes = np.log(np.abs(np.diagonal(tuning.roots, axis1=1, axis2=2))).sum(axis=1)
    constant = (
        np.log(np.abs(pilot.chain.prior.variance_powers)).sum()
        + math.log(2) * pilot.chain.prior.terms[:, 2].sum()
    )
    tighter = volumes[1] - log_jacobians.mean() - constant < volumes[0] - _WORTH_A_STEP
    tuning.powers[:] = [hyper.variance_power / 2 for hyper in pilot.layout.model.hypers]
    vague = (tuning.powers != 0) & (theta.std(axis=0) > (_VAGUE if final else _VAGUE / 2))
    sds = np.exp(tuning.powers * theta)
    tuning.widths[:] = vague * 3 * (np.quantile(sds, 0.9, axis=0) - sds.min(axis=0))
    cheap = pilot.layout.costs.factorise < 1e-3
    pilot.tuning = tuning._replace(references=2 if tighter or (cheap and not final) else 1, trusted=False)


def climb_latent(runner: Runner, run: Run, steps: int = _SCORING_STEPS) -> bool:
    """Fisher scoring at the current θ. False if some row has no valid mean there."""
    chain, state = runner.chain, runner.chain.state
    for _ in range(steps):
        run.progress(0)
        _fit_surrogate(runner, state.theta[None], state.x[None])
        gain = _move_towards(chain, state.z, np.zeros(len(state.z)), 0.0)
        runner.work += runner.layout.costs.factorise + 3 * runner.layout.costs.gradient
        if not gain >= 0.05:
            break
    return math.isfinite(gain)


def _start_near_mode(pilot: Runner, run: Run) -> None:
    """Then step out to where a typical draw would be."""
    if not climb_latent(pilot, run):
        raise no_valid_start(pilot.layout.model)
    z = pilot.chain.state.z
    _move_towards(pilot.chain, z, pilot.rng.standard_normal(len(z)), float(len(z)))


def _move_towards(chain: Chain, moving: Floats, goal: Floats, allowed_loss: float) -> float:
    """Move θ or z, halving the move until the target falls by no more than allowed. Returns the gain."""
    state = chain.state
    before = sum(evaluate(chain, True)) - state.z @ state.z / 2
    start = moving.copy()
    for share in [*0.5 ** np.arange(40), 0.0]:
        moving[:] = start + share * (goal - start)
        if (gain := sum(evaluate(chain, False)) - state.z @ state.z / 2 - before) >= -allowed_loss:
            break
    return float(gain)


def _fit_surrogate(pilot: Runner, theta: Floats, x: Floats) -> None:
    """Match the likelihood's slope and curvature on average over some draws.

    Averages, not values at the mode, are what make a skewed posterior such as a rare event's fit.
    """
    layout, chain = pilot.layout, pilot.chain
    likelihood, surrogate, n = layout.model.data.likelihood, chain.surrogate, len(chain.table.base)
    chosen = evenly_spaced(len(x), 12 if n * len(x) > 1e6 else 24)
    weight, slope, centre = np.zeros((3, n))
    etas = likelihood.rows.eta(layout.to_latent(x[chosen])).T.copy()
    if surrogate.power and len(chain.state.x) >= n:
        # Every row can be fitted exactly, so the dispersion gets so small that the centre must be exact.
        etas[:] = likelihood.family.link.to_eta(chain.table.observed.y)
    for t, eta in zip(theta[chosen], etas, strict=True):
        scale = math.exp(surrogate.power * t[0]) if surrogate.power else 1.0
        weight += likelihood.weights(eta, t) / scale
        slope += likelihood.evaluate(eta, t)[1] / scale
        centre += eta - chain.table.base
    surrogate.weight[:] = np.fmax(weight / len(chosen), 1e-10 * weight.mean() / len(chosen) + 1e-290)
    surrogate.slope[:] = (slope + surrogate.weight * centre) / len(chosen)
    system.assemble(chain.table, chain.pattern, surrogate)
    pilot.work += layout.costs.assemble + 3 * len(chosen) * layout.costs.gradient

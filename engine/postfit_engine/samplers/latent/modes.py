"""Finds the posterior's modes. Chains that all start from one pilot cannot show that there is another.

A *scout* climbs from each starting point. Usually it soon enters the cloud of a known mode's draws, and
stops. If it ends on a peak of its own that is not hopelessly low, it is tuned as a pilot for that mode.
"""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from scipy import special

from postfit_engine.arrays import Bools, Floats
from postfit_engine.errors import ModelError
from postfit_engine.run import Run
from postfit_engine.samplers.base import evenly_spaced
from postfit_engine.samplers.latent import mixture, system
from postfit_engine.samplers.latent.arrays import Contests, Trace
from postfit_engine.samplers.latent.row_scales import SIGMA, contests_among
from postfit_engine.samplers.latent.runner import Runner, initial_tuning
from postfit_engine.samplers.latent.setup import Layout, new_trace
from postfit_engine.samplers.latent.starting_points import (
    StartingPoint,
    other_starting_points,
    usual_starting_point,
)
from postfit_engine.samplers.latent.target import evaluate
from postfit_engine.samplers.latent.tuning import climb_latent, tune
from postfit_engine.samplers.outliers import contested_rows, rivals_of

_ROUNDS, _STRIDES = 20, 4
_FIRST_STEP, _LAST_STEP = 0.5, 0.1  # of a climb, in θ
_NEAR = 0.25  # in θ: two modes are never this close in every direction
_HOPELESS = 30.0  # nats below the best peak, of which a wider mode could make up only a part
_NEGLIGIBLE = 12.0  # nats below the heaviest mode's mass
_WEIGHING_DRAWS = 300
_TRIALS = 24  # of each jump, on average
_PRESSED = 0.4  # the share of its draws, within an sd of a fence, that shows the ground to slope that way
_OVERLAP = 0.1  # the share of a pilot's draws, within a known mode, that shows it to be the same one


@dataclass(frozen=True)
class TunedMode:
    pilot: Runner
    window: Trace  # the pilot's last draws
    height: float  # of the target, with the latent vector integrated out as if it were normal
    lower: Floats  # a box around the `_features` of its draws
    upper: Floats

    def holds(self, features: Floats) -> Bools:
        return np.asarray(((self.lower <= features) & (features <= self.upper)).all(axis=1))


@dataclass(frozen=True)
class Search:
    modes: list[TunedMode]  # those that matter, heaviest first
    shares: Floats  # of the mass, roughly
    work: float


def find_modes(layout: Layout, rng: np.random.Generator, run: Run) -> Search:
    pilot = _runner_at(layout, usual_starting_point(layout.model), rng)
    modes = [_tuned(pilot, run.between(0, 0.8))]
    run, rng, work = run.between(1, 1), rng.spawn(1)[0], pilot.work
    for start in other_starting_points(layout.model, variances_are_clear=pilot.tuning.trusted):
        found, spent = _explore(layout, start, modes, rng, run)
        work += spent
        if found:
            modes.append(found)
    shares = np.ones(1)
    if len(modes) > 1:
        modes, shares = _weighty(modes, run)
    return Search(modes, shares, work)


def _explore(
    layout: Layout, start: StartingPoint, known: list[TunedMode], rng: np.random.Generator, run: Run
) -> tuple[TunedMode | None, float]:
    """The new mode that a scout finds from there, if any, and the work that it took."""
    scout = _runner_at(layout, start, rng)
    if not _climbs_to_new_peak(scout, start.held, known, run):
        return None, scout.work
    peak = deepcopy(scout.chain.state)
    found = _tuned_if_valid(scout, run)
    if found and _overlaps(found, known):
        # It may only have slipped off its peak, across a shallow valley.
        scout.chain = scout.chain._replace(state=peak)
        scout.tuning = initial_tuning(layout, scout.chain)
        found = _tuned_behind_fences(scout, known, run)
    return None if found and _overlaps(found, known) else found, scout.work


def _runner_at(layout: Layout, start: StartingPoint, rng: np.random.Generator) -> Runner:
    chain = layout.new_chain(layout.new_surrogate())
    runner = Runner(layout, chain, initial_tuning(layout, chain), rng)
    state, bounds = chain.state, chain.prior.bounds
    state.theta[:] = np.clip(start.theta, bounds[:, 0] + 1, bounds[:, 1] - 1)
    state.x[layout.m :] = start.beta
    state.x[:] -= layout.origin
    if layout.exact:
        system.assemble(chain.table, chain.pattern, chain.surrogate)
        runner.work += layout.costs.assemble
    if start.groups_are_far and len(state.ratios):
        by_group, runner.variances = runner.variances, runner.variances._replace(counts=np.zeros(0))
        _advance_with_theta_held(runner, 1, Run())
        runner.variances = by_group
    return runner


def _tuned(pilot: Runner, run: Run) -> TunedMode:
    window, d = tune(pilot, run), len(pilot.chain.state.theta)
    features = _features(pilot.layout, window)
    lower, upper = features.min(axis=0), features.max(axis=0)
    margin = (upper - lower) / 3
    margin[:d] = _NEAR
    probe = pilot.fork(pilot.rng)
    probe.chain.state.theta[:] = np.median(window.theta, axis=0)
    return TunedMode(pilot, window, _height(probe), lower - margin, upper + margin)


def _tuned_if_valid(scout: Runner, run: Run) -> TunedMode | None:
    """A scout can end up where the density cannot be computed, which says nothing about the model."""
    with suppress(ModelError):
        return _tuned(scout, run)
    return None


def _overlaps(found: TunedMode, known: list[TunedMode]) -> bool:
    features = _features(found.pilot.layout, found.window)
    return any(mode.holds(features).mean() > _OVERLAP for mode in known)


def _tuned_behind_fences(scout: Runner, known: list[TunedMode], run: Run) -> TunedMode | None:
    """The fences are in θ, half way to each known mode. None if the scout was on no peak after all."""
    chain, theta = scout.chain, scout.chain.state.theta
    bounds, fences = chain.prior.bounds.copy(), []
    for mode in known:
        gaps = theta - np.clip(theta, mode.lower[: len(theta)], mode.upper[: len(theta)])
        if gaps[k := int(np.argmax(np.abs(gaps)))]:
            fences.append((k, fence := theta[k] - gaps[k] / 2))
            bounds[k] = np.clip(bounds[k], *((fence, None) if gaps[k] > 0 else (None, fence)))
    scout.chain = chain._replace(prior=chain.prior._replace(bounds=bounds))
    found = _tuned_if_valid(scout, run)
    scout.chain = chain
    if found is None:
        return None
    draws = found.window.theta
    pressed = any(np.mean(np.abs(draws[:, k] - fence) < draws[:, k].std()) > _PRESSED for k, fence in fences)
    return None if pressed else found


def _features(layout: Layout, draws: Trace) -> Floats:
    """What can differ between modes. Given θ, the latent vector has one, unless the tails are heavy."""
    latent = draws.x if layout.model.data.family.heavy_tailed else draws.x[:, :0]
    return np.hstack([draws.theta, np.log(draws.ratios), latent])


def _point_of(runner: Runner) -> Trace:
    return Trace(*(getattr(runner.chain.state, field)[None] for field in Trace._fields))


def _height(runner: Runner) -> float:
    runner.chain.state.z[:] = 0
    runner.work += runner.layout.costs.factorise + (not runner.layout.exact) * runner.layout.costs.gradient
    return sum(evaluate(runner.chain, False))


def _advance_with_theta_held(runner: Runner, iterations: int, run: Run) -> None:
    tuning, runner.tuning = runner.tuning, runner.tuning._replace(widths=np.zeros_like(runner.tuning.widths))
    runner.advance(0, iterations, 1, new_trace(runner.chain.state, iterations), run)
    runner.tuning = tuning


def _climbs_to_new_peak(scout: Runner, held: tuple[int, ...], known: list[TunedMode], run: Run) -> bool:
    """Short steps uphill. A sampler's long ones, from so far down, would jump between modes at random."""
    layout, state = scout.layout, scout.chain.state
    conditioned = bool(len(state.ratios) or len(state.local))
    steps, height = np.full(len(state.theta), _FIRST_STEP), -np.inf
    for turn in range(_ROUNDS):
        if not layout.exact and not climb_latent(scout, run, steps=3 if turn else 10):
            return False
        if conditioned:
            _advance_with_theta_held(scout, 3, run)
        before, height = height, _step_uphill(scout, steps, held if turn < 2 else (), run)
        here = _features(layout, _point_of(scout))
        if any(mode.holds(here)[0] for mode in known):
            return False
        if turn > 2 and (np.abs(steps) <= _LAST_STEP).all() and height < before + 0.1:
            break
    # Heights that are conditional on other variances cannot be compared.
    return conditioned or height > max(mode.height for mode in known) - _HOPELESS


def _step_uphill(scout: Runner, steps: Floats, held: tuple[int, ...], run: Run) -> float:
    """One round of compass search. `steps` keeps each axis's direction and length. Returns the height."""
    theta, height = scout.chain.state.theta, _height(scout)
    for k in (k for k in range(len(theta)) if k not in held):
        run.progress(0)
        start = theta[k]
        for _ in range(2):
            for _ in range(_STRIDES):
                here, theta[k] = theta[k], theta[k] + steps[k]
                if not (tried := _height(scout)) > height:
                    theta[k] = here
                    break
                height = tried
            if theta[k] != start:
                break
            steps[k] *= -1
        if theta[k] == start:
            steps[k] = np.copysign(max(abs(steps[k]) / 2, _LAST_STEP), steps[k])
    return _height(scout)


def contests_of(modes: list[TunedMode], run: Run) -> Contests:
    """For a heavy-tailed family: the rows that any of these modes could be wrong to write off."""
    layout = modes[0].pilot.layout
    found: dict[tuple[int, int], float] = {}  # leaps, by row and rival
    rows = layout.model.data.rows
    for mode in modes:
        latent = layout.to_latent(mode.window.x[evenly_spaced(len(mode.window.x), 100)])
        sigma = float(np.exp(np.median(mode.window.theta[:, SIGMA])))
        contested, distances = contested_rows(rows, latent, sigma)
        if len(contested):
            rivals = rivals_of(rows, latent, contested, run)
            found |= dict(zip(zip(contested, rivals, strict=True), 2 * np.log(distances), strict=True))
    contested, rivals = np.array(list(found), np.int64).reshape(-1, 2).T.copy()
    contests = contests_among(contested, rivals, leaps=np.array(list(found.values()), np.float64))
    # Each jump costs a pass over the rows, so a trial run drops those that stand no chance.
    for mode in modes if found else ():
        trial = mode.pilot.fork(mode.pilot.rng)
        trial.switch_to_row_scales(contests, mode.window.theta)
        trial.advance(-_TRIALS * len(found) // trial.tuning.jumps, 0, 1, mode.window, run)
    kept = contests.best_odds > -_NEGLIGIBLE
    return contests_among(contests.rows[kept], contests.rivals[kept], contests.leaps[kept])


def _weighty(modes: list[TunedMode], run: Run) -> tuple[list[TunedMode], Floats]:
    """With their shares. Heaviest first, and without those that a rough weighing shows to be negligible."""
    traces = [new_trace(mode.pilot.chain.state, _WEIGHING_DRAWS) for mode in modes]
    for mode, trace in zip(modes, traces, strict=True):
        mode.pilot.advance(0, _WEIGHING_DRAWS, 1, trace, run)
    windows = [mode.window for mode in modes]
    regions, draws = mixture.Regions(modes[0].pilot.layout, windows), mixture.joined([*windows, *traces])
    masses = mixture.weigh([mode.pilot for mode in modes], regions, draws, _WEIGHING_DRAWS, run)
    order = sorted(range(len(modes)), key=lambda k: -masses[k].log_value)
    least = masses[order[0]].log_value - 3 * masses[order[0]].error - _NEGLIGIBLE
    kept = [k for k in order if not masses[k].log_value + 3 * masses[k].error < least]
    return [modes[k] for k in kept], special.softmax([masses[k].log_value for k in kept])

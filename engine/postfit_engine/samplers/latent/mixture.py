"""One sample from chains that each keep to their own mode.

The space is cut into a region for each mode. A chain's draws within a region are draws from the posterior
there, whether or not it ever leaves. Bridge sampling gives each region's mass, and the sample takes from
each in proportion.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from postfit_engine.arrays import Bools, Floats, Ints
from postfit_engine.run import Run
from postfit_engine.samplers.base import Evidence, evenly_spaced
from postfit_engine.samplers.latent.arrays import Trace
from postfit_engine.samplers.latent.evidence import bridged_evidence
from postfit_engine.samplers.latent.runner import Runner
from postfit_engine.samplers.latent.setup import Layout

_FEWEST_DRAWS = 40  # to weigh a region by
_LEAST_SHARE = 0.005  # of a mode that the sample must not lack
_ENOUGH_VISITS = 30  # after which R-hat and ESS can judge how long the chains stay


class Regions:
    """A point belongs to the mode under whose draws, taken as independent normals, it is likeliest."""

    def __init__(self, layout: Layout, draws_of_modes: Sequence[Trace]) -> None:
        """These must be the pilots' draws. A longer run may have wandered into another mode."""
        self._exact = layout.exact
        features = [self._features(draws) for draws in draws_of_modes]
        self._moments = [(values.mean(axis=0), values.std(axis=0) + 1e-100) for values in features]

    def _features(self, draws: Trace) -> Floats:
        # Where the latent vector integrates out, the evidence has none to go by.
        return np.hstack([draws.theta, np.log(draws.ratios), draws.x[:, :0] if self._exact else draws.x])

    def of(self, draws: Trace) -> Ints:
        values = self._features(draws)
        misfits = [np.sum(((values - mean) / sd) ** 2 / 2 + np.log(sd), axis=1) for mean, sd in self._moments]
        return np.asarray(np.argmin(misfits, axis=0))

    def holds(self, region: int, draws: Trace) -> Bools:
        return np.asarray(self.of(draws) == region)


@dataclass(frozen=True)
class Mixed:
    trace: Trace
    evidence: Evidence
    trouble: str | None


def joined(traces: Sequence[Trace]) -> Trace:
    return Trace(*(np.concatenate(parts) for parts in zip(*traces, strict=True)))


def picked(trace: Trace, chosen: Ints) -> Trace:
    return Trace(*(values[chosen] for values in trace))


def reaches_all(trace: Trace, regions: Regions, shares: Floats) -> bool:
    """Whether these chains pass to and fro between all the regions that matter, and so need no help."""
    path = regions.of(trace)
    visits = np.bincount(path[1:][path[1:] != path[:-1]], minlength=len(shares))
    # A light mode has had its due from a few short visits.
    return bool((visits >= np.minimum(_ENOUGH_VISITS, shares * len(path) / 10))[shares >= _LEAST_SHARE].all())


def weigh(pilots: Sequence[Runner], regions: Regions, draws: Trace, effort: int, run: Run) -> list[Evidence]:
    """Each region's mass, from up to `effort` of the draws in it."""
    region_of, masses = regions.of(draws), []
    for k, pilot in enumerate(pilots):
        own = np.flatnonzero(region_of == k)
        if len(own) < _FEWEST_DRAWS:
            masses.append(Evidence(-math.inf, 0.0))
            continue
        some = picked(draws, own[evenly_spaced(len(own), effort)])
        masses.append(bridged_evidence(pilot, some, run, partial(regions.holds, k)))
        pilot.work += 2 * len(some.x) * (pilot.layout.costs.factorise + pilot.layout.costs.gradient)
    return masses


def mix(
    pilots: Sequence[Runner],
    traces: Sequence[Trace],
    regions: Regions,
    rough_shares: Floats,
    chains: int,
    run: Run,
) -> Mixed:
    """Each of `traces` has every chain's draws from one mode, one chain after another."""
    draws, size = joined(traces), len(traces[0].x)
    log_masses, errors = np.array(weigh(pilots, regions, draws, len(draws.x), run)).T
    shares = special.softmax(log_masses)
    if not (np.isfinite(shares).all() and np.isfinite(errors[shares * size > 0.1]).all()):
        return Mixed(traces[0], Evidence(math.nan, math.inf), "the posterior's modes could not be weighed")
    errors[~np.isfinite(errors)] = 0
    region_of, chain_of = regions.of(draws), np.arange(len(draws.x)) % size * chains // size
    available = np.bincount(region_of, minlength=len(shares))
    went_unweighed = (available < _FEWEST_DRAWS) & (rough_shares >= _LEAST_SHARE)
    too_few = went_unweighed | (available < shares * size / 4)
    trouble = "the chains left one of the posterior's modes too soon" if too_few.any() else None
    length, chosen = _run_length(shares, errors, size), np.empty((chains, size // chains), np.int64)
    for chain, labels in enumerate(_labels(shares, length, chosen.shape, pilots[0].rng)):
        for k in np.unique(labels):
            own = np.flatnonzero((region_of == k) & (chain_of == chain))
            own = own if len(own) else np.flatnonzero(region_of == k)
            places = np.flatnonzero(labels == k)
            chosen[chain, places] = own[np.arange(len(places)) * len(own) // len(places)]
    evidence = Evidence(float(special.logsumexp(log_masses)), float(np.linalg.norm(shares * errors)))
    return Mixed(picked(draws, chosen.ravel()), evidence, trouble)


def _run_length(shares: Floats, errors: Floats, size: int) -> int:
    """How long a chain stays in a mode, so that its effective sample size owns up to the shares' error."""
    matters = shares * (1 - shares) * size > 0.1
    others = np.sum((shares * errors) ** 2) - (shares * errors) ** 2
    variances = shares**2 * ((1 - shares) ** 2 * errors**2 + others)
    return max(1, round(size * np.max(variances[matters] / (shares * (1 - shares))[matters], initial=0)))


def _labels(shares: Floats, length: int, shape: tuple[int, ...], rng: np.random.Generator) -> Ints:
    """Chains × draws of modes, in exact proportion, and shuffled in runs of `length`."""
    chains, count = shape
    ordered = np.searchsorted(np.cumsum(shares), (np.arange(chains * count) + 0.5) / (chains * count))
    runs = np.arange(count) // length
    shuffled = [np.argsort(rng.random(count)[runs], kind="stable") for _ in range(chains)]
    return np.take_along_axis(ordered.reshape(count, chains).T, np.array(shuffled), axis=1)

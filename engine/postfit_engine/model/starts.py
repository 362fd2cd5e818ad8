"""Places to start climbing a likelihood from."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from postfit_engine.arrays import Floats
from postfit_engine.design.matrices import Design
from postfit_engine.families.base import Family
from postfit_engine.model.basis import quartiles
from postfit_engine.model.copies import sample_of_rows
from postfit_engine.model.likelihood import Likelihood
from postfit_engine.model.scoring import Mode, find_mode
from postfit_engine.run import Run

_SEARCH_ROWS, _SEARCH_CELLS = 400, 4_000_000  # the rows that a search looks at; trials × rows × columns²
_MOST_TRIALS, _REWEIGHTINGS = 40, 12
_MOST_CLIMBS = 4
_ANOTHER_FIT = 0.5  # in residual scales: how far apart two fits are on some row, to count as different


@dataclass(frozen=True)
class Start:
    beta: Floats
    t: Floats  # the family's extra parameters, unconstrained


def allows_outliers(family: Family, design: Design) -> bool:
    """Whether rows, or groups of them, can be written off as noise."""
    return family.heavy_tailed or design.variance_by is not None


def level_start(likelihood: Likelihood, centre: float, has_intercept: bool) -> Start:
    """Gives every row about the same, typical, linear predictor."""
    x, t = likelihood.rows.x, np.array([hyper.start for hyper in likelihood.extras])
    if has_intercept or centre == 0 or not x.shape[1]:
        return Start(np.where(np.arange(x.shape[1]) == 0, centre, 0.0), t)
    return Start(linalg.lstsq(x, np.full(len(x), centre), 1e-9, lapack_driver="gelsy")[0], t)


def robust_starts(likelihood: Likelihood, level: Start, run: Run) -> list[Start]:
    """The distinct peaks of a heavy-tailed likelihood, highest first. Each writes off other rows.

    One climb starts from a level fit, and so takes in every row with leverage. The others start from the best
    of many fits to a part of the rows, as in FAST-LTS (Rousseeuw and Van Driessen 2006).
    """
    x = likelihood.rows.x
    if not x.shape[1]:
        return [level]
    if not likelihood.family.heavy_tailed:  # its groups' variances are not in this likelihood to climb by
        return [*_fits_to_parts(likelihood, level), level]
    # A trace of a prior keeps aliased columns at zero.
    faint = level.beta, np.eye(x.shape[1]) * 1e-40 * math.exp(-2 * level.t[0])
    peaks: list[Mode] = []
    for start in [level, *_fits_to_parts(likelihood, level)]:
        if all(differ(x, start, peak) for peak in peaks):
            mode = find_mode(likelihood, start.beta, start.t, run, faint)
            if all(differ(x, mode, peak) for peak in peaks):
                peaks.append(mode)
    return [Start(peak.beta, peak.t) for peak in sorted(peaks, key=lambda peak: -peak.log_lik)]


def differ(x: Floats, one: Start | Mode, other: Start | Mode) -> bool:
    return bool(
        np.abs(x @ (one.beta - other.beta)).max() > _ANOTHER_FIT * math.exp(min(one.t[0], other.t[0]))
    )


def _fits_to_parts(likelihood: Likelihood, level: Start) -> list[Start]:
    """The best few of many fits under Cauchy errors, all reweighted at once."""
    rows, p = likelihood.rows, len(level.beta)
    chosen = sample_of_rows(np.ones(len(rows)), max(_SEARCH_ROWS, 10 * p))
    root_weight = np.sqrt(rows.observed.weight[chosen])
    x = rows.x[chosen] * root_weight[:, None]
    y = (rows.observed.y - rows.offset)[chosen] * root_weight - x @ level.beta
    weights = _parts(rows.x[chosen], y)
    lowest = math.exp(likelihood.extras[0].bounds[0] + 1)
    for turn in range(_REWEIGHTINGS):
        weighted = weights[:, None, :] * x.T
        gram = weighted @ x
        gram += np.eye(p) * (1e-13 * np.einsum("kjj->kj", gram)[:, None, :] + 1e-100)
        beta = np.linalg.solve(gram, (weighted @ y)[:, :, None])[:, :, 0]
        squares = (y - beta @ x.T) ** 2
        if not turn:
            variance = np.partition(squares, (len(y) + p) // 2 - 1, axis=1)[:, (len(y) + p) // 2 - 1, None]
        variance = np.maximum(variance, lowest**2)
        weights = 2 / (1 + squares / variance)
        variance = np.mean(weights * squares, axis=1, keepdims=True) + lowest**2
    losses = np.sum(np.log(variance) / 2 + np.log1p(squares / variance), axis=1)
    found: list[Start] = []
    for k in np.argsort(losses):
        # With `nu` near 1, so that the first steps keep the same rows written off.
        start = Start(level.beta + beta[k], np.array([math.log(variance[k, 0]) / 2, -1.0])[: len(level.t)])
        if len(found) < _MOST_CLIMBS and all(differ(rows.x, start, other) for other in found):
            found.append(start)
    return found


def _parts(x: Floats, y: Floats) -> Floats:
    """Trials × rows, of 1 for the rows in each part: the most central ones, then a few at random."""
    n, p = x.shape
    both = np.column_stack([x, y])
    lower, median, upper = quartiles(both, np.ones(n))
    # A column without an interquartile range is a rare level, and its rows are not outlying.
    distance = np.abs(both - median) / np.where(upper - lower > 1e-9 * np.abs(median), upper - lower, np.inf)
    in_x, in_y = distance[:, :p].max(axis=1), distance[:, p]
    central = [
        outlying <= np.quantile(outlying, share)
        for outlying, share in ((np.maximum(in_x, in_y), 0.6), (in_x, 0.6), (in_x, 0.9), (in_y, 0.6))
    ]
    trials = min(_MOST_TRIALS, _SEARCH_CELLS // (n * p * p))
    at_random = np.random.default_rng(0).random((trials, n)).argsort(axis=1) <= p
    # The other rows decide only what the part leaves open.
    return np.asarray(np.vstack([central, at_random]) + 1e-6 / (1 + np.maximum(in_x, in_y) ** 2) ** 2)

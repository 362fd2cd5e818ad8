"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al. 2021).

A parameter is sorted once, and the ranks of its folded values come from that order by merging.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from postfit_engine.arrays import Floats, Ints, plain
from postfit_engine.numerics.dense import dot
from postfit_engine.numerics.jit import compiled, kernel

_LONGEST_LAG = 2000  # a chain still correlated this far apart is extrapolated, not summed


def convergence(draws: Floats) -> Floats:
    """From parameters × chains × draws: rows of R-hat, bulk ESS, tail ESS and the ESS of the mean."""
    count, chains, length = draws.shape
    half = length // 2
    if length % 2:
        draws = np.delete(draws, half, axis=2)
    flat = plain(draws.reshape(count, -1))
    out = np.empty((count, 4))
    work = np.empty((3, flat.shape[1])), np.empty(flat.shape[1], np.int64), np.empty(2 * chains)
    _convergence(flat, np.argsort(flat, axis=1), _normal_scores(flat.shape[1]), *work, out)
    return out.T


def autocorrelation(draws: Floats, lags: int) -> Floats:
    """Parameters × (lags + 1), averaged over the chains."""
    out = np.zeros((len(draws), min(lags + 1, draws.shape[2])))
    _autocorrelation(plain(draws), np.empty(draws.shape[2]), out)
    return out


@lru_cache(maxsize=8)
def _normal_scores(size: int) -> Floats:
    """Blom's scores at every whole and half rank, since ties share their mean rank."""
    scores: Floats = ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))
    return scores


@compiled
def _score(ordered: Floats, order: Ints, scores: Floats, out: Floats) -> None:
    first = 0
    for last in range(len(order)):
        if last + 1 == len(order) or ordered[last + 1] != ordered[last]:
            for k in range(first, last + 1):
                out[order[k]] = scores[first + last]
            first = last + 1


@compiled
def _centre_chains(series: Floats, means: Floats) -> tuple[float, float]:
    """Take each chain's mean out. Returns the within-chain and the pooled estimate of the variance."""
    chains = len(means)
    length, grand, between = len(series) // chains, 0.0, 0.0
    for c in range(chains):
        chain, total = series[c * length : (c + 1) * length], 0.0
        for s in range(length):
            total += chain[s]
        means[c] = mean = total / length
        grand += mean / chains
        for s in range(length):
            chain[s] -= mean
    for c in range(chains):
        between += (means[c] - grand) ** 2 / (chains - 1)
    squares = dot(series, series)
    return squares / (chains * (length - 1)), squares / len(series) + between


@compiled
def _correlation(series: Floats, chains: int, lag: int, within: float, pooled: float) -> float:
    length, total = len(series) // chains, 0.0
    for c in range(chains):
        total += dot(series[c * length + lag : (c + 1) * length], series[c * length :])
    return 1 - (within - total / len(series)) / pooled


@compiled
def _rhat_and_ess(series: Floats, means: Floats) -> tuple[float, float]:
    """Sums the autocorrelations by Geyer's initial monotone sequence, working out only those it needs."""
    within, pooled = _centre_chains(series, means)
    size, chains = len(series), len(means)
    if not pooled > 0:
        return math.nan, float(size)
    length, lag, total, ceiling = size // chains, 0, 0.0, math.inf
    even, odd = 1.0, _correlation(series, chains, 1, within, pooled)
    while lag + 1 < length - 3 and even + odd > 0:
        ceiling = min(ceiling, even + odd)
        total, lag = total + ceiling, lag + 2
        if lag > _LONGEST_LAG:
            total += ceiling * (length - lag) / 2
            break
        even = _correlation(series, chains, lag, within, pooled)
        odd = _correlation(series, chains, lag + 1, within, pooled)
    time = 2 * total - 1 + (even if even > 0 or even + odd >= 0 else 0.0)
    return math.sqrt(pooled / within), size / max(time, 1 / math.log10(size))


@kernel
def _convergence(
    flat: Floats, orders: Ints, scores: Floats, work: Floats, folded_order: Ints, means: Floats, out: Floats
) -> None:
    ordered, folded, series, size = work[0], work[1], work[2], flat.shape[1]
    for j in range(len(flat)):
        values, order = flat[j], orders[j]
        for k in range(size):
            ordered[k] = values[order[k]]
        _score(ordered, order, scores, series)
        rhat, out[j, 1] = _rhat_and_ess(series, means)

        below, above = size // 2 - 1, size // 2
        median = (ordered[below] + ordered[above]) / 2
        for k in range(size):
            down = median - ordered[below] if below >= 0 else math.inf
            up = ordered[above] - median if above < size else math.inf
            lower = int((below >= 0 and not up < down) or above >= size)
            folded[k], folded_order[k] = min(down, up), order[above + lower * (below - above)]
            below, above = below - lower, above + 1 - lower
        _score(folded, folded_order, scores, series)
        within, pooled = _centre_chains(series, means)
        out[j, 0] = math.sqrt(pooled / within) if pooled / within > rhat * rhat else rhat

        out[j, 2] = math.inf
        for probability in (0.05, 0.95):
            threshold = ordered[int(probability * (size - 1))]
            for s in range(size):
                series[s] = 1.0 if values[s] <= threshold else 0.0
            out[j, 2] = min(out[j, 2], _rhat_and_ess(series, means)[1])

        unit = 1 / (ordered[size - 1] - ordered[0] + 1e-300)
        for s in range(size):
            series[s] = (values[s] - median) * unit
        out[j, 3] = _rhat_and_ess(series, means)[1]


@kernel
def _autocorrelation(draws: Floats, centred: Floats, out: Floats) -> None:
    count, chains, length = draws.shape
    for j in range(count):
        for c in range(chains):
            total = 0.0
            for s in range(length):
                total += draws[j, c, s]
            for s in range(length):
                centred[s] = draws[j, c, s] - total / length
            squares = dot(centred, centred)
            for lag in range(out.shape[1]):
                out[j, lag] += dot(centred[lag:], centred) / squares / chains

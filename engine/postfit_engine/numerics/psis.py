"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

import math

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.numerics.elementary import exp, log
from postfit_engine.numerics.jit import compiled, kernel

_SHORTEST_TAIL = 5


def pareto_smoothed(log_lik: Floats) -> tuple[Floats, Floats]:
    """From rows × draws, each row's leave-one-out log density and the Pareto k of its weights."""
    rows, draws = log_lik.shape
    tail = int(min(draws / 5, 3 * math.sqrt(draws)))
    arranged = np.ascontiguousarray(np.partition(log_lik, tail, axis=1))
    arranged[:, :tail] = np.sort(arranged[:, :tail], axis=1)
    elpd, k = np.empty(rows), np.empty(rows)
    log_survival = np.log((np.arange(tail) + 0.5) / tail)
    _smooth(arranged, log_survival, np.empty(tail), np.empty((2, 30 + int(math.sqrt(tail)))), elpd, k)
    return elpd, k


@compiled
def _mean_log1p(factor: float, values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += log(1 + factor * values[i])
    return total / len(values)


@compiled
def _fit_pareto(excess: Floats, work: Floats) -> tuple[float, float]:
    """Shape and scale from falling excesses, by the posterior mean of Zhang and Stephens (2009)."""
    n, candidates, profile = len(excess), work[0], work[1]
    quartile, best = excess[n - int(n / 4 + 0.5)], -math.inf
    for j in range(len(candidates)):
        candidates[j] = 1 / excess[0] + (1 - math.sqrt(len(candidates) / (j + 0.5))) / (3 * quartile)
        shape = _mean_log1p(-candidates[j], excess)
        profile[j] = n * (log(-candidates[j] / shape) - shape - 1)
        best = max(best, profile[j])
    total = weighted = 0.0
    for j in range(len(candidates)):
        total += exp(profile[j] - best)
        weighted += exp(profile[j] - best) * candidates[j]
    shape = _mean_log1p(-weighted / total, excess)
    return (n * shape + 5) / (n + 10), -shape * total / weighted


@kernel
def _smooth(
    arranged: Floats, log_survival: Floats, excess: Floats, work: Floats, elpd: Floats, k: Floats
) -> None:
    """Each row of `arranged` starts with its lowest log-likelihoods, the largest weights, in order."""
    tail = len(excess)
    for i in range(len(arranged)):
        row = arranged[i]
        lowest, cutoff = row[0], exp(row[0] - row[tail])
        for s in range(tail):
            excess[s] = exp(lowest - row[s]) - cutoff
        shape, scale = _fit_pareto(excess, work) if tail >= _SHORTEST_TAIL else (math.inf, 0.0)
        fitted = math.isfinite(shape) and scale > 0
        k[i] = shape if fitted else math.inf
        # An unsmoothed weight times its likelihood is exp(lowest), the same for every draw.
        weights, products = 0.0, float(len(row) - tail)
        body = row[tail:]
        for s in range(len(body)):
            weights += exp(lowest - body[s])
        for s in range(tail):
            smoothed = min(cutoff + scale * (exp(-shape * log_survival[s]) - 1) / shape, 1.0)
            weight = smoothed if fitted else excess[s] + cutoff
            weights += weight
            products += weight * exp(row[s] - lowest)
        elpd[i] = lowest + log(products / weights)

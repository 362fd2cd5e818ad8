"""Bridge sampling (Meng and Wong 1996): the ratio of two densities' normalising constants."""

import math

import numpy as np
from scipy import optimize
from scipy.special import expit

from postfit_engine.arrays import Floats


def log_ratio(at_first: Floats, at_second: Floats) -> tuple[float, float]:
    """log(Z₁/Z₂) and its standard error, from log(q₁/q₂) at draws from the first and from the second.

    The draws may be a Markov chain's, in order.
    """
    finite = np.concatenate([at_first, at_second])
    finite = finite[np.isfinite(finite)]
    if not (np.isfinite(at_first).all() and np.isfinite(at_second).any()):
        return math.nan, math.inf
    odds = math.log(len(at_first) / len(at_second))

    def mistaken(estimate: float) -> tuple[Floats, Floats]:
        """Each draw's probability of having come from the other density."""
        return expit(estimate - at_first - odds), expit(at_second + odds - estimate)

    def imbalance(estimate: float) -> float:
        first, second = mistaken(estimate)
        return float(first.sum() - second.sum())

    margin = 50 + np.abs(finite).max()
    estimate = optimize.brentq(
        imbalance, finite.min() - margin, finite.max() + margin, xtol=1e-6, maxiter=2000
    )
    parts = mistaken(estimate)
    overlap = parts[0].sum()
    if overlap < 1:  # the two samples have nothing in common
        return estimate, math.inf
    return estimate, math.sqrt(sum(_variance_of_mean(part) / part.mean() ** 2 for part in parts))


def _variance_of_mean(series: Floats) -> float:
    """By batch means, which allows for autocorrelation."""
    batches = max(2, min(40, len(series) // 5))
    means = series[: len(series) // batches * batches].reshape(batches, -1).mean(axis=1)
    return float(means.var(ddof=1) / batches)

"""One pass over rows × draws, for everything that needs each row's log-likelihood at each draw."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.families.base import Family
from postfit_engine.families.kernels import Extras, log_lik_of_block
from postfit_engine.model.rows import Rows
from postfit_engine.numerics.elementary import exp
from postfit_engine.numerics.jit import kernel
from postfit_engine.numerics.psis import pareto_smoothed
from postfit_engine.run import Run


@dataclass(frozen=True)
class Pointwise:
    """One entry a row, for one copy of it.

    `pareto_k` is NaN where the weights are too even to have a tail, or are not used.
    """

    mean: Floats
    variance: Floats
    lppd: Floats
    elpd_loo: Floats
    pareto_k: Floats


def score_rows(
    family: Family, rows: Rows, copies: Floats, latent: Floats, extras: Extras, run: Run, smooth: bool = True
) -> tuple[Pointwise, Floats]:
    """`rows` has one copy of each. Also returns the log-likelihood of all copies, at each draw."""
    table, loop = np.empty((len(rows), 5)), family.link.loops.across_draws

    def score(blocks: Iterator[tuple[slice, Floats]]) -> Floats:
        total, buffer = np.zeros(latent.shape[1]), np.empty((0, 0))
        for block, eta in blocks:
            buffer = buffer[: len(eta)] if len(buffer) else np.empty_like(eta)
            log_lik_of_block(loop, rows.observed, block.start, eta, extras, buffer)
            describe(buffer, table[block], smooth)
            total += copies[block] @ buffer
        return total

    total = np.sum(rows.scan(latent, score, run), axis=0)
    constant = family.constant(rows.observed)
    mean, variance, lppd, elpd, k = table.T
    return Pointwise(
        mean + constant, variance.copy(), lppd + constant, elpd + constant, k.copy()
    ), total + copies @ constant


def describe(log_lik: Floats, out: Floats, smooth: bool = True) -> None:
    """Fill `out` with the fields of `Pointwise` for rows × draws."""
    _describe(log_lik, out)
    # Smoothing changes only the largest weights, so where none stands out it would change nothing.
    uneven = ~(out[:, 4] < min(10, math.sqrt(log_lik.shape[1]) / 3))
    out[:, 4] = np.nan
    if smooth and uneven.any():
        out[uneven, 3], out[uneven, 4] = pareto_smoothed(log_lik[uneven])


def log_mean_likelihood(log_lik: Floats) -> Floats:
    table = np.empty((len(log_lik), 5))
    _describe(log_lik, table)
    return table[:, 2]


@kernel
def _describe(log_lik: Floats, out: Floats) -> None:
    """The last column gets a bound on the largest importance weight, as a multiple of the mean one."""
    size = log_lik.shape[1]
    for i in range(len(log_lik)):
        row, mean = log_lik[i], 0.0
        for s in range(size):
            mean += row[s]
        mean /= size
        squares = likelihood = weights = eighth_powers = 0.0
        for s in range(size):
            deviation = row[s] - mean
            ratio = exp(deviation)
            weight = 1 / ratio
            squares += deviation * deviation
            likelihood += ratio
            weights += weight
            eighth_powers += ((weight * weight) ** 2) ** 2
        out[i, 0], out[i, 1] = mean, squares / (size - 1)
        out[i, 2], out[i, 3] = mean + math.log(likelihood / size), mean - math.log(weights / size)
        out[i, 4] = eighth_powers**0.125 * size / weights
        if not likelihood < 1e300:  # a few draws fit so badly that the mean is no place to measure from
            highest, likelihood = -math.inf, 0.0
            for s in range(size):
                highest = max(highest, row[s])
            for s in range(size):
                likelihood += exp(row[s] - highest)
            out[i, 2] = highest + math.log(likelihood / size)

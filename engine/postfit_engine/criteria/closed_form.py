"""Pointwise criteria of a Gaussian linear model, by quadrature over σ and λ and with no draws.

Given those, a row's linear predictor is normal, so its expected likelihood and its leave-one-out
density have closed forms. They are exact on 12 rows, and on a million they cost O(p²) a row.
"""

import math

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.criteria.pointwise import Pointwise
from postfit_engine.numerics.elementary import LOG_2PI, exp, log
from postfit_engine.numerics.jit import compiled, kernel
from postfit_engine.run import Run, spans
from postfit_engine.samplers.base import Sample
from postfit_engine.samplers.linear import LinearSampler


def integrate_rows(sampler: LinearSampler, run: Run) -> Pointwise:
    """`pareto_k` is infinite for a row without which σ would lie outside the grid."""
    rows, (nodes, log_weights, rim) = sampler.model.data.scored_rows, sampler.nodes
    y, _, weight = rows.observed
    noise, weights = np.exp(2 * sampler.spectrum.logs(nodes)[0]), np.exp(log_weights)
    table = np.empty((len(rows), 5))

    def integrate(part: slice) -> None:
        work = np.empty((2, len(noise)))
        for block, centre, variance in sampler.row_moments(part):
            _integrate(
                y[block],
                weight[block],
                centre,
                variance,
                noise,
                log_weights,
                weights,
                rim,
                work,
                table[block],
            )

    run.map(
        integrate, spans(len(rows), (1 << 28) // ((len(noise) + rows.x.shape[1]) * (rows.x.shape[1] + 100)))
    )
    return Pointwise(*table.T.copy())


def total_log_lik(sampler: LinearSampler, sample: Sample) -> Floats:
    """At each draw, from the reduced data."""
    data, log_sigma = sampler.model.data, sampler.spectrum.logs(sample.hyper)[0]
    misfit = data.reduction.r @ sample.latent - data.reduction.target[:, None]
    squares = np.einsum("ks,ks->s", misfit, misfit)
    total: Floats = data.constant - len(data.rows) * log_sigma - squares * np.exp(-2 * log_sigma) / 2
    return total


@compiled
def _log_sum(terms: Floats, rim: Floats) -> tuple[float, float]:
    """log Σ exp, and the share of that sum that lies on the rim."""
    highest, total, outer = -math.inf, 0.0, 0.0
    for k in range(len(terms)):
        highest = max(highest, terms[k])
    for k in range(len(terms)):
        term = exp(terms[k] - highest)
        total += term
        outer += term * rim[k]
    return highest + math.log(total), outer / total


@kernel
def _integrate(
    y: Floats,
    weight: Floats,
    centre: Floats,
    variance: Floats,
    noise: Floats,
    log_weights: Floats,
    weights: Floats,
    rim: Floats,
    work: Floats,
    out: Floats,
) -> None:
    fitted, left_out = work[0], work[1]
    for i in range(len(y)):
        mean = second = 0.0
        for k in range(len(noise)):
            precision = weight[i] / noise[k]
            misfit, leverage = precision * (y[i] - centre[i, k]) ** 2, precision * variance[i, k]
            height = (log(precision) - LOG_2PI) / 2
            expected = height - (misfit + leverage) / 2
            mean += weights[k] * expected
            second += weights[k] * (expected * expected + leverage * (misfit + leverage / 2))
            fitted[k] = log_weights[k] + height - (log(1 + leverage) + misfit / (1 + leverage)) / 2
            density = height + (log(1 - leverage) - misfit / (1 - leverage)) / 2
            # Where a row alone decides its own fit, this is rounding error and not a density.
            left_out[k] = log_weights[k] - density if leverage < 1 - 1e-11 else -math.inf
        inverse, outside = _log_sum(left_out, rim)
        out[i, 0], out[i, 1], out[i, 2] = mean, max(second - mean * mean, 0.0), _log_sum(fitted, rim)[0]
        out[i, 3], out[i, 4] = -inverse, math.nan if outside < 0.02 else math.inf

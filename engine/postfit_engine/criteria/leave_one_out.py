"""Repairs the rows for which plain importance sampling cannot be trusted.

First the parameters that such a row decides are integrated out. A row still in doubt gets a refit.
Both stop at a budget, and what is left is reported.
"""

import numpy as np

from postfit_engine.arrays import Bools, Floats, Ints
from postfit_engine.criteria.pointwise import Pointwise, describe
from postfit_engine.errors import ModelError
from postfit_engine.families.kernels import log_lik_of_block
from postfit_engine.model.likelihood import extras_of
from postfit_engine.model.model import Model
from postfit_engine.numerics import bridge
from postfit_engine.run import Run
from postfit_engine.samplers.base import Sample, Sampler
from postfit_engine.samplers.choice import choose
from postfit_engine.spec.model import SamplerSpec

_DOUBTFUL, _UNRELIABLE = 0.5, 0.7  # Pareto k: the weights' variance is infinite; PSIS fails
_LEAST_BUDGET = 2.0
_REFIT_DRAWS = 500
_LARGEST_ERROR = 0.3


def repair(sampler: Sampler, sample: Sample, pointwise: Pointwise, run: Run) -> tuple[int, Bools]:
    """Correct `pointwise` in place. Returns how many rows were repaired, and which are still unreliable."""
    elpd, k = pointwise.elpd_loo, pointwise.pareto_k
    budget = max(_LEAST_BUDGET, 0.4 * sampler.work, 2e-8 * len(k) * sample.size)
    touched = np.zeros(len(k), dtype=np.bool_)
    # k is itself noisy, so a log-likelihood that varies widely is cause enough.
    suspect = (k > _DOUBTFUL) | ((k > 0) & (pointwise.variance > 1))
    # Where that is common, as with one row a group, the rows that passed were only lucky.
    doubtful = _worst_first(k, ~np.isnan(k) if suspect.mean() > 0.25 else suspect)
    for integrate in sampler.integrators():
        for rows, log_lik in (
            integrate(sample, doubtful, budget, run.between(0, 0.5)) if len(doubtful) else ()
        ):
            table = np.empty((len(rows), 5))
            describe(log_lik, table)
            better = np.isfinite(table[:, 3]) & ~(table[:, 4] > np.maximum(k[rows], _DOUBTFUL))
            elpd[rows[better]], k[rows[better]], touched[rows[better]] = (
                table[better, 3],
                table[better, 4],
                True,
            )
        doubtful = _worst_first(k, k > _UNRELIABLE)
    remaining = _worst_first(k, k > _UNRELIABLE)
    refit_work = 5e-3 + sampler.work * min(1.0, 0.2 + 4 * _REFIT_DRAWS / sample.size)
    if len(remaining) * refit_work > 2 * sampler.work:  # long refits pay only if they leave no row in doubt
        remaining = remaining[: int(_LEAST_BUDGET / refit_work)]
    for position, row in enumerate(remaining.tolist()):
        part = run.between(0.5 + position / (2 * len(remaining)), 0.5 + (position + 1) / (2 * len(remaining)))
        if np.isfinite(refitted := _by_refit(sampler, sample, row, part)):
            elpd[row], k[row], touched[row] = refitted, np.nan, True
    unreliable = (k > _UNRELIABLE) | ~np.isfinite(elpd)
    return int(np.sum(touched & ~unreliable)), unreliable


def _worst_first(k: Floats, wanted: Bools) -> Ints:
    rows = np.flatnonzero(wanted)
    return rows[np.argsort(-k[rows], kind="stable")]


def _by_refit(sampler: Sampler, sample: Sample, row: int, run: Run) -> float:
    """p(y_i | other rows) is the ratio of two normalising constants. NaN where it cannot be had."""
    if sampler.model.data.n == 1:
        return sampler.evidence(sample, run).log_value if sampler.model.has_evidence else np.nan
    try:
        smaller = choose(
            sampler.model.without(row), SamplerSpec(draws=_REFIT_DRAWS), sampler.rng, run.between(0, 0.2)
        )
    except ModelError:  # without this row, the posterior is improper
        return np.nan
    if smaller.independent and sampler.independent:
        return sampler.evidence(sample, run).log_value - smaller.evidence(sample, run).log_value
    without = smaller.draw(sample.thin, run.between(0.2, 1))
    value, error = bridge.log_ratio(
        *(log_lik_of_row(sampler.model, draws, row) for draws in (sample, without))
    )
    return value if error < _LARGEST_ERROR and without.trouble is None else np.nan


def log_lik_of_row(model: Model, sample: Sample, row: int) -> Floats:
    data = model.data
    one = data.scored_rows.take(np.array([row]))
    eta, extras = one.eta(sample.latent), extras_of(data.extras, sample.hyper, one, sample.group_sigmas)
    out = np.empty_like(eta)
    log_lik_of_block(data.family.link.loops.across_draws, one.observed, 0, eta, extras, out)
    log_lik: Floats = out[0] + data.family.constant(one.observed)
    return log_lik

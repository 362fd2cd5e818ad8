"""Advice on single rows."""

from collections.abc import Iterator

import numpy as np

from postfit_engine.arrays import Bools, Floats, Ints
from postfit_engine.criteria.assess import Assessment
from postfit_engine.criteria.leave_one_out import log_lik_of_row
from postfit_engine.errors import listed
from postfit_engine.model.copies import average, sample_of_rows
from postfit_engine.model.data import Data
from postfit_engine.model.likelihood import extras_of
from postfit_engine.sampling import Sampled

_NOTICEABLE = 0.5  # posterior sds


def influential(sampled: Sampled, assessment: Assessment) -> Iterator[str]:
    """Rows that the fit explains far better than it would without them."""
    data, pointwise = sampled.sampler.model.data, assessment.pointwise
    gain, copies = np.nan_to_num(pointwise.lppd - pointwise.elpd_loo, posinf=0), data.copies
    # With few rows for each parameter, large gains are normal.
    usual = 3 + 60 / max(data.n * (1 - average(gain.clip(0, 1), copies)), 1)
    usual += 10 * np.median(gain[sample_of_rows(copies, 10_000)])
    dominant = gain > max(float(usual), 0.1 * float(copies @ gain))
    if not dominant.any():
        return
    names, change = sampled.names, _change_without(sampled, np.flatnonzero(dominant))
    moving = np.flatnonzero(change >= min(_NOTICEABLE, change.max()))
    moving = moving[np.lexsort((-change[moving], moving >= len(names.shared)))]
    p, design = len(data.design.columns), data.design
    steady = " The coefficients would hardly change." if p and moving.min() >= p else ""
    plain = design.known_sd is None and design.variance_by is None and data.error_covariance is None
    robust = " If they are real outliers, use the student_t family." if data.family.normal and plain else ""
    yield (
        f"Row(s) {_row_numbers(data, dominant)} weigh far more than the others: without them, "
        f"{listed([names.all[j] for j in moving], 5)} would move.{steady} Check them for errors, and compare "
        f"with a fit that leaves them out.{robust}"
    )


def _change_without(sampled: Sampled, rows: Ints) -> Floats:
    """Roughly how far each parameter's posterior would shift or widen, in its sds.

    To first order the shift is minus its covariance with those rows' log-likelihood. A row that decides a
    share h of its own fit has 1 / (1 − h) times that effect.
    """
    model, sample = sampled.sampler.model, sampled.sample
    draws, sd = sampled.draws.reshape(len(sampled.draws), -1), sampled.summary["sd"]
    shift, widening = np.zeros((2, len(draws)))
    for row in rows.tolist():
        one = model.data.scored_rows.take(np.array([row]))
        eta, log_lik = one.eta(sample.latent)[0], log_lik_of_row(model, sample, row)
        extras = extras_of(model.data.extras, sample.hyper, one, sample.group_sigmas)
        information = model.data.family.information(eta, one.observed, extras.a[extras.a_of_row[0]], extras.b)
        own_share = min(eta.var() * information.mean(), 0.9)
        shift -= draws @ (log_lik - log_lik.mean()) / len(eta) / sd / (1 - own_share)
        widening += (draws @ (eta - eta.mean()) / len(eta) / sd) ** 2 * information.mean() / (1 - own_share)
    return np.asarray(np.nan_to_num(np.hypot(shift, np.sqrt(1 + widening) - 1)))


def unreliable(data: Data, rows: Bools) -> Iterator[str]:
    if rows.any():
        # Cross-validation is refused for a level with one row, which is the commonest cause.
        yield (
            f"Leave-one-out could not be made reliable for {rows.sum()} row(s): {_row_numbers(data, rows)}. "
            "elpd_loo may be too high. Merge any level that has a single row, and cross-validate."
        )


def _row_numbers(data: Data, chosen: Bools) -> str:
    return listed((data.design.rows[chosen] + 1).tolist())

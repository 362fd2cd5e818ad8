"""Every criterion of a fit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from postfit_engine.arrays import Bools, Floats
from postfit_engine.criteria import closed_form
from postfit_engine.criteria.leave_one_out import repair
from postfit_engine.criteria.pointwise import Pointwise, score_rows
from postfit_engine.families.kernels import Extras, log_lik_of_block
from postfit_engine.model.likelihood import extras_of
from postfit_engine.model.model import Model
from postfit_engine.results.fit import Criteria
from postfit_engine.run import Run
from postfit_engine.samplers.base import Evidence, Sample, Sampler, evenly_spaced
from postfit_engine.samplers.linear import LinearSampler

_CLOSED_FORM_FROM = 5_000_000  # rows × draws; below this, WAIC and DIC are those of the stored draws
_EVIDENCE_WORK = 0.03  # more than this waits until a comparison asks
LARGEST_EVIDENCE_ERROR = 1.0
_NO_EVIDENCE = Evidence(math.nan, math.nan)


@dataclass(frozen=True)
class Assessment:
    criteria: Criteria
    pointwise: Pointwise
    unreliable: Bools
    fitted: Floats  # each row's expected response
    log_lik: Floats  # at each draw


def assess(sampler: Sampler, sample: Sample, n_parameters: int, run: Run) -> Assessment:
    model, data = sampler.model, sampler.model.data
    extras = extras_of(data.extras, sample.hyper, data.rows, sample.group_sigmas)
    pointwise, log_lik = _score(sampler, sample, extras, run.between(0, 0.7))
    repaired, unreliable = repair(sampler, sample, pointwise, run.between(0.7, 0.9))
    fitted, r2 = _fit_of_mean(model, sample, run.between(0.9, 1))
    cheap = model.has_evidence and sampler.evidence_work() < _EVIDENCE_WORK
    evidence = evidence_of(sampler, sample, run.between(1, 1)) if cheap else _NO_EVIDENCE

    n, at_mean = len(data.rows), _log_lik_at_mean(model, sample, extras)
    lppd, elpd = float(pointwise.lppd.sum()), float(pointwise.elpd_loo.sum())
    expected = float(pointwise.mean.sum())
    p_dic = 2 * (at_mean - (expected if data.error_covariance is None else float(log_lik.mean())))
    p_waic, p_waic1 = float(pointwise.variance.sum()), 2 * (lppd - expected)
    criteria = Criteria(
        log_lik_at_mean=at_mean,
        p_dic=p_dic,
        dic=2 * (p_dic - at_mean),
        lppd=lppd,
        p_waic=p_waic,
        waic=2 * (p_waic - lppd),
        p_waic1=p_waic1,
        waic1=2 * (p_waic1 - lppd),
        bic=n_parameters * math.log(n) - 2 * at_mean,
        aic=None if model.has_levels or data.classical is None else data.classical.aic,
        mse=float(np.mean((data.plain_rows.observed.y - fitted) ** 2)),
        r2=r2,
        elpd_loo=elpd,
        elpd_loo_se=standard_error_of_sum(pointwise.elpd_loo),
        p_loo=lppd - elpd,
        loo_repaired=repaired,
        loo_unreliable=int(unreliable.sum()),
        log_evidence=evidence.log_value,
        log_evidence_error=evidence.error,
    )
    return Assessment(criteria, pointwise, unreliable, fitted, log_lik)


def standard_error_of_sum(values: Floats) -> float:
    return math.sqrt(len(values) * values.var(ddof=1)) if len(values) > 1 else math.nan


def evidence_of(sampler: Sampler, sample: Sample, run: Run) -> Evidence:
    """NaN where the estimate is too rough to mean anything."""
    evidence = sampler.evidence(sample, run)
    return evidence if evidence.error <= LARGEST_EVIDENCE_ERROR else _NO_EVIDENCE


def _score(sampler: Sampler, sample: Sample, extras: Extras, run: Run) -> tuple[Pointwise, Floats]:
    data = sampler.model.data
    if isinstance(sampler, LinearSampler):
        pointwise = closed_form.integrate_rows(sampler, run.between(0, 0.8))
        if len(data.rows) * sample.size < _CLOSED_FORM_FROM:
            drawn, _ = score_rows(
                data.family, data.scored_rows, sample.latent, extras, run.between(0.8, 1), False
            )
            pointwise = replace(drawn, elpd_loo=pointwise.elpd_loo, pareto_k=pointwise.pareto_k)
        return pointwise, closed_form.total_log_lik(sampler, sample)
    pointwise, log_lik = score_rows(data.family, data.scored_rows, sample.latent, extras, run)
    if data.error_covariance is not None:
        _, log_lik = score_rows(data.family, data.rows, sample.latent, extras, run.between(1, 1), False)
    return pointwise, log_lik


def _log_lik_at_mean(model: Model, sample: Sample, extras: Extras) -> float:
    """At the posterior mean of the coefficients, the effects and the variances (so not of σ or a shape)."""
    family, rows = model.data.family, model.data.rows
    power = 2.0 if family.has_sigma else -1.0
    a = np.mean(extras.a**power, axis=1, keepdims=True) ** (1 / power)
    at_mean = Extras(a, np.log(a), extras.b.mean(keepdims=True), extras.a_of_row)
    eta = rows.eta(sample.latent.mean(axis=1, keepdims=True))
    log_lik = np.empty_like(eta)
    log_lik_of_block(family.link.loops.across_draws, rows.observed, 0, eta, at_mean, log_lik)
    return float(log_lik.sum()) + model.data.constant


def _fit_of_mean(model: Model, sample: Sample, run: Run) -> tuple[Floats, float]:
    """Each row's expected response, and the Bayesian R² of Gelman et al. (2019) from residuals.

    Both vary little from draw to draw, so a large fit uses some of the draws, moved to have the mean of all.
    """
    rows, to_mean = model.data.plain_rows, model.data.family.link.to_mean
    latent = sample.latent.take(evenly_spaced(sample.size, max(32, 100_000 // len(rows))), axis=1)
    latent += sample.latent.mean(axis=1, keepdims=True) - latent.mean(axis=1, keepdims=True)
    y, size, _ = rows.observed
    fitted, middle = np.empty(len(rows)), y.mean()

    def add_up(blocks: Iterator[tuple[slice, Floats]]) -> Floats:
        sums = np.zeros((3, latent.shape[1]))
        for block, eta in blocks:
            mean = to_mean(eta) * size[block, None]
            fitted[block] = mean.mean(axis=1)
            mean -= middle
            sums += mean.sum(axis=0), np.einsum("is,is->s", mean, mean), (y[block] - middle) @ mean
        return sums

    first, second, with_y = np.sum(rows.scan(latent, add_up, run), axis=0) / len(rows)
    explained = np.maximum(second - first**2, 0)
    return fitted, float(np.mean(explained / (2 * explained + y.var() - 2 * with_y)))

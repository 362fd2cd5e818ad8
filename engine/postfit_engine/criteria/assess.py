"""Every criterion of a fit."""

import math
from dataclasses import dataclass, replace

import numpy as np

from postfit_engine.arrays import Bools, Floats
from postfit_engine.criteria import closed_form
from postfit_engine.criteria.expected import expected_responses
from postfit_engine.criteria.leave_one_out import repair
from postfit_engine.criteria.pointwise import Pointwise, score_rows
from postfit_engine.families.kernels import Extras, log_lik_of_block
from postfit_engine.model.copies import average, standard_error_of_sum
from postfit_engine.model.likelihood import extras_of
from postfit_engine.model.model import Model
from postfit_engine.results.fit import Criteria
from postfit_engine.run import Run
from postfit_engine.samplers.base import Evidence, Sample, Sampler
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
    fitted, r2 = expected_responses(data, sample, run.between(0.9, 1))
    cheap = model.has_evidence and sampler.evidence_work() < _EVIDENCE_WORK
    evidence = evidence_of(sampler, sample, run.between(1, 1)) if cheap else _NO_EVIDENCE

    copies, at_mean = data.copies, _log_lik_at_mean(model, sample, extras)
    lppd, elpd = float(copies @ pointwise.lppd), float(copies @ pointwise.elpd_loo)
    expected = float(copies @ pointwise.mean)
    p_dic = 2 * (at_mean - (expected if data.error_covariance is None else float(log_lik.mean())))
    p_waic, p_waic1 = float(copies @ pointwise.variance), 2 * (lppd - expected)
    criteria = Criteria(
        log_lik_at_mean=at_mean,
        p_dic=p_dic,
        dic=2 * (p_dic - at_mean),
        lppd=lppd,
        p_waic=p_waic,
        waic=2 * (p_waic - lppd),
        p_waic1=p_waic1,
        waic1=2 * (p_waic1 - lppd),
        bic=n_parameters * math.log(data.n) - 2 * at_mean,
        aic=None if model.has_levels or data.classical is None else data.classical.aic,
        mse=average((data.plain_rows.observed.y - fitted) ** 2, copies),
        r2=r2,
        elpd_loo=elpd,
        elpd_loo_se=standard_error_of_sum(pointwise.elpd_loo, copies),
        p_loo=lppd - elpd,
        loo_repaired=repaired,
        loo_unreliable=int(unreliable.sum()),
        log_evidence=evidence.log_value,
        log_evidence_error=evidence.error,
    )
    return Assessment(criteria, pointwise, unreliable, fitted, log_lik)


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
                data.family, data.scored_rows, data.copies, sample.latent, extras, run.between(0.8, 1), False
            )
            pointwise = replace(drawn, elpd_loo=pointwise.elpd_loo, pareto_k=pointwise.pareto_k)
        return pointwise, closed_form.total_log_lik(sampler, sample)
    pointwise, log_lik = score_rows(data.family, data.scored_rows, data.copies, sample.latent, extras, run)
    if data.error_covariance is not None:
        _, log_lik = score_rows(
            data.family, data.rows, data.copies, sample.latent, extras, run.between(1, 1), False
        )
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

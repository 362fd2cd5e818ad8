"""Several fits of one response, side by side."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from scipy import optimize, special

from postfit_engine.analyses.predictive import fitted_copies
from postfit_engine.arrays import Bools, Floats
from postfit_engine.criteria.assess import evidence_of
from postfit_engine.design.build import relearn_design
from postfit_engine.errors import ModelError, listed
from postfit_engine.fitted import FittedModel
from postfit_engine.fitting import draw_posterior
from postfit_engine.model.copies import standard_error_of_sum
from postfit_engine.results.analyses import ComparedModel, Comparison
from postfit_engine.results.base import Notice
from postfit_engine.results.fit import FitResult
from postfit_engine.run import Run, Stopwatch, quiet_numerics
from postfit_engine.samplers.base import Evidence

# A lead smaller than this many standard errors, or than this outright, could be chance (Sivula et al. 2025).
_CLEAR_ERRORS, _CLEAR_LEAD = 2.0, 4.0
_COPIED = {"elpd_loo", "elpd_loo_se", "p_loo", "dic", "waic", "waic1", "bic", "aic", "mse", "r2"}


@dataclass(frozen=True)
class Candidate:
    fit_id: str
    name: str | None
    model: FittedModel
    result: FitResult
    elpd_loo: Floats  # pointwise, summed over each row's copies
    load_table: Callable[[], pa.Table]

    @property
    def label(self) -> str:
        return f"'{self.name or self.model.spec.formula[:80]}'"


@quiet_numerics()
def compare(candidates: Sequence[Candidate], run: Run) -> Comparison:
    """The fits have been through `admission.check_comparison`."""
    given = {fit.fit_id: fit.name for fit in candidates}
    if len({fit.label for fit in candidates}) < len(candidates):
        candidates = [replace(fit, name=f"{fit.name or 'fit'} {fit.fit_id}") for fit in candidates]
    if undefined := [fit.label for fit in candidates if not np.isfinite(fit.elpd_loo).all()]:
        raise ModelError(
            f"Leave-one-out is undefined for some rows of {listed(undefined)}: without such a row, an "
            "improper prior leaves a coefficient undetermined. Refit with a proper prior, such as weak."
        )
    copies = _copies(candidates, run)
    ranked = sorted(candidates, key=lambda fit: -fit.elpd_loo.sum())
    evidences = _evidences(ranked, run)
    log_evidence = np.array([evidence.log_value for evidence in evidences])
    usable = _on_one_scale([fit.model for fit in ranked], np.isfinite(log_evidence))
    factors = np.where(usable, log_evidence - log_evidence[usable.argmax()], np.nan)
    probabilities = np.full(len(ranked), np.nan)
    if usable.sum() > 1:
        probabilities[usable] = special.softmax(log_evidence[usable])
    weights = stacking_weights(np.array([fit.elpd_loo / copies for fit in ranked]), copies)
    models = [
        ComparedModel(
            fit_id=fit.fit_id,
            name=given[fit.fit_id],
            formula=fit.model.spec.formula,
            converged=fit.result.converged,
            elpd_diff=float(np.sum(fit.elpd_loo - ranked[0].elpd_loo)),
            elpd_diff_se=standard_error_of_sum((fit.elpd_loo - ranked[0].elpd_loo) / copies, copies),
            stacking_weight=weights[k],
            log_evidence=evidences[k].log_value,
            log_evidence_error=evidences[k].error,
            log_bayes_factor=factors[k],
            probability=probabilities[k],
            **fit.result.criteria.model_dump(include=_COPIED),
        )
        for k, fit in enumerate(ranked)
    ]
    close = [fit.label for fit, row in zip(ranked[1:], models[1:], strict=True) if _could_be_chance(row)]
    margin = f"{abs(models[1].elpd_diff or 0):.1f} ± {models[1].elpd_diff_se or 0:.1f}"
    lead = f"{ranked[0].label} predicts best, by {margin} elpd"
    verdict = (
        f"{lead}, but its lead over {listed(close)} could be chance." if close else f"{lead}: a clear lead."
    )
    chance = [Notice(code="lead_could_be_chance", detail=verdict)] if close else []
    return Comparison(verdict=verdict, models=models, warnings=[*chance, *_warnings(ranked, usable)])


def _copies(fits: Sequence[Candidate], run: Run) -> Floats:
    """Of each row. All the fits have the same."""
    model = fits[0].model
    if not (model.response.discrete and model.spec.weights):
        return np.ones(model.response.n_obs)  # without loading the table
    copies = fitted_copies(model, fits[0].load_table(), run)[0]
    if (copies > 1).any() and (earlier := [fit.label for fit in fits if not fit.model.can_be_refitted]):
        raise ModelError(
            f"An earlier Postfit fitted {listed(earlier)}, and left out all copies of a row at once, "
            "which ranks models wrongly. Send the same request again, and compare the new fit."
        )
    return copies


def _on_one_scale(models: Sequence[FittedModel], has_evidence: Bools) -> Bools:
    """A flat intercept has an arbitrary height, which cancels only between models with the same link."""
    scales = [model.spec.link if model.flat_intercept else None for model in models]
    found = Counter(scale for scale, has in zip(scales, has_evidence, strict=True) if has)
    chosen = None if None in found or not found else found.most_common(1)[0][0]
    return np.logical_and(has_evidence, [scale == chosen for scale in scales])


def stacking_weights(elpd: Floats, copies: Floats) -> Floats:
    """The mixture with the best leave-one-out score (Yao et al. 2018), from models × rows."""
    density = np.exp(elpd - elpd.max(axis=0))  # each row against its best model, so nothing underflows
    count, shares = len(density), copies / copies.sum()

    def loss(weights: Floats) -> tuple[float, Floats]:
        # Its minimum over weights ≥ 0 sums to 1 by itself, which saves a constraint.
        mixture = weights @ density + 1e-300
        return float(weights.sum() - shares @ np.log(mixture)), 1 - density @ (shares / mixture)

    options = {"ftol": 1e-15, "gtol": 1e-10}
    start, bounds = np.full(count, 1 / count), [(1e-12, None)] * count
    weights = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    weights[weights < 1e-11] = 0
    normalised: Floats = weights / weights.sum()
    return normalised


def _could_be_chance(row: ComparedModel) -> bool:
    return -(row.elpd_diff or 0) < max(_CLEAR_LEAD, _CLEAR_ERRORS * (row.elpd_diff_se or 0))


def _evidences(fits: Sequence[Candidate], run: Run) -> list[Evidence]:
    evidences = []
    for position, fit in enumerate(fits):
        value, error = fit.result.criteria.log_evidence, fit.result.criteria.log_evidence_error
        if value is not None and error is not None:
            evidences.append(Evidence(value, error))
        elif fit.model.has_evidence and fit.model.can_be_refitted:
            # The seed gives the same draws again, and with them the sampler's state, which is not stored.
            part = run.between(position / len(fits), (position + 1) / len(fits))
            learn = partial(relearn_design, fit.model.recipe, fit.load_table(), run.limits)
            _, sampled = draw_posterior(fit.model.spec, learn, part.between(0, 0.6), Stopwatch())
            evidences.append(evidence_of(sampled.sampler, sampled.sample, part.between(0.6, 1)))
        else:
            evidences.append(Evidence(math.nan, math.nan))
    return evidences


def _evidence_is_lost(fit: Candidate) -> bool:
    return (
        fit.model.has_evidence and fit.result.criteria.log_evidence is None and not fit.model.can_be_refitted
    )


def _warnings(fits: Sequence[Candidate], usable: Bools) -> Iterator[Notice]:
    if labels := [fit.label for fit in fits if not fit.result.converged]:
        yield Notice(
            code="not_converged", detail=f"{listed(labels)} did not converge, so its figures may be off."
        )
    if labels := [fit.label for fit in fits if fit.result.criteria.loo_unreliable]:
        detail = (
            f"{listed(labels)} has rows whose leave-one-out value is unreliable. Confirm by cross-validation."
        )
        yield Notice(code="loo_unreliable", detail=detail)
    without = [fit for fit, has in zip(fits, usable, strict=True) if not has]
    if earlier := [fit.label for fit in without if _evidence_is_lost(fit)]:
        detail = (
            f"{listed(earlier)} has no Bayes factor. That needs a refit, and the default priors have changed "
            "since it was fitted. Send the same request again, and compare the new fit."
        )
        yield Notice(code="earlier_priors", detail=detail)
    if labels := [fit.label for fit in without if not _evidence_is_lost(fit)]:
        detail = (
            f"{listed(labels)} has no Bayes factor, and the probabilities leave it out: its prior is "
            "improper (a g prior compares only with other g priors under the same link), or its evidence "
            "is too hard to estimate."
        )
        yield Notice(code="no_bayes_factor", detail=detail)

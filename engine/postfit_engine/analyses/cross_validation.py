"""Cross-validation. Each fold is a whole fit, which learns its transforms and priors from its own rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import linalg

from postfit_engine.analyses.folds import assign_folds
from postfit_engine.analyses.predictive import Predicted, Predictive, fitted_copies
from postfit_engine.arrays import Floats, Ints
from postfit_engine.criteria.pointwise import log_mean_likelihood
from postfit_engine.design.build import apply_recipe, complete_rows, grouping_of, relearn_design
from postfit_engine.design.matrices import Design
from postfit_engine.design.recipe import Recipe
from postfit_engine.errors import ModelError, listed
from postfit_engine.fitted import FittedModel, Posterior
from postfit_engine.fitting import draw_posterior
from postfit_engine.model.copies import average, standard_error_of_sum
from postfit_engine.model.correlation import error_covariance
from postfit_engine.results.analyses import CrossValidation, Fold
from postfit_engine.results.base import Notice
from postfit_engine.run import Run, Stopwatch, quiet_numerics
from postfit_engine.spec.analyses import CrossValidationSpec


@quiet_numerics()
def cross_validate(
    model: FittedModel, table: pa.Table, spec: CrossValidationSpec, run: Run
) -> CrossValidation:
    positions = complete_rows(model.recipe, table)
    seed = (model.spec.sampler.seed or 0) if spec.seed is None else spec.seed
    used = table.take(positions)
    copies, weights = fitted_copies(model, table, run)
    split, folds, parts = assign_folds(model.recipe, used, positions, copies, spec, seed), [], []
    for number, label in enumerate(split.labels):
        held = split.held_out(number, len(positions))
        train, test = np.flatnonzero(held < copies), np.flatnonzero(held)
        kept = None if weights is None else (weights * (copies - held) / copies)[train]
        part = run.between(number / len(split.labels), (number + 1) / len(split.labels))
        try:
            errors, elpd, converged = _score_fold(model, table, positions[train], kept, positions[test], part)
        except ModelError as error:
            raise ModelError(f"With fold {label} held out: {error}") from None
        parts.append((test, errors, elpd, held[test]))
        sizes = {"n_train": int((copies - held).sum()), "n_test": int(held.sum())}
        folds.append(Fold(fold=label, converged=converged, **sizes, **_scores(errors, elpd, held[test])))
    rows, errors, elpd, held = map(np.concatenate, zip(*parts, strict=True))
    if spec.group_by is None:
        elpd_se = standard_error_of_sum(elpd, held)
    else:  # Rows of a held-out group share one unknown effect, so the groups are the independent units.
        totals = np.bincount(grouping_of(used, spec.group_by).index[rows], held * elpd).astype(float)
        elpd_se = standard_error_of_sum(totals, np.ones(len(totals)))
    warnings = []
    if not model.can_be_refitted:
        detail = (
            "The default priors have changed since this fit was made. Every fold has today's, so the scores "
            "are not quite those of this fit. Send its request again for one that matches them."
        )
        warnings.append(Notice(code="earlier_priors", detail=detail))
    if failed := [fold.fold for fold in folds if not fold.converged]:
        detail = f"The fit of fold(s) {listed(failed)} did not converge, so the scores may be off."
        warnings.append(Notice(code="not_converged", detail=detail))
    return CrossValidation(
        **_scores(errors, elpd, held),
        elpd_se=elpd_se,
        seed=seed,
        folds=folds,
        warnings=warnings,
    )


def _scores(errors: Floats, elpd: Floats, copies: Floats) -> dict[str, float]:
    return {
        "mse": average(errors**2, copies),
        "mae": average(np.abs(errors), copies),
        "elpd": float(copies @ elpd),
    }


def _score_fold(
    model: FittedModel, table: pa.Table, train: Ints, weights: Floats | None, test: Ints, run: Run
) -> tuple[Floats, Floats, bool]:
    """Each held-out row's error and log predictive density, and whether the fit converged.

    In a frequency table, `weights` are what the training rows keep of theirs.
    """
    spec, correlation = model.spec, model.spec.error_correlation
    if correlation is not None:
        spec = spec.model_copy(
            update={"error_correlation": np.array(correlation)[np.ix_(train, train)].tolist()}
        )

    def learn() -> tuple[Recipe, Design]:
        recipe, design = relearn_design(model.recipe, table.take(train), run.limits)
        return recipe, design if weights is None else replace(design, weights=weights)

    posterior, sampled = draw_posterior(spec, learn, run.between(0, 0.8), Stopwatch())
    if correlation is None:
        predictive = Predictive(posterior, apply_recipe(posterior.model.recipe, table.take(test), run.limits))
        shift = None
    else:
        predictive, shift = _given_training_errors(posterior, correlation, table, train, test, run)
    errors, elpd = np.empty(len(test)), np.empty(len(test))

    def score(blocks: Iterator[Predicted]) -> None:
        for block in blocks:
            block = block if shift is None else replace(block, eta=block.eta + shift[block.rows])
            errors[block.rows] = predictive.rows.observed.y[block.rows] - predictive.expected(block).mean(
                axis=1
            )
            elpd[block.rows] = log_mean_likelihood(predictive.log_lik(block))

    predictive.scan(score, run.between(0.8, 1))
    return errors, elpd, sampled.verdict.converged


def _given_training_errors(
    posterior: Posterior, correlation: list[list[float]], table: pa.Table, train: Ints, test: Ints, run: Run
) -> tuple[Predictive, Floats]:
    """With correlated errors, the training rows' residuals move and narrow the held-out rows' predictions."""
    recipe, order, cut = posterior.model.recipe, np.concatenate([train, test]), len(train)
    both = Predictive(posterior, apply_recipe(recipe, table.take(order), run.limits))
    covariance = error_covariance(correlation, order, both.rows)
    gain = linalg.solve(covariance[:cut, :cut], covariance[:cut, cut:], assume_a="pos").T
    variance = np.diag(covariance)[cut:] - np.sum(gain * covariance[cut:, :cut], axis=1)
    gain = np.hstack([gain, np.zeros((len(test), len(test)))])

    def shift_from(blocks: Iterator[Predicted]) -> Floats:
        y = both.rows.observed.y
        parts = (gain[:, block.rows] @ (y[block.rows, None] - block.eta) for block in blocks)
        return sum(parts, np.zeros((len(test), both.size)))

    design = replace(apply_recipe(recipe, table.take(test), run.limits), weights=1 / variance, known_sd=None)
    return Predictive(posterior, design), np.sum(both.scan(shift_from, Run()), axis=0)

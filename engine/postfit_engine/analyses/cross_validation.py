"""Cross-validation. Each fold is a whole fit, which learns its transforms and priors from its own rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import linalg

from postfit_engine.analyses.folds import assign_folds
from postfit_engine.analyses.predictive import Predicted, Predictive
from postfit_engine.arrays import Floats, Ints
from postfit_engine.criteria.assess import standard_error_of_sum
from postfit_engine.criteria.pointwise import log_mean_likelihood
from postfit_engine.design.build import apply_recipe, complete_rows, grouping_of
from postfit_engine.errors import ModelError, listed
from postfit_engine.fitted import FittedModel, Posterior
from postfit_engine.fitting import draw_posterior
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
    labels, fold_of = assign_folds(model.recipe, used, positions, spec, seed)
    errors, elpd, folds = np.empty(len(positions)), np.empty(len(positions)), []
    for number, label in enumerate(labels):
        held, part = fold_of == number, run.between(number / len(labels), (number + 1) / len(labels))
        try:
            errors[held], elpd[held], converged = _score_fold(
                model, table, positions[~held], positions[held], part
            )
        except ModelError as error:
            raise ModelError(f"With fold {label} held out: {error}") from None
        scores = _scores(errors[held], elpd[held])
        folds.append(
            Fold(
                fold=label, n_train=int((~held).sum()), n_test=int(held.sum()), converged=converged, **scores
            )
        )
    # Rows of a held-out group share one unknown effect, so the groups are the independent units.
    units = (
        elpd
        if spec.group_by is None
        else np.bincount(grouping_of(used, spec.group_by).index, elpd).astype(float)
    )
    warnings = []
    if failed := [fold.fold for fold in folds if not fold.converged]:
        detail = f"The fit of fold(s) {listed(failed)} did not converge, so the scores may be off."
        warnings.append(Notice(code="not_converged", detail=detail))
    return CrossValidation(
        **_scores(errors, elpd),
        elpd_se=standard_error_of_sum(units),
        seed=seed,
        folds=folds,
        warnings=warnings,
    )


def _scores(errors: Floats, elpd: Floats) -> dict[str, float]:
    return {
        "mse": float(np.mean(errors**2)),
        "mae": float(np.mean(np.abs(errors))),
        "elpd": float(elpd.sum()),
    }


def _score_fold(
    model: FittedModel, table: pa.Table, train: Ints, test: Ints, run: Run
) -> tuple[Floats, Floats, bool]:
    """Each held-out row's error and log predictive density, and whether the fit converged."""
    spec, correlation = model.spec, model.spec.error_correlation
    if correlation is not None:
        spec = spec.model_copy(
            update={"error_correlation": np.array(correlation)[np.ix_(train, train)].tolist()}
        )
    posterior, sampled = draw_posterior(spec, table.take(train), run.between(0, 0.8), Stopwatch())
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

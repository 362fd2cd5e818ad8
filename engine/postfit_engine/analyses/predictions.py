"""Predictions on new rows."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from postfit_engine.analyses.predictive import Predicted, Predictive
from postfit_engine.arrays import Floats
from postfit_engine.design.build import apply_recipe
from postfit_engine.design.matrices import Design
from postfit_engine.design.table_notes import with_empty_rows_restored
from postfit_engine.diagnostics.summary import quantiles
from postfit_engine.errors import listed
from postfit_engine.families.base import Family
from postfit_engine.fitted import Posterior
from postfit_engine.model.copies import average
from postfit_engine.results.analyses import PredictionMetrics, Predictions
from postfit_engine.results.base import Notice
from postfit_engine.run import Run, quiet_numerics
from postfit_engine.samplers.base import evenly_spaced
from postfit_engine.spec.analyses import PredictionSpec

_CELLS, _FEWEST_DRAWS = 200_000_000, 1000  # very many rows are predicted from some of the draws


@quiet_numerics()
def predict(posterior: Posterior, table: pa.Table, spec: PredictionSpec, run: Run) -> Predictions:
    table = with_empty_rows_restored(table)
    design = apply_recipe(posterior.model.recipe, table, run.limits)
    if (correlation := posterior.model.spec.error_correlation) is not None:
        # A new row is independent of the fitted ones, with their average variance.
        given = np.ones(len(design.rows)) if design.weights is None else design.weights
        design = replace(design, weights=given / np.mean([row[i] for i, row in enumerate(correlation)]))
    size, most = posterior.draws[0].size, max(_FEWEST_DRAWS, _CELLS // max(len(design.rows), 1))
    predictive = Predictive(posterior, design, evenly_spaced(size, most) if most < size else None)
    family, observed = predictive.family, predictive.rows.observed
    scored = ~np.isnan(observed.y) & (predictive.copies > 0)
    if scored.any():
        present = type(observed)(*(values[scored] for values in observed))
        family.check_response(present, design.response_name, design.rows[scored])
    # Mean, sd, lower and upper of what was asked for, and of the response for the scores.
    asked = np.empty((4, len(design.rows)))
    response = asked if spec.type == "response" else np.empty((4, len(design.rows) * scored.any()))
    tails = [(1 - spec.level) / 2, (1 + spec.level) / 2]

    def describe(blocks: Iterator[Predicted]) -> None:
        for block in blocks:
            expected = predictive.expected(block)
            if spec.type != "response":
                values = block.eta if spec.type == "link" else expected
                asked[:, block.rows] = values.mean(axis=1), _sd(values), *quantiles(values, tails)
            if response.size:
                values = predictive.marginal_responses(block)
                # The noise has mean zero, so leaving it out of the mean only removes simulation error.
                ends = quantiles(values, tails, outward=family.discrete)
                response[:, block.rows] = expected.mean(axis=1), _sd(values), *ends

    predictive.scan(describe, run)
    mean, sd, lower, upper = (_with_gaps(values, design, table.num_rows) for values in asked)
    metrics = (
        _metrics(observed.y[scored], predictive.copies[scored], *response[:, scored])
        if scored.any()
        else None
    )
    return Predictions.model_construct(
        type=spec.type,
        scale=_scale(family, design.response_name, spec),
        level=spec.level,
        mean=mean,
        sd=sd,
        lower=lower,
        upper=upper,
        metrics=metrics,
        warnings=list(_warnings(posterior, design, asked)),
    )


def _sd(values: Floats) -> Floats:
    centred = values - values.mean(axis=1, keepdims=True)
    sd: Floats = np.sqrt(np.einsum("is,is->i", centred, centred) / (values.shape[1] - 1))
    return sd


def _with_gaps(values: Floats, design: Design, length: int) -> list[float | None]:
    whole = np.full(length, np.nan)
    whole[design.rows] = values
    filled: list[float | None] = whole.tolist()
    for row in np.flatnonzero(~np.isfinite(whole)).tolist():
        filled[row] = None
    return filled


def _scale(family: Family, response: str, spec: PredictionSpec) -> str:
    if spec.type == "response":
        return response
    if spec.type == "mean" or family.link.name == "identity":
        return f"E[{response}]"
    return f"{family.link.name}(E[{response}]{' / trials' if family.has_trials else ''})"


def _metrics(
    y: Floats, copies: Floats, mean: Floats, _sd: Floats, lower: Floats, upper: Floats
) -> PredictionMetrics:
    mse, variance = average((y - mean) ** 2, copies), average((y - average(y, copies)) ** 2, copies)
    return PredictionMetrics(
        n=int(copies.sum()),
        rmse=math.sqrt(mse),
        mae=average(np.abs(y - mean), copies),
        r2=1 - mse / variance if np.ptp(y) > 0 else None,
        coverage=average(((lower <= y) & (y <= upper)).astype(np.float64), copies),
    )


def _warnings(posterior: Posterior, design: Design, summaries: Floats) -> Iterator[Notice]:
    yield from posterior.model.doubts()
    yield from design.warnings
    groupings = {term.grouping.name: term.grouping for term in design.groups}
    for name, grouping in (
        groupings | ({design.variance_by.name: design.variance_by} if design.variance_by else {})
    ).items():
        if count := np.count_nonzero(grouping.index >= len(grouping.levels)):
            detail = (
                f"{count} row(s) are in groups of '{name}' that the fit never saw, so they are less certain."
            )
            yield Notice(code="new_groups", detail=detail)
    if (undefined := ~np.isfinite(summaries).all(axis=0)).any():
        rows = listed((design.rows[undefined] + 1).tolist())
        detail = (
            f"Row(s) {rows} lie so far from the fitted data that the link gives no valid mean, and are null."
        )
        yield Notice(code="undefined_predictions", detail=detail)

"""The page about one fit: what to show, and what it says in words."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from postfit_api.report import data_plots, parameter_plots
from postfit_api.report.canvas import Plot
from postfit_api.report.numbers import percent
from postfit_api.report.pages import render
from postfit_api.report.priors import prior_rows
from postfit_engine.analyses.checks import replicate
from postfit_engine.analyses.predictive import fitted_copies
from postfit_engine.arrays import Floats
from postfit_engine.design.build import apply_recipe, complete_rows
from postfit_engine.design.matrices import Design
from postfit_engine.design.names import INTERCEPT
from postfit_engine.errors import listed
from postfit_engine.fitted import Fit
from postfit_engine.limits import Limits
from postfit_engine.model.copies import sample_of_rows
from postfit_engine.results.base import Estimate
from postfit_engine.results.fit import FitResult
from postfit_engine.run import Run

# A page stays readable, and quick, by drawing the parameters that matter most. Its table has them all.
MOST_IN_FOREST = 30
MOST_TRACED = 8
MOST_GROUPINGS = 3
MOST_BLOCKS = 5
MOST_WRITTEN_OUT = 200_000  # rows of a frequency table
REPLICATES, REPLICATED_ROWS = 60, 20_000


def fit_page(fit: Fit, table: pa.Table, limits: Limits, name: str | None = None, origin: str = "") -> str:
    """`table` is the data that was fitted, and `origin` a few words for the footer."""
    model, result, diagnostics = fit.posterior.model, fit.result, fit.diagnostics
    recipe = model.recipe
    slopes = result.parameters[recipe.fixed.has_intercept : len(recipe.columns)]
    observed, fitted = fit.pointwise["observed"].to_numpy(), fit.pointwise["fitted"].to_numpy()
    return render(
        "fit.html",
        name=name,
        origin=origin,
        spec=model.spec,
        n_parameters=len(model.names),
        result=result,
        diagnostics=diagnostics,
        findings=list(_findings(result, slopes)),
        priors=list(prior_rows(result.priors, {*recipe.columns, INTERCEPT})),
        classical={row.name: row for row in result.classical.coefficients} if result.classical else {},
        clear={estimate.name for estimate in slopes if _is_clear(estimate)},
        forest=_forest(fit, slopes or result.parameters) if result.parameters else None,
        data_plots=_data_plots(fit, table, observed, fitted),
        group_plots=list(_group_plots(fit, table, observed, fitted, limits)),
        chain_plots=_chain_plots(fit) if result.parameters else [],
    )


def _is_clear(estimate: Estimate) -> bool:
    return (estimate.lower or 0) > 0 or (estimate.upper or 0) < 0


def _clearest_first(estimates: Sequence[Estimate]) -> list[Estimate]:
    return sorted(estimates, key=lambda e: -abs(e.mean or 0) / (e.sd or np.inf))


def _findings(result: FitResult, slopes: Sequence[Estimate]) -> Iterator[str]:
    if not result.converged:
        return
    clear = [estimate for estimate in _clearest_first(slopes) if _is_clear(estimate)]
    for word, sign in (("positive", 1), ("negative", -1)):
        if names := [estimate.name for estimate in clear if sign * (estimate.median or 0) > 0]:
            yield f"Clearly {word}: {listed(names, 6)}."
    if names := [estimate.name for estimate in slopes if not _is_clear(estimate)]:
        yield f"Could be either sign, as the 95% interval includes zero: {listed(names, 6)}."
    if result.criteria.r2 is not None:
        yield f"The model accounts for {percent(result.criteria.r2)} of the variation in the response."


def _draws_of(fit: Fit, names: Sequence[str]) -> Floats:
    return fit.posterior.draws[[fit.posterior.model.names.index(name) for name in names]]


def _forest(fit: Fit, estimates: Sequence[Estimate]) -> Plot:
    caption = "Medians, with 50% and 95% intervals. Those that include zero are pale."
    if len(estimates) > MOST_IN_FOREST:
        caption += (
            f" These are the {MOST_IN_FOREST} of {len(estimates):,} that lie most clearly away from zero."
        )
        estimates = _clearest_first(estimates)[:MOST_IN_FOREST]
    return parameter_plots.forest(estimates, _draws_of(fit, [e.name for e in estimates]), caption)


def _chain_plots(fit: Fit) -> list[Plot]:
    caption = "One colour a chain. Healthy chains overlap and do not drift, and their densities agree."
    estimates, n_coefficients = fit.result.parameters, len(fit.posterior.model.recipe.columns)
    if len(estimates) > MOST_TRACED:
        caption += f" These are {MOST_TRACED} of {len(estimates):,} parameters, the worst mixers among them."
    # Half the places go to the worst mixers, since the plots are there to show trouble.
    worst = sorted(estimates, key=lambda e: e.ess_bulk or 0)[: MOST_TRACED // 2]
    ranked = [*worst, *estimates[n_coefficients:], *_clearest_first(estimates[:n_coefficients])]
    chosen = list(dict.fromkeys(estimate.name for estimate in ranked))[:MOST_TRACED]
    shown = [parameter for parameter in fit.diagnostics.parameters if parameter.name in chosen]
    names = [parameter.name for parameter in shown]
    return [
        parameter_plots.chains(names, _draws_of(fit, names), caption),
        parameter_plots.autocorrelations(shown),
    ]


def _data_plots(fit: Fit, table: pa.Table, observed: Floats, fitted: Floats) -> list[Plot]:
    response = fit.posterior.model.response
    binary = response.discrete and observed.max() <= 1 and fitted.max() <= 1
    sample, replicated = replicate(fit.posterior, table, REPLICATES, REPLICATED_ROWS)
    if response.n_written_out:
        written_out = sample_of_rows(fitted_copies(fit.posterior.model, table, Run())[0], MOST_WRITTEN_OUT)
        observed, fitted = observed[written_out], fitted[written_out]
    return [
        data_plots.predictive_check(response.name, sample, replicated, response.discrete),
        data_plots.observed_against_fitted(response.name, observed, fitted, binary),
    ]


def _group_plots(
    fit: Fit, table: pa.Table, observed: Floats, fitted: Floats, limits: Limits
) -> Iterator[Plot]:
    model = fit.posterior.model
    if not model.blocks:
        return
    design = apply_recipe(model.recipe, table.take(complete_rows(model.recipe, table)), limits)
    response = model.response.name + ("" if design.trials is None else " per trial")
    for means in list(_group_means(design, observed, fitted))[:MOST_GROUPINGS]:
        yield data_plots.shrinkage(response, means)
    for block in model.blocks[:MOST_BLOCKS]:
        rows = fit.summary.slice(block.start, len(block.levels))
        median, lower, upper = (rows[name].to_numpy() for name in ("median", "lower", "upper"))
        yield data_plots.group_effects(block.name, median, lower, upper, block.levels)


def _group_means(design: Design, observed: Floats, fitted: Floats) -> Iterator[data_plots.GroupMeans]:
    weights = np.ones(len(observed)) if design.weights is None else design.weights
    if design.known_sd is not None:
        weights = weights / design.known_sd**2
    sizes = weights if design.trials is None else weights * design.trials
    for grouping in {term.grouping.name: term.grouping for term in design.groups}.values():
        own, pooled, size = (
            np.bincount(grouping.index, values).astype(float)
            for values in (weights * observed, weights * fitted, sizes)
        )
        seen = size > 0
        yield data_plots.GroupMeans(
            grouping.name, own[seen] / size[seen], pooled[seen] / size[seen], size[seen]
        )

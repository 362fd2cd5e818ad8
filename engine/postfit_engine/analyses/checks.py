"""Posterior predictive checks: statistics of the data, beside those of data that the fit simulates."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from postfit_engine.analyses import tallies
from postfit_engine.analyses.data_sets import DataSets, Listed, Tallied
from postfit_engine.analyses.predictive import Predicted, Predictive, fitted_copies
from postfit_engine.arrays import Floats, Ints
from postfit_engine.design.build import apply_recipe, complete_rows
from postfit_engine.design.matrices import Design
from postfit_engine.diagnostics.summary import quantiles
from postfit_engine.families.base import family_named
from postfit_engine.fitted import Posterior
from postfit_engine.model.copies import copies_of, sample_of_rows
from postfit_engine.model.correlation import cholesky_of, error_covariance
from postfit_engine.results.analyses import CheckedStatistic, Checks
from postfit_engine.run import Run, quiet_numerics, spans
from postfit_engine.samplers.base import evenly_spaced
from postfit_engine.spec.analyses import CheckSpec, Statistic

_CELLS, _FEWEST_REPLICATES = 40_000_000, 1000  # a large fit is replicated from some of its draws
_BATCH_CELLS = 1 << 22
_PROBABILITIES = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)


_STATISTICS: dict[Statistic, Callable[[DataSets], Floats]] = {
    "mean": lambda sets: sets.mean,
    "median": lambda sets: sets.quartiles[1],
    "sd": lambda sets: sets.sd,
    "iqr": lambda sets: sets.quartiles[2] - sets.quartiles[0],
    "iqr_over_sd": lambda sets: (sets.quartiles[2] - sets.quartiles[0]) / sets.sd,
    "skewness": lambda sets: sets.moments[1] / sets.moments[0] ** 1.5,
    "kurtosis": lambda sets: sets.moments[2] / sets.moments[0] ** 2,
    "min": lambda sets: sets.extremes[0],
    "max": lambda sets: sets.extremes[1],
    "zero_share": lambda sets: sets.zero_share,
}


@quiet_numerics()
def check(posterior: Posterior, table: pa.Table, spec: CheckSpec, run: Run) -> Checks:
    rows = complete_rows(posterior.model.recipe, table)
    design, y = _training_design(posterior, table, rows, run)
    copies = copies_of(family_named(posterior.model.spec.family), design)
    cells = tallies.simulated_cells(y, copies)
    chosen = evenly_spaced(posterior.draws[0].size, max(_FEWEST_REPLICATES, _CELLS // cells))
    tallied = cells < copies.sum()
    if not tallied and cells > len(y):
        design, y = _training_design(posterior, table, rows[sample_of_rows(copies, cells)], run)

    def statistics_of(sets: DataSets) -> Floats:
        return np.array([_STATISTICS[name](sets) for name in spec.statistics])

    def replicate_batch(batch: slice) -> Floats:
        if tallied:
            return statistics_of(Tallied(tallies.simulate(Predictive(posterior, design, chosen[batch]))))
        return statistics_of(Listed(_simulate(posterior, design, chosen[batch])))

    replicated = np.hstack(run.map(replicate_batch, spans(len(chosen), _BATCH_CELLS // cells)))
    actual = (
        Tallied(np.bincount(y.astype(np.int64), copies)[None].astype(np.float64))
        if tallied
        else Listed(y[None])
    )
    compared = zip(spec.statistics, statistics_of(actual)[:, 0], replicated, strict=True)
    statistics = {str(name): _compare(observed, values) for name, observed, values in compared}
    return Checks(replicates=len(chosen), statistics=statistics, warnings=posterior.model.doubts())


@quiet_numerics()
def replicate(posterior: Posterior, table: pa.Table, count: int, most_rows: int) -> tuple[Floats, Floats]:
    """The observed response on up to `most_rows` rows, and `count` simulated ones, for a picture."""
    rows = complete_rows(posterior.model.recipe, table)
    copies = fitted_copies(posterior.model, table, Run())[0]
    design, y = _training_design(posterior, table, rows[sample_of_rows(copies, most_rows)], Run())
    return y, _simulate(posterior, design, evenly_spaced(posterior.draws[0].size, count))


def _training_design(posterior: Posterior, table: pa.Table, rows: Ints, run: Run) -> tuple[Design, Floats]:
    model, whole = posterior.model, np.array_equal(rows, np.arange(table.num_rows))
    design = apply_recipe(model.recipe, table if whole else table.take(rows), run.limits)
    assert design.y is not None
    return replace(design, rows=rows), design.y


def _simulate(posterior: Posterior, design: Design, chosen: Ints) -> Floats:
    """Draws × rows."""
    predictive = Predictive(posterior, design, chosen)
    correlation = posterior.model.spec.error_correlation
    replicated, noise = np.empty((2, len(chosen), len(design.rows)))

    def fill(blocks: Iterator[Predicted]) -> None:
        for block in blocks:
            if correlation is None:
                replicated[:, block.rows] = predictive.responses(block).T
            else:
                replicated[:, block.rows] = block.eta.T
                noise[:, block.rows] = (
                    block.a * predictive.rng(block.rows.start).standard_normal(block.eta.shape)
                ).T

    predictive.scan(fill, Run())
    if correlation is not None:
        covariance = error_covariance(correlation, design.rows, predictive.rows)
        replicated += noise @ cholesky_of(covariance, "error_correlation").T
    return replicated


def _compare(observed: float, replicated: Floats) -> CheckedStatistic:
    """A replicate on which the statistic is undefined, such as the skewness of equal counts, is left out."""
    values = replicated[np.isfinite(replicated)] if np.isfinite(replicated).any() else replicated
    # The same counts in another order give moments that differ in their last digits.
    tied = np.abs(values - observed) <= 1e-12 * abs(observed) * (np.ptp(values) > 1e-9 * abs(observed))
    p_value = np.mean(np.where(tied, 0.5, values > observed))
    return CheckedStatistic(
        observed=observed,
        p_value=p_value if np.isfinite([observed, values[0]]).all() else None,
        mean=values.mean(),
        sd=values.std(ddof=1) if len(values) > 1 else None,
        quantiles=dict(
            zip(map(str, _PROBABILITIES), quantiles(values[None], _PROBABILITIES)[:, 0], strict=True)
        ),
    )

"""Posterior predictive checks: statistics of the data, beside those of data that the fit simulates."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from postfit_engine.analyses.predictive import Predicted, Predictive
from postfit_engine.arrays import Floats, Ints
from postfit_engine.design.build import apply_recipe, complete_rows
from postfit_engine.design.matrices import Design
from postfit_engine.diagnostics.summary import quantiles
from postfit_engine.fitted import Posterior
from postfit_engine.model.correlation import cholesky_of, error_covariance
from postfit_engine.results.analyses import CheckedStatistic, Checks
from postfit_engine.run import Run, quiet_numerics, spans
from postfit_engine.samplers.base import evenly_spaced
from postfit_engine.spec.analyses import CheckSpec, Statistic

_CELLS, _FEWEST_REPLICATES = 40_000_000, 1000  # a large fit is replicated from some of its draws
_BATCH_CELLS = 1 << 22
_PROBABILITIES = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)


class _DataSets:
    """One data set a row."""

    def __init__(self, values: Floats) -> None:
        self.values = values

    @cached_property
    def quartiles(self) -> Floats:
        return quantiles(self.values, [0.25, 0.5, 0.75])

    @cached_property
    def moments(self) -> Floats:
        """The second, third and fourth, about the mean."""
        centred = self.values - self.values.mean(axis=1, keepdims=True)
        squares = centred * centred
        pairs = (centred, centred), (squares, centred), (squares, squares)
        return np.array([np.einsum("sn,sn->s", *pair) / centred.shape[1] for pair in pairs])

    @property
    def sd(self) -> Floats:
        n = self.values.shape[1]
        sd: Floats = np.sqrt(self.moments[0] * n / (n - 1))
        return sd


_STATISTICS: dict[Statistic, Callable[[_DataSets], Floats]] = {
    "mean": lambda sets: sets.values.mean(axis=1),
    "median": lambda sets: sets.quartiles[1],
    "sd": lambda sets: sets.sd,
    "iqr": lambda sets: sets.quartiles[2] - sets.quartiles[0],
    "iqr_over_sd": lambda sets: (sets.quartiles[2] - sets.quartiles[0]) / sets.sd,
    "skewness": lambda sets: sets.moments[1] / sets.moments[0] ** 1.5,
    "kurtosis": lambda sets: sets.moments[2] / sets.moments[0] ** 2,
    "min": lambda sets: sets.values.min(axis=1),
    "max": lambda sets: sets.values.max(axis=1),
    "zero_share": lambda sets: np.mean(sets.values == 0, axis=1),
}


@quiet_numerics()
def check(posterior: Posterior, table: pa.Table, spec: CheckSpec, run: Run) -> Checks:
    design, y = _training_design(posterior, table, complete_rows(posterior.model.recipe, table), run)
    chosen = evenly_spaced(posterior.draws[0].size, max(_FEWEST_REPLICATES, _CELLS // len(y)))

    def statistics_of(values: Floats) -> Floats:
        sets = _DataSets(values)
        return np.array([_STATISTICS[name](sets) for name in spec.statistics])

    batches = spans(len(chosen), _BATCH_CELLS // len(y))
    replicated = np.hstack(
        run.map(lambda batch: statistics_of(_simulate(posterior, design, chosen[batch])), batches)
    )
    compared = zip(spec.statistics, statistics_of(y[None])[:, 0], replicated, strict=True)
    statistics = {str(name): _compare(observed, values) for name, observed, values in compared}
    return Checks(replicates=len(chosen), statistics=statistics, warnings=posterior.model.doubts())


@quiet_numerics()
def replicate(posterior: Posterior, table: pa.Table, count: int, most_rows: int) -> tuple[Floats, Floats]:
    """The observed response on up to `most_rows` rows, and `count` simulated ones, for a picture."""
    rows = complete_rows(posterior.model.recipe, table)
    design, y = _training_design(posterior, table, rows[evenly_spaced(len(rows), most_rows)], Run())
    return y, _simulate(posterior, design, evenly_spaced(posterior.draws[0].size, count))


def _training_design(posterior: Posterior, table: pa.Table, rows: Ints, run: Run) -> tuple[Design, Floats]:
    design = apply_recipe(
        posterior.model.recipe, table if len(rows) == table.num_rows else table.take(rows), run.limits
    )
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

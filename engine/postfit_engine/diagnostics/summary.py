"""The table of means, intervals and convergence figures."""

from collections.abc import Sequence

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.diagnostics.convergence import convergence
from postfit_engine.errors import listed
from postfit_engine.results.base import Estimate, Notice
from postfit_engine.run import Run, spans

Summary = dict[str, Floats]  # by the numeric fields of `Estimate`, one entry a parameter
# A mean is noise if one draw makes this share of the variance, and the sd is this many interquartile ranges.
_ONE_DRAWS_SHARE, _UNSTABLE_SD = 0.05, 4.0


def quantiles(values: Floats, probabilities: Sequence[float], outward: bool = False) -> Floats:
    """Probabilities × rows. As `numpy.quantile` along each row, which is several times slower than a sort.

    `outward` takes the next value away from the middle instead of interpolating, as suits counts.
    """
    ordered = np.sort(values, axis=1)
    position = np.array(probabilities) * (ordered.shape[1] - 1)
    lower, upper = ordered[:, np.floor(position).astype(int)], ordered[:, np.ceil(position).astype(int)]
    share = np.array(probabilities) > 0.5 if outward else position % 1
    found = np.where(lower == upper, lower, lower + (upper - lower) * share)
    return np.where(np.isnan(ordered[:, -1]), np.nan, found.T)


def interval(draws: Floats, level: float) -> tuple[Floats, Floats]:
    """The central interval of each parameter, from parameters × chains × draws."""
    flat = draws.reshape(len(draws), draws.shape[1] * draws.shape[2])
    lower, upper = quantiles(flat, [(1 - level) / 2, (1 + level) / 2])
    return lower, upper


def summarise(draws: Floats, run: Run, level: float = 0.95) -> Summary:
    def of_block(block: slice) -> Floats:
        flat = draws[block].reshape(block.stop - block.start, -1)
        rhat, bulk, tail, of_mean = convergence(draws[block])
        mean, sd = flat.mean(axis=1), flat.std(axis=1, ddof=1)
        spread = quantiles(flat, [0.5, (1 - level) / 2, (1 + level) / 2])
        positive = np.count_nonzero(flat > 0, axis=1) / flat.shape[1]
        return np.array([mean, sd, *spread, positive, sd / np.sqrt(of_mean), bulk, tail, rhat])

    columns = np.hstack(run.map(of_block, spans(len(draws), (1 << 18) // draws[0].size)))
    return dict(zip(list(Estimate.model_fields)[1:], columns, strict=True))


def without_unstable_means(
    summary: Summary, names: Sequence[str], draws: Floats, among: Sequence[int]
) -> tuple[Summary, list[Notice]]:
    """Blank the mean and sd where a few extreme draws make them, since another seed would give others.

    A negative binomial's `shape` on Poisson data has no finite mean, and a ratio often has none.
    """
    places = np.array(among, dtype=np.int64)
    flat = draws[places].reshape(len(among), draws[0].size)
    squares = (flat - summary["mean"][places, None]) ** 2
    suspects = np.flatnonzero(squares.max(axis=1) > _ONE_DRAWS_SHARE * squares.sum(axis=1))
    lower, upper = quantiles(flat[suspects], [0.25, 0.75])
    suspects = places[suspects]
    unstable = suspects[summary["sd"][suspects] > _UNSTABLE_SD * (upper - lower)]
    if not len(unstable):
        return summary, []
    blanked = {field: summary[field].copy() for field in ("mean", "sd", "mcse_mean")}
    for column in blanked.values():
        column[unstable] = np.nan
    medians = listed([f"{names[j]} (median {summary['median'][j]:.3g})" for j in unstable])
    detail = (
        f"Use the median and the interval of {medians}. The posterior's tail is so long that a mean and an "
        "sd would be noise, and they are null."
    )
    return summary | blanked, [Notice(code="no_stable_mean", detail=detail)]


def estimates(names: Sequence[str], summary: Summary) -> list[Estimate]:
    """For the first parameters, as many as there are names."""
    rows = zip(names, *(column[: len(names)].tolist() for column in summary.values()), strict=True)
    return [Estimate(**dict(zip(("name", *summary), row, strict=True))) for row in rows]

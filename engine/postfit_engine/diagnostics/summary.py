"""The table of means, intervals and convergence figures."""

from collections.abc import Sequence

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.diagnostics.convergence import convergence
from postfit_engine.results.base import Estimate
from postfit_engine.run import Run, spans

Summary = dict[str, Floats]  # by the numeric fields of `Estimate`, one entry a parameter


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


def estimates(names: Sequence[str], summary: Summary) -> list[Estimate]:
    """For the first parameters, as many as there are names."""
    rows = zip(names, *(column[: len(names)].tolist() for column in summary.values()), strict=True)
    return [Estimate(**dict(zip(("name", *summary), row, strict=True))) for row in rows]

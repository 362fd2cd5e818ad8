"""Each row's expected response, and how much of the response those account for."""

from collections.abc import Iterator

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.model.copies import average
from postfit_engine.model.data import Data
from postfit_engine.run import Run
from postfit_engine.samplers.base import Sample, evenly_spaced

_FEWEST_DRAWS, _CELLS = 32, 100_000
_VAGUE = 0.1  # the sd of a row's mean, over that mean. Below it, few draws are right to about a thousandth.


def expected_responses(data: Data, sample: Sample, run: Run) -> tuple[Floats, float]:
    """With the Bayesian R² of Gelman et al. (2019), from residuals.

    Some of the draws, moved to have the mean of all, are exact under the identity link, and near it where the
    link is nearly straight over a row's uncertainty. The other rows, as in small groups, take every draw.
    """
    rows, copies, to_mean = data.plain_rows, data.copies, data.family.link.to_mean
    some = sample.latent.take(evenly_spaced(sample.size, max(_FEWEST_DRAWS, _CELLS // len(rows))), axis=1)
    some += sample.latent.mean(axis=1, keepdims=True) - some.mean(axis=1, keepdims=True)
    y, size, _ = rows.observed
    fitted, second_moment, middle = np.empty(len(rows)), np.empty(len(rows)), average(y, copies)

    def add_up(blocks: Iterator[tuple[slice, Floats]]) -> Floats:
        sums = np.zeros((3, some.shape[1]))
        for block, eta in blocks:
            mean, weight = to_mean(eta) * size[block, None], copies[block]
            fitted[block], second_moment[block] = mean.mean(axis=1), np.einsum("is,is->i", mean, mean)
            mean -= middle
            sums += weight @ mean, weight @ (mean * mean), (weight * (y[block] - middle)) @ mean
        return sums

    first, second, with_y = np.sum(rows.scan(some, add_up, run.between(0, 0.2)), axis=0) / data.n
    explained = np.maximum(second - first**2, 0)
    r2 = float(np.mean(explained / (2 * explained + average((y - middle) ** 2, copies) - 2 * with_y)))
    vague = np.flatnonzero(~(second_moment / some.shape[1] <= (1 + _VAGUE**2) * fitted**2))
    if data.family.link.name != "identity" and some.shape[1] < sample.size and len(vague):

        def redo(blocks: Iterator[tuple[slice, Floats]]) -> None:
            for block, eta in blocks:
                fitted[vague[block]] = to_mean(eta).mean(axis=1) * size[vague[block]]

        (rows if len(vague) == len(rows) else rows.take(vague)).scan(sample.latent, redo, run.between(0.2, 1))
    return fitted, r2

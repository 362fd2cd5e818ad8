"""Simulates a frequency table without writing it out, which for a census would take hours."""

from collections.abc import Iterator

import numpy as np

from postfit_engine.analyses.predictive import Predicted, Predictive
from postfit_engine.arrays import Floats
from postfit_engine.run import Run

_COST_OF_A_VALUE = 8  # in simulated responses; it allows for replicates that run past the largest observed


def simulated_cells(y: Floats, copies: Floats) -> int:
    """The cost of one replicate, by tallies or by rows written out, whichever is less."""
    total = int(copies.sum())
    return total if total == len(y) else int(min(total, _COST_OF_A_VALUE * len(y) * (y.max() + 1)))


def simulate(predictive: Predictive) -> Floats:
    """Draws × values: how many copies of all the rows are 0, 1, 2, ….

    Of the copies that are at least k, the number that are exactly k is binomial.
    """
    tallies: list[Floats] = []

    def add_up(blocks: Iterator[Predicted]) -> None:
        for block in blocks:
            rng, value = predictive.rng(block.rows.start), 0
            left = np.broadcast_to(predictive.copies[block.rows, None], block.eta.shape).astype(np.int64)
            at_least, size = np.ones(block.eta.shape), predictive.rows.observed.size[block.rows, None]
            largest = size if predictive.family.has_trials else np.inf
            while left.any():
                exactly = np.exp(predictive.log_lik_of_count(block, np.minimum(value, largest)))
                # What rounding leaves of the tail ends here.
                spent = ~(at_least - exactly > 1e-12) | ((at_least < 1e-4) & (exactly < 1e-9 * at_least))
                last = spent | (value >= largest)
                found = rng.binomial(left, np.where(last, 1, exactly / at_least))
                if value == len(tallies):
                    tallies.append(np.zeros(predictive.size))
                tallies[value] += found.sum(axis=0)
                left, at_least, value = left - found, at_least - exactly, value + 1

    predictive.scan(add_up, Run())
    return np.transpose(tallies)

"""Many data sets at once, and the summaries that a check's statistics are made of."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.diagnostics.summary import quantiles

_QUARTILES = (0.25, 0.5, 0.75)


class DataSets(ABC):
    """Every summary has one entry a data set."""

    values: Floats  # data sets × values
    size: float  # of each

    @abstractmethod
    def average(self, of_values: Floats) -> Floats: ...

    @property
    @abstractmethod
    def quartiles(self) -> Floats: ...

    @property
    @abstractmethod
    def extremes(self) -> Floats: ...

    @cached_property
    def mean(self) -> Floats:
        return self.average(self.values)

    @cached_property
    def moments(self) -> Floats:
        """The second, third and fourth, about the mean."""
        centred = self.values - self.mean[:, None]
        squares = centred * centred
        second, third = self.average(squares), self.average(np.multiply(centred, squares, out=centred))
        return np.array([second, third, self.average(np.square(squares, out=squares))])

    @property
    def sd(self) -> Floats:
        sd: Floats = np.sqrt(self.moments[0] * self.size / (self.size - 1))
        return sd

    @property
    def zero_share(self) -> Floats:
        return self.average(1.0 * (self.values == 0))


class Listed(DataSets):
    def __init__(self, values: Floats) -> None:
        self.values, self.size = values, values.shape[1]

    def average(self, of_values: Floats) -> Floats:
        return np.asarray(of_values.mean(axis=1))

    @cached_property
    def quartiles(self) -> Floats:
        return quantiles(self.values, _QUARTILES)

    @cached_property
    def extremes(self) -> Floats:
        return np.array([self.values.min(axis=1), self.values.max(axis=1)])


class Tallied(DataSets):
    """Counts, given as how often each of 0, 1, 2, … occurs."""

    def __init__(self, tallies: Floats) -> None:
        self.values, self.size = np.arange(tallies.shape[1], dtype=np.float64)[None], float(tallies[0].sum())
        self._tallies = tallies

    def average(self, of_values: Floats) -> Floats:
        return np.asarray(np.sum(self._tallies * of_values, axis=1) / self.size)

    @cached_property
    def quartiles(self) -> Floats:
        return np.array([self._quantile(probability) for probability in _QUARTILES])

    @cached_property
    def extremes(self) -> Floats:
        return np.array([self._quantile(0), self._quantile(1)])

    def _quantile(self, probability: float) -> Floats:
        place, ends = probability * (self.size - 1), self._tallies.cumsum(axis=1)
        lower, upper = (np.sum(ends <= whole, axis=1) for whole in (np.floor(place), np.ceil(place)))
        return np.asarray(lower + (upper - lower) * (place % 1))

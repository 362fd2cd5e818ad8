"""The engine works on centred and scaled columns, and reports in the data's own units."""

from dataclasses import dataclass

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.run import spans


@dataclass(frozen=True)
class Scaling:
    centre: Floats  # zero for the intercept, and for every column where there is none
    scale: Floats

    def apply(self, x: Floats) -> Floats:
        scaled = np.subtract(x, self.centre, order="C")
        scaled *= 1 / self.scale
        return scaled

    def to_raw(self, scaled: Floats) -> Floats:
        """Coefficients × anything."""
        raw = scaled / self.scale[:, None]
        if self.centre.any():
            raw[0] -= self.centre @ raw
        return raw

    def matrix(self) -> Floats:
        return self.to_raw(np.eye(len(self.scale)))


def scaling_of(x: Floats, centred: bool) -> Scaling:
    """A constant column has no sd, and is scaled by its size."""
    n, p = x.shape
    mean = x[0] + sum(np.sum(x[block] - x[0], axis=0) for block in _blocks(x)) / n
    squares = np.zeros(p)
    for block in _blocks(x):
        deviations = x[block] - mean
        squares += np.einsum("ij,ij->j", deviations, deviations)
    sd = np.sqrt(squares / max(n - 1, 1))
    constant = sd <= 1e-15 * np.abs(mean)
    centre = mean * (np.arange(p) > 0) if centred else np.zeros(p)
    return Scaling(centre, np.where(constant, np.where(mean == 0, 1, np.abs(mean)), sd))


def _blocks(x: Floats) -> list[slice]:
    return spans(len(x), (1 << 16) // max(x.shape[1], 1))

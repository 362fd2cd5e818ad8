"""An even grid over one or two hyperparameters, of which only the cells that hold posterior mass are kept."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from postfit_engine.arrays import Bools, Floats, Ints
from postfit_engine.run import Run
from postfit_engine.samplers.base import OutOfScale, check_resolvable

NEGLIGIBLE = 30.0  # the grid ends where the density has fallen by this many e-folds
_RANGE, _FIRST_CELLS = 300.0, 150  # e-folds around a typical value, and how they are first cut
_MOST_CELLS = 3_000_000
_CELL_IN_SDS = (0.0, 0.06, 0.6)  # by the number of axes


@dataclass(frozen=True)
class Grid:
    corner: Floats
    step: Floats
    cells: Ints  # axes × cells
    log_density: Floats

    @cached_property
    def centres(self) -> Floats:
        return self.corner[:, None] + self.step[:, None] * (self.cells + 0.5)

    @cached_property
    def log_integral(self) -> float:
        peak = self.log_density.max()
        return float(peak + np.log(np.exp(self.log_density - peak).sum() * self.step.prod()))

    @cached_property
    def probabilities(self) -> Floats:
        weights = np.exp(self.log_density - self.log_density.max())
        probabilities: Floats = weights / weights.sum()
        return probabilities

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Points spread evenly within their cells, and the log density at those cells' centres."""
        cell = rng.permutation(
            np.repeat(np.arange(len(self.log_density)), rng.multinomial(size, self.probabilities))
        )
        jitter = self.step[:, None] * (rng.random((len(self.step), size)) - 0.5)
        return self.centres.take(cell, axis=1) + jitter, self.log_density[cell]

    def on_rim(self) -> Bools:
        """Cells with a neighbour missing."""
        if not len(self.cells):
            return np.zeros(1, dtype=np.bool_)
        places = self.cells - self.cells.min(axis=1, keepdims=True) + 1
        kept = np.zeros(tuple(places.max(axis=1) + 2), dtype=np.bool_)
        kept[*places] = True
        steps = [sign * step[:, None] for step in np.eye(len(places), dtype=np.int64) for sign in (1, -1)]
        surrounded: Bools = np.all([kept[*(places + step)] for step in steps], axis=0)
        return ~surrounded

    def thinned(self, depth: float) -> "Grid":
        """The coarsest sub-grid that still integrates well, down to `depth` e-folds below the peak."""
        kept, strides = self.log_density >= self.log_density.max() - depth, []
        for cells in self.cells:
            # A stride will do if the integral is the same from whichever cell it starts.
            mass = np.bincount(cells - cells.min(), self.probabilities)
            tried = (
                s
                for s in (24, 16, 12, 8, 6, 4, 3, 2)
                if s * np.ptp(np.bincount(np.arange(len(mass)) % s, mass, s)) < 1e-5
            )
            strides.append(next(tried, 1))
            kept &= cells % strides[-1] == 0
        wider = np.array(strides, dtype=np.int64)
        corner = self.corner + self.step * (1 - wider) / 2
        return Grid(
            corner,
            self.step * wider,
            np.ascontiguousarray(self.cells[:, kept] // wider[:, None]),
            self.log_density[kept],
        )


def find_mass(log_density: Callable[[Floats], Floats], typical: Floats, curvature: Floats, run: Run) -> Grid:
    """Split cells and drop the empty ones, in turn. No peak is sharper than `curvature`, so none is lost."""
    axes = len(typical)
    corner, step, finest = (
        typical - _RANGE / 2,
        np.full(axes, _RANGE),
        _CELL_IN_SDS[axes] / np.sqrt(curvature),
    )
    cells, parts = np.zeros((axes, 1), np.int64), np.full(axes, _FIRST_CELLS)
    while True:
        run.progress(0)
        within = np.indices(tuple(parts)).reshape(axes, 1, parts.prod())
        cells = ((cells * parts[:, None])[:, :, None] + within).reshape(axes, cells.shape[1] * parts.prod())
        step = step / parts
        values = log_density(corner[:, None] + step[:, None] * (cells + 0.5))
        hidden = float(curvature @ step**2) / 3  # how far above its centre a cell's peak could be
        kept = values >= values.max() - NEGLIGIBLE - hidden
        cells = cells[:, kept]
        if not np.isfinite(values.max()) or cells.shape[1] > _MOST_CELLS:
            raise OutOfScale
        parts = np.clip(np.ceil(step / finest - 0.2), 1, 24 if axes == 1 else 4).astype(np.int64)
        if (parts == 1).all():
            check_resolvable(float(values.max()))
            return Grid(corner, step, np.ascontiguousarray(cells), values[kept])

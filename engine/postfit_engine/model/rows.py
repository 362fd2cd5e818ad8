"""The rows of a model, and their linear predictor under many draws at once.

Coefficients and group effects together are the *latent* vector: first the coefficients, then for
each group term and each of its columns, one effect a level.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from postfit_engine.arrays import Floats, Ints, plain
from postfit_engine.design.matrices import Design
from postfit_engine.families.kernels import Observed
from postfit_engine.numerics.dense import add_scaled
from postfit_engine.numerics.jit import kernel
from postfit_engine.run import Run, spans

Outcome = TypeVar("Outcome")

_BLOCK_CELLS = 1 << 17  # rows × draws that stay in cache
_TASK_CELLS = 1 << 24  # rows × draws between two reports of progress


class Effects(NamedTuple):
    """The matrix Z. Each row has one entry for each column of each group term."""

    columns: Ints  # rows × entries
    values: Floats
    size: int  # effects in all


@dataclass(frozen=True)
class Rows:
    observed: Observed
    offset: Floats
    x: Floats
    z: Effects
    variance_group: Ints  # all zero without `variance_by`

    @classmethod
    def of(cls, design: Design, x: Floats) -> "Rows":
        """A row of a group that the fit never saw gets no effect here."""
        n = len(design.rows)
        weight = np.ones(n) if design.weights is None else design.weights
        if design.known_sd is not None:
            weight = design.known_sd**-2.0
        y = np.full(n, np.nan) if design.y is None else design.y
        size = np.ones(n) if design.trials is None else design.trials
        return cls(
            Observed(plain(y), plain(size), plain(weight)),
            np.zeros(n) if design.offset is None else plain(design.offset),
            x,
            _effects(design),
            np.zeros(n, np.int64) if design.variance_by is None else np.array(design.variance_by.index),
        )

    def __len__(self) -> int:
        return len(self.offset)

    def take(self, index: Ints) -> "Rows":
        observed = Observed(*(values[index] for values in self.observed))
        z = Effects(self.z.columns[index], self.z.values[index], self.z.size)
        return Rows(observed, self.offset[index], self.x[index], z, self.variance_group[index])

    def reweighted(self, weight: Floats) -> "Rows":
        return replace(self, observed=self.observed._replace(weight=weight))

    def as_columns(self, block: slice) -> Observed:
        """Shaped to broadcast against rows × draws."""
        return Observed(*(values[block, None] for values in self.observed))

    def eta(self, latent: Floats, block: slice | None = None, out: Floats | None = None) -> Floats:
        """The linear predictor, rows × draws, from `latent`, parameters × draws."""
        block = block or slice(0, len(self))
        p = self.x.shape[1]
        # NumPy's matrix product is slow for a single column.
        eta: Floats = (np.multiply if p == 1 else np.matmul)(self.x[block], latent[:p], out=out)
        _add_effects(eta, self.offset[block], self.z.columns[block], self.z.values[block], latent[p:])
        return eta

    def scan(
        self, latent: Floats, work: Callable[[Iterator[tuple[slice, Floats]]], Outcome], run: Run
    ) -> list[Outcome]:
        """Share the rows among calls of `work`, which gets its part as blocks of (rows, linear predictor).

        The rows × draws matrix never exists whole, and each block's array is reused for the next.
        """
        draws = latent.shape[1]
        height = max(_BLOCK_CELLS // draws, min(16, _TASK_CELLS // draws), 1)

        def blocks(part: slice) -> Iterator[tuple[slice, Floats]]:
            buffer = np.empty((min(height, part.stop - part.start), draws))
            for block in spans(part.stop, height, part.start):
                yield block, self.eta(latent, block, buffer[: block.stop - block.start])

        parts = spans(len(self), _TASK_CELLS // (draws * (1 + self.x.shape[1] // 100)))
        return run.map(lambda part: work(blocks(part)), parts)


def _effects(design: Design) -> Effects:
    n, width = len(design.rows), sum(len(term.columns) for term in design.groups)
    columns, values = np.zeros((n, width), np.int64), np.zeros((n, width))
    slot = first = 0
    for term in design.groups:
        index, levels = term.grouping.index, len(term.grouping.levels)
        for column in term.values.T:
            columns[:, slot] = first + np.minimum(index, levels - 1)
            values[:, slot] = np.where(index < levels, column, 0)
            slot, first = slot + 1, first + levels
    return Effects(columns, values, first)


@kernel
def _add_effects(eta: Floats, offset: Floats, columns: Ints, values: Floats, u: Floats) -> None:
    for i in range(len(eta)):
        row = eta[i]
        if offset[i] != 0:
            for s in range(len(row)):
                row[s] += offset[i]
        for k in range(columns.shape[1]):
            add_scaled(row, values[i, k], u[columns[i, k]])

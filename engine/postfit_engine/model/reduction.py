"""One QR decomposition, after which least squares costs nothing in the number of rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from postfit_engine.arrays import Floats, Ints
from postfit_engine.model.rows import Rows
from postfit_engine.run import Run, spans

# The share of a column's length, left once earlier columns are projected out, below which it is aliased.
# Normal equations square it, so a model that needs them cannot tell as little from nothing.
ALIASED_FOR_QR, ALIASED_FOR_NORMAL_EQUATIONS = 1e-9, 1e-6


@dataclass(frozen=True)
class Reduction:
    """For every β, the weighted ‖y − offset − Xβ‖ equals ‖target − r β‖."""

    r: Floats
    target: Floats
    tolerance: float

    @cached_property
    def aliased(self) -> Ints:
        """Columns that are combinations of earlier ones."""
        left = np.zeros(self.r.shape[1])
        diagonal = np.abs(np.diag(self.r))
        left[: len(diagonal)] = diagonal
        return np.flatnonzero(left <= self.tolerance * np.linalg.norm(self.r, axis=0))

    @cached_property
    def least_squares(self) -> tuple[Floats, float, int]:
        """A solution, its residual sum of squares, and the rank."""
        p = self.r.shape[1]
        if len(self.aliased):
            beta, _, rank, _ = linalg.lstsq(self.r, self.target, self.tolerance, lapack_driver="gelsy")
        else:
            beta, rank = linalg.solve_triangular(self.r[:p], self.target[:p], check_finite=False), p
        return beta, float(np.sum((self.target - self.r @ beta) ** 2)), rank


def reduce(rows: Rows, tolerance: float, run: Run) -> Reduction:
    n, p = rows.x.shape
    root_weight = np.sqrt(rows.observed.weight * rows.observed.size)
    response = rows.observed.y - rows.offset
    height = max((1 << 15) // (p + 1), 8 * (p + 1))

    def reduce_block(block: slice) -> Floats:
        stacked = np.empty((block.stop - block.start, p + 1), order="F")
        np.multiply(rows.x[block], root_weight[block, None], out=stacked[:, :p])
        stacked[:, p] = response[block] * root_weight[block]
        return _triangle(stacked)

    def reduce_part(part: slice) -> Floats:
        return _merge([reduce_block(block) for block in spans(part.stop, height, part.start)])

    triangle = _merge(run.map(reduce_part, spans(n, height * max(1, 1000 // (p + 1)))))
    return Reduction(triangle[:, :p], triangle[:, p], tolerance)


def _merge(triangles: list[Floats]) -> Floats:
    return triangles[0] if len(triangles) == 1 else _triangle(np.vstack(triangles))


def _triangle(matrix: Floats) -> Floats:
    # The recursive form of Householder's method is several times quicker on tall, narrow blocks.
    factored, _, _ = lapack.dgeqrt(min(32, *matrix.shape), matrix, overwrite_a=True)
    triangle: Floats = np.triu(factored[: matrix.shape[1]])
    return triangle

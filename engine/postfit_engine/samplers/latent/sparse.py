"""A Cholesky factor with sparse leading columns and a dense tail.

One factor or nested factors make no fill, so the work grows with the groups. Crossed factors fill in
all but the largest, and that block goes to LAPACK together with the coefficients.
"""

import math

from postfit_engine.arrays import Floats
from postfit_engine.numerics.dense import cholesky, solve_lower, solve_upper
from postfit_engine.numerics.jit import compiled, inlined
from postfit_engine.samplers.latent.arrays import Pattern


@inlined
def add_entry(pattern: Pattern, sparse: Floats, tail: Floats, row: int, column: int, value: float) -> None:
    """Add to an entry on or below the diagonal, which the pattern must hold."""
    m = len(pattern.starts) - 1
    if column >= m:
        tail[row - m, column - m] += value
        return
    low, high = pattern.starts[column] + 0, pattern.starts[column + 1] - 1
    # The entries of a group's own block come first and the coefficients last, with no gaps.
    if low + row - column <= high and pattern.rows[low + row - column] == row:
        low += row - column
    elif high - (pattern.rows[high] - row) >= low and pattern.rows[high - (pattern.rows[high] - row)] == row:
        low = high - (pattern.rows[high] - row)
    while pattern.rows[low] != row:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pattern.rows[middle] < row else (low, middle)
    sparse[low] += value


@compiled
def factorise(pattern: Pattern, sparse: Floats, tail: Floats) -> float:
    """Replace the matrix by L, and return log |L|; NaN if it is not positive definite."""
    starts, rows, m = pattern.starts, pattern.rows, len(pattern.starts) - 1
    log_determinant, product = 0.0, 1.0
    for j in range(m):
        first, end = starts[j], starts[j + 1]
        sparse[first] = math.sqrt(sparse[first])
        product *= sparse[first]
        if not 1e-100 < product < 1e100:  # a logarithm costs more than the rest of a small group
            log_determinant, product = log_determinant + math.log(product), 1.0
        inverse = 1 / sparse[first]
        for a in range(first + 1, end):
            sparse[a] *= inverse
        a = first + 1
        while a < end and rows[a] < m:
            target = starts[rows[a]]
            for b in range(a, end):
                while rows[target] != rows[b]:
                    target += 1
                sparse[target] -= sparse[a] * sparse[b]
            a += 1
        for b in range(a, end):
            line, value = tail[rows[b] - m], sparse[b]
            for c in range(a, b + 1):
                line[rows[c] - m] -= value * sparse[c]
    if not cholesky(tail):
        return math.nan
    for j in range(len(tail)):
        log_determinant += math.log(tail[j, j])
    return log_determinant + math.log(product)


@inlined
def _eliminate(pattern: Pattern, sparse: Floats, j: int, b: Floats) -> None:
    b[j] /= sparse[pattern.starts[j]]
    for a in range(pattern.starts[j] + 1, pattern.starts[j + 1]):
        b[pattern.rows[a]] -= sparse[a] * b[j]


@compiled
def forward(pattern: Pattern, sparse: Floats, tail: Floats, b: Floats) -> None:
    """b ← L⁻¹ b."""
    m = len(pattern.starts) - 1
    for j in range(m):
        _eliminate(pattern, sparse, j, b)
    solve_lower(tail, b[m:], 0.0)


@compiled
def backward(pattern: Pattern, sparse: Floats, tail: Floats, b: Floats) -> None:
    """b ← L⁻ᵀ b."""
    m = len(pattern.starts) - 1
    solve_upper(tail, b[m:], 0.0)
    for j in range(m - 1, -1, -1):
        value = b[j]
        for a in range(pattern.starts[j] + 1, pattern.starts[j + 1]):
            value -= sparse[a] * b[pattern.rows[a]]
        b[j] = value / sparse[pattern.starts[j]]


@compiled
def times_transpose(pattern: Pattern, sparse: Floats, tail: Floats, b: Floats) -> None:
    """b ← L' b."""
    m = len(pattern.starts) - 1
    for j in range(m):
        value = 0.0
        for a in range(pattern.starts[j], pattern.starts[j + 1]):
            value += sparse[a] * b[pattern.rows[a]]
        b[j] = value
    for i in range(len(tail)):
        value = b[m + i]
        b[m + i] = tail[i, i] * value
        for j in range(i):
            b[m + j] += tail[i, j] * value


@compiled
def variance_along(pattern: Pattern, sparse: Floats, tail: Floats, first: int, b: Floats) -> float:
    """|L⁻¹ b|² for one row of the design, whose first entry is at `first`. Leaves `b` zero.

    Only the columns on the way from `first` to the root of the elimination tree take part.
    """
    m, total, j = len(pattern.starts) - 1, 0.0, first
    while j < m:
        _eliminate(pattern, sparse, j, b)
        total += b[j] ** 2
        b[j] = 0.0
        j = pattern.rows[pattern.starts[j] + 1] if pattern.starts[j] + 1 < pattern.starts[j + 1] else m
    solve_lower(tail, b[m:], 0.0)
    for j in range(m, len(b)):
        total += b[j] ** 2
        b[j] = 0.0
    return total

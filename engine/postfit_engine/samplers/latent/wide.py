"""The surrogate posterior when there are many more columns than rows, at O(n²p) and not O(p³).

In units of prior sds, the precision is I + Φ'Φ, for Φ the n × p matrix `scaled`. With L L' = I + ΦΦ',
A = I − Φ' L⁻ᵀ (L + I)⁻¹ Φ is a square root of its inverse, and A⁻¹ = I + Φ' (L + I)⁻ᵀ Φ.
"""

import math

from postfit_engine.arrays import Floats
from postfit_engine.numerics.dense import add_gram, add_scaled, cholesky, dot, fill, solve_lower, solve_upper
from postfit_engine.numerics.jit import compiled
from postfit_engine.samplers.latent.arrays import Factor, Surrogate


@compiled
def factorise(xt: Floats, surrogate: Surrogate, scale: float, factor: Factor) -> float:
    """Returns m'LL'm/2 − log |L|, for the full p × p factor L."""
    scaled, lower, work, sd = factor.scaled, factor.tail, factor.row_work, factor.half
    for j in range(len(sd)):
        sd[j] = 1 / math.sqrt(factor.precision[j])
    total = 0.0
    for j in range(len(sd)):
        total += math.log(sd[j])
    for i in range(len(scaled)):
        root, row = math.sqrt(scale * surrogate.weight[i]), scaled[i]
        for j in range(len(sd)):
            row[j] = root * xt[j, i] * sd[j]
        work[i] = scale * surrogate.slope[i] / root
        fill(lower[i], 0.0)
        lower[i, i] = 1.0
    add_gram(lower, scaled)
    if not cholesky(lower):
        return math.nan
    total += dot(work, work) / 2
    solve_lower(lower, work, 0.0)
    total -= dot(work, work) / 2
    solve_upper(lower, work, 0.0)
    fill(factor.half, 0.0)
    _add_rows(factor, 1.0, factor.half)
    for i in range(len(scaled)):
        total -= math.log(lower[i, i])
    return total


@compiled
def _project(factor: Factor, b: Floats) -> None:
    for i in range(len(factor.scaled)):
        factor.row_work[i] = dot(factor.scaled[i], b)


@compiled
def _add_rows(factor: Factor, sign: float, b: Floats) -> None:
    for i in range(len(factor.scaled)):
        add_scaled(b, sign * factor.row_work[i], factor.scaled[i])


@compiled
def colour(factor: Factor, b: Floats) -> None:
    _project(factor, b)
    solve_lower(factor.tail, factor.row_work, 1.0)
    solve_upper(factor.tail, factor.row_work, 0.0)
    _add_rows(factor, -1.0, b)
    for j in range(len(b)):
        b[j] = (b[j] + factor.half[j]) / math.sqrt(factor.precision[j])


@compiled
def whiten(factor: Factor, b: Floats) -> None:
    for j in range(len(b)):
        b[j] = b[j] * math.sqrt(factor.precision[j]) - factor.half[j]
    _project(factor, b)
    solve_upper(factor.tail, factor.row_work, 1.0)
    _add_rows(factor, 1.0, b)


@compiled
def pull_back(factor: Factor, b: Floats) -> None:
    for j in range(len(b)):
        b[j] /= math.sqrt(factor.precision[j])
    _project(factor, b)
    solve_lower(factor.tail, factor.row_work, 0.0)
    solve_upper(factor.tail, factor.row_work, 1.0)
    _add_rows(factor, -1.0, b)


@compiled
def one_less_leverage(factor: Factor, row: int) -> float:
    """The diagonal of (I + ΦΦ')⁻¹."""
    work = factor.row_work
    fill(work, 0.0)
    work[row] = 1.0
    solve_lower(factor.tail, work, 0.0)
    return dot(work, work)

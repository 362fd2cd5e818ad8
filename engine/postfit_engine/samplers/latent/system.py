"""The normal posterior of the latent vector under the surrogate likelihood."""

import math

from postfit_engine.arrays import Floats
from postfit_engine.model.shrinkage import Shrinkage
from postfit_engine.numerics.dense import add_gram, add_scaled, copy, dot, fill, solve_lower
from postfit_engine.numerics.elementary import log
from postfit_engine.numerics.jit import compiled, kernel
from postfit_engine.samplers.latent import sparse, wide
from postfit_engine.samplers.latent.arrays import Chain, Factor, Pattern, Prior, Surrogate, Table
from postfit_engine.samplers.latent.covariance import fill_root

SIGMA, RIDGE, LASSO, HORSESHOE = (
    int(kind) for kind in (Shrinkage.SIGMA, Shrinkage.RIDGE, Shrinkage.LASSO, Shrinkage.HORSESHOE)
)


@compiled
def times_design(table: Table, x: Floats, out: Floats) -> None:
    """out ← [Z X] x."""
    beta, few = x[len(x) - len(table.xt) :], table.departures
    fill(out, dot(beta, few.usual))
    for j in range(len(few.dense)):
        add_scaled(out, beta[few.dense[j]], table.xt[few.dense[j]])
    for k in range(len(few.values)):
        out[few.rows[k]] += few.values[k] * beta[few.columns[k]]
    for k in range(len(table.z_values)):
        columns, values = table.z_columns[k], table.z_values[k]
        for i in range(len(out)):
            out[i] += values[i] * x[columns[i]]


@compiled
def times_transposed_design(table: Table, by_row: Floats, out: Floats) -> None:
    beta, few, total = out[len(out) - len(table.xt) :], table.departures, 0.0
    fill(out, 0.0)
    for i in range(len(by_row)):
        total += by_row[i]
    add_scaled(beta, total, few.usual)
    for j in range(len(few.dense)):
        beta[few.dense[j]] = dot(by_row, table.xt[few.dense[j]])
    for k in range(len(few.values)):
        beta[few.columns[k]] += few.values[k] * by_row[few.rows[k]]
    for k in range(len(table.z_values)):
        columns, values = table.z_columns[k], table.z_values[k]
        for i in range(len(by_row)):
            out[columns[i]] += values[i] * by_row[i]


@kernel
def assemble(table: Table, pattern: Pattern, surrogate: Surrogate) -> None:
    """Sum the surrogate over the rows, after its weights or slopes have changed."""
    xt, weight, tail = table.xt, surrogate.weight, surrogate.tail
    p, n = xt.shape
    times_transposed_design(table, surrogate.slope, surrogate.gradient)
    squares = logs = 0.0
    for i in range(n * surrogate.exact):
        squares += surrogate.slope[i] ** 2 / weight[i]
        logs += log(weight[i])
    surrogate.sums[0], surrogate.sums[1] = squares, logs
    for j in range(p):
        total = 0.0
        for i in range(n):
            total += weight[i] * xt[j, i] ** 2
        surrogate.column_weight[j] = total
    if pattern.wide:
        return
    fill(surrogate.sparse, 0.0)
    for j in range(len(tail)):
        fill(tail[j], 0.0)
    effects, block = len(surrogate.gradient) - p, surrogate.block
    columns, values = table.z_columns, table.z_values
    for i in range(n):
        for a in range(len(values)):
            column, value = int(columns[a, i]), weight[i] * values[a, i]
            for b in range(a, len(values)):
                sparse.add_entry(
                    pattern, surrogate.sparse, tail, int(columns[b, i]), column, value * values[b, i]
                )
            for j in range(p):
                sparse.add_entry(pattern, surrogate.sparse, tail, effects + j, column, value * xt[j, i])
    for first in range(0, n * (p > 0), block.shape[1]):
        count = min(block.shape[1], n - first)
        for j in range(p):
            for i in range(count):
                block[j, i] = xt[j, first + i] * math.sqrt(weight[first + i])
            fill(block[j][count:], 0.0)
        add_gram(tail, block)


@compiled
def scale_of(surrogate: Surrogate, theta: Floats) -> float:
    return math.exp(surrogate.power * theta[0]) if surrogate.power else 1.0


@compiled
def shrinkage_of(prior: Prior, theta: Floats) -> float:
    """What the global parameter multiplies the penalised precisions by."""
    if prior.shrinkage == SIGMA:
        return math.exp(-2 * theta[0])
    if prior.shrinkage >= RIDGE:
        return math.exp((-2 if prior.shrinkage == HORSESHOE else 2) * theta[prior.n_extras])
    return 1.0


@compiled
def _coefficient_prior(prior: Prior, shrinkage: float, local: Floats, precision: Floats) -> float:
    """Fill in a diagonal prior precision, and return what shrinkage adds to half its log determinant."""
    first, total = prior.unpenalised, 0.0
    copy(precision[: len(prior.diagonal)], prior.diagonal)
    if len(local) == 0:
        for j in range(first, len(prior.diagonal)):
            precision[j] *= shrinkage
        return (len(precision) - first) * math.log(shrinkage) / 2
    penalised = precision[first:]
    for j in range(len(local)):
        multiple = shrinkage / local[j] + prior.slab_precision
        penalised[j] *= multiple
        total += log(multiple)
    return total / 2


@compiled
def _add_group_priors(prior: Prior, pattern: Pattern, theta: Floats, factor: Factor) -> float:
    """Add each level's prior precision, and return half the log determinant of them all."""
    root, inverse, total = factor.term_work[0], factor.term_work[1], 0.0
    for term in range(len(prior.terms)):
        first, levels, q = prior.terms[term, 0], prior.terms[term, 1], prior.terms[term, 2]
        fill_root(theta[prior.terms[term, 3] :], q, root)
        for i in range(q):
            column = inverse[i][:q]
            fill(column, 0.0)
            column[i] = 1.0
            solve_lower(root, column, 0.0)
            total -= levels * math.log(root[i, i])
            for j in range(i + 1):
                value = dot(column, inverse[j])
                for start in range(first, first + levels * q, q):
                    sparse.add_entry(pattern, factor.sparse, factor.tail, start + i, start + j, value)
    return total


@compiled
def factorise(chain: Chain) -> float:
    """Factorise at the state's θ and local scales, and return the surrogate's log marginal likelihood."""
    prior, surrogate, factor, theta = chain.prior, chain.surrogate, chain.factor, chain.state.theta
    scale, shrinkage = scale_of(surrogate, theta), shrinkage_of(prior, theta)
    total = prior.log_constant + _coefficient_prior(prior, shrinkage, chain.state.local, factor.precision)
    if surrogate.exact:
        total += (len(surrogate.weight) * math.log(scale) + surrogate.sums[1] - scale * surrogate.sums[0]) / 2
    if chain.pattern.wide:
        return total + wide.factorise(chain.table.xt, surrogate, scale, factor)
    for k in range(len(factor.sparse)):
        factor.sparse[k] = scale * surrogate.sparse[k]
    for i in range(len(factor.tail)):
        for j in range(i + 1):
            factor.tail[i, j] = scale * surrogate.tail[i, j]
    for k in range(len(factor.half)):
        factor.half[k] = scale * surrogate.gradient[k]
    p = len(factor.precision)
    corner = len(factor.tail) - p
    for j in range(len(prior.diagonal)):
        factor.tail[corner + j, corner + j] += factor.precision[j]
    for j in range(len(prior.dense)):
        add_scaled(factor.tail[corner + j][corner : corner + j + 1], shrinkage, prior.dense[j])
        factor.half[len(factor.half) - p + j] -= shrinkage * prior.pull[j]
    total += _add_group_priors(prior, chain.pattern, theta, factor) - shrinkage * prior.misfit / 2
    total -= sparse.factorise(chain.pattern, factor.sparse, factor.tail)
    sparse.forward(chain.pattern, factor.sparse, factor.tail, factor.half)
    return total + dot(factor.half, factor.half) / 2


@compiled
def colour(pattern: Pattern, factor: Factor, z: Floats, x: Floats) -> None:
    """x ← m + L⁻ᵀ z."""
    copy(x, z)
    if pattern.wide:
        wide.colour(factor, x)
    else:
        add_scaled(x, 1.0, factor.half)
        sparse.backward(pattern, factor.sparse, factor.tail, x)


@compiled
def whiten(pattern: Pattern, factor: Factor, x: Floats, z: Floats) -> None:
    """The inverse of `colour`."""
    copy(z, x)
    if pattern.wide:
        wide.whiten(factor, z)
    else:
        sparse.times_transpose(pattern, factor.sparse, factor.tail, z)
        add_scaled(z, -1.0, factor.half)


@compiled
def pull_back(pattern: Pattern, factor: Factor, gradient: Floats) -> None:
    """Turn a gradient in x into one in z."""
    if pattern.wide:
        wide.pull_back(factor, gradient)
    else:
        sparse.forward(pattern, factor.sparse, factor.tail, gradient)

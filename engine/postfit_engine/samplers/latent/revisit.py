"""Kernels that return to stored or proposed points, for leave-one-out and the evidence."""

import math

import numpy as np

from postfit_engine.arrays import Floats, Ints
from postfit_engine.numerics.dense import add_scaled, copy, dot, fill
from postfit_engine.numerics.elementary import LOG_2PI
from postfit_engine.numerics.jit import inlined, kernel
from postfit_engine.samplers.latent import sparse, system, wide
from postfit_engine.samplers.latent.arrays import Chain, Table, Trace, Variances
from postfit_engine.samplers.latent.target import evaluate
from postfit_engine.samplers.latent.variances import reweight


@inlined
def _go_to(chain: Chain, by_group: Variances, points: Trace, s: int, whitened: bool | np.bool_) -> float:
    """`points.x` holds z if `whitened`, and nothing when the surrogate is exact."""
    state = chain.state
    copy((state.z if whitened else state.x)[: points.x.shape[1]], points.x[s])
    copy(state.theta, points.theta[s])
    copy(state.local, points.local[s])
    copy(state.ratios, points.ratios[s])
    if len(state.ratios):
        reweight(chain, by_group)
    outer, inner = evaluate(chain, not whitened)
    return outer + inner


@inlined
def _load_row(table: Table, i: int, out: Floats) -> None:
    """Write row i of [Z X] into a vector of zeros."""
    for k in range(len(table.z_values)):
        out[table.z_columns[k, i]] = table.z_values[k, i]
    for j in range(len(table.xt)):
        out[len(out) - len(table.xt) + j] = table.xt[j, i]


@inlined
def _row_times(table: Table, i: int, x: Floats) -> float:
    total = 0.0
    for k in range(len(table.z_values)):
        total += table.z_values[k, i] * x[table.z_columns[k, i]]
    for j in range(len(table.xt)):
        total += table.xt[j, i] * x[len(x) - len(table.xt) + j]
    return total


@kernel
def log_targets(chain: Chain, by_group: Variances, points: Trace, whitened: bool, out: Floats) -> None:
    """log p(y, θ, z | local scales, ratios), with z integrated out when exact.

    `points.x` holds z if `whitened`, and otherwise x. Each is replaced by the other.
    """
    z = chain.state.z
    for s in range(len(out)):
        out[s] = _go_to(chain, by_group, points, s, whitened)
        if not chain.surrogate.exact:
            copy(points.x[s], chain.state.x if whitened else z)
            out[s] -= (len(z) * LOG_2PI + dot(z, z)) / 2


@kernel
def leave_one_out(
    chain: Chain, by_group: Variances, points: Trace, scored: Table, rows: Ints, out: Floats
) -> None:
    """For Gaussian models: log p(y_i | other rows, variances), as draws × rows."""
    state, factor, mean, work = chain.state, chain.factor, chain.state.x, chain.state.z
    fill(work, 0.0)
    for s in range(len(out)):
        _go_to(chain, by_group, points, s, np.False_)
        system.colour(chain.pattern, factor, work, mean)
        scale = system.scale_of(chain.surrogate, state.theta)
        for position in range(len(rows)):
            i = rows[position]
            precision = scale * scored.observed.weight[i]
            if len(state.ratios):
                precision /= state.ratios[by_group.group[i]]
            _load_row(scored, i, work)
            residual = scored.observed.y[i] - scored.base[i] - _row_times(scored, i, mean)
            if chain.pattern.wide:
                kept = wide.one_less_leverage(factor, i)
                fill(work, 0.0)
            else:
                first = scored.z_columns[0, i] + 0 if len(scored.z_columns) else 0
                kept = 1 - precision * sparse.variance_along(
                    chain.pattern, factor.sparse, factor.tail, first, work
                )
            density = (math.log(precision * kept) - LOG_2PI - precision * residual**2 / kept) / 2
            out[s, position] = density if kept > 1e-13 else math.nan


@kernel
def lines_of_influence(
    chain: Chain,
    by_group: Variances,
    points: Trace,
    rows: Ints,
    shares: Floats,
    offsets: Floats,
    variances: Floats,
) -> None:
    """For each of `rows` and each draw: the line through the draw along which that row pulls.

    `shares` gets how far every row's linear predictor moves for a unit move of this row's. Along the
    line the prior is normal, and `offsets` and `variances` get the draw's place in it and its spread.
    """
    state, surrogate, table = chain.state, chain.surrogate, chain.table
    mean, direction, moves = state.gradient, state.z, state.slopes
    for s in range(len(points.x)):
        _go_to(chain, by_group, points, s, np.False_)
        scale = system.scale_of(surrogate, state.theta)
        fill(direction, 0.0)
        system.colour(chain.pattern, chain.factor, direction, mean)
        for position in range(len(rows)):
            i = rows[position]
            fill(state.x, 0.0)
            _load_row(table, i, state.x)
            system.pull_back(chain.pattern, chain.factor, state.x)
            system.colour(chain.pattern, chain.factor, state.x, direction)
            add_scaled(direction, -1.0, mean)
            system.times_design(table, direction, moves)
            # The prior's curvature and slope are the surrogate posterior's, less the surrogate's own.
            curvature, slope = moves[i], state.delta[i] - _row_times(table, i, mean)
            for j in range(len(moves)):
                curvature -= scale * surrogate.weight[j] * moves[j] ** 2
                slope += scale * moves[j] * (surrogate.slope[j] - surrogate.weight[j] * state.delta[j])
                shares[position, j, s] = moves[j] / moves[i]
            offsets[position, s], variances[position, s] = (
                moves[i] * slope / curvature,
                moves[i] ** 2 / curvature,
            )

"""Kernels that return to stored or proposed points, for leave-one-out and the evidence."""

import math

from postfit_engine.arrays import Floats, Ints
from postfit_engine.numerics.dense import copy, dot, fill
from postfit_engine.numerics.elementary import LOG_2PI
from postfit_engine.numerics.jit import compiled, kernel
from postfit_engine.samplers.latent import sparse, system, wide
from postfit_engine.samplers.latent.arrays import Chain, Table, Trace, Variances
from postfit_engine.samplers.latent.target import correction, marginal
from postfit_engine.samplers.latent.variances import reweight


@compiled
def _go_to(chain: Chain, by_group: Variances, points: Trace, s: int) -> float:
    state = chain.state
    copy(state.theta, points.theta[s])
    copy(state.local, points.local[s])
    copy(state.ratios, points.ratios[s])
    if len(state.ratios):
        reweight(chain, by_group)
    return marginal(chain)


@kernel
def log_targets(chain: Chain, by_group: Variances, points: Trace, whitened: bool, out: Floats) -> None:
    """log p(y, θ, z | local scales, ratios), with z integrated out when exact.

    `points.x` holds z if `whitened`, and otherwise x, which is then replaced by z.
    """
    z = chain.state.z
    for s in range(len(out)):
        out[s] = _go_to(chain, by_group, points, s)
        if chain.surrogate.exact or out[s] == -math.inf:
            continue
        if whitened:
            copy(z, points.x[s])
        else:
            system.whiten(chain.pattern, chain.factor, points.x[s], z)
            copy(points.x[s], z)
        out[s] += correction(chain) - (len(z) * LOG_2PI + dot(z, z)) / 2


@kernel
def leave_one_out(
    chain: Chain, by_group: Variances, points: Trace, scored: Table, rows: Ints, out: Floats
) -> None:
    """For Gaussian models: log p(y_i | other rows, variances), as draws × rows."""
    state, factor, p = chain.state, chain.factor, len(scored.xt)
    mean, work, effects = state.x, state.z, len(state.x) - p
    fill(work, 0.0)
    for s in range(len(out)):
        _go_to(chain, by_group, points, s)
        system.colour(chain.pattern, factor, work, mean)
        scale = system.scale_of(chain.surrogate, state.theta)
        for position in range(len(rows)):
            i = rows[position]
            precision = scale * scored.observed.weight[i]
            if len(state.ratios):
                precision /= state.ratios[by_group.group[i]]
            residual, first = scored.observed.y[i] - scored.base[i], len(mean)
            for k in range(scored.z_starts[i], scored.z_starts[i + 1]):
                residual -= scored.z_values[k] * mean[scored.z_columns[k]]
                work[scored.z_columns[k]], first = scored.z_values[k], min(first, scored.z_columns[k])
            for j in range(p):
                residual -= scored.xt[j, i] * mean[effects + j]
                work[effects + j] = 0.0 if chain.pattern.wide else scored.xt[j, i]
            if chain.pattern.wide:
                kept = wide.one_less_leverage(factor, i)
            else:
                kept = 1 - precision * sparse.variance_along(
                    chain.pattern, factor.sparse, factor.tail, first, work
                )
            density = (math.log(precision * kept) - LOG_2PI - precision * residual**2 / kept) / 2
            out[s, position] = density if kept > 1e-13 else math.nan

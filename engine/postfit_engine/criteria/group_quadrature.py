"""Leave-one-out for a row that its group's effect leans on, in any family.

The effect is integrated out, with and without the row, by adaptive Gauss–Hermite quadrature. What is
left to reweight are parameters that many rows share, and PSIS does that well.
"""

import math
from collections.abc import Iterator

import numpy as np

from postfit_engine.arrays import Floats, Ints
from postfit_engine.families.kernels import Extras, Observed, log_lik_of_row
from postfit_engine.model.likelihood import extras_of
from postfit_engine.model.model import Model
from postfit_engine.numerics.dense import add_scaled, copy, fill
from postfit_engine.numerics.elementary import exp
from postfit_engine.numerics.jit import compiled, kernel
from postfit_engine.run import Run
from postfit_engine.samplers.base import Sample, evenly_spaced
from postfit_engine.samplers.latent.covariance import covariances

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(11)
_LOG_WEIGHTS = np.log(_WEIGHTS) + _NODES**2 / 2
_DRAWS = 500
_WORK_PER_MEMBER = 50 * _DRAWS * 4e-9


def integrated_log_lik(
    model: Model, sample: Sample, rows: Ints, budget: float, run: Run
) -> Iterator[tuple[Ints, Floats]]:
    """As `Sampler.integrated_log_lik`, but given everything except one effect of the row's smallest group."""
    data, chosen = model.data, evenly_spaced(sample.size, _DRAWS)
    latent, hyper = sample.latent.take(chosen, axis=1), sample.hyper.take(chosen, axis=1)
    extras, constant = extras_of(data.extras, hyper, data.rows), data.family.constant(data.rows.observed)
    terms = [_Term(model, k, latent, hyper) for k in range(len(model.groups))]
    work = np.empty((9, len(chosen)))
    for position, row in enumerate(rows.tolist()):
        run.progress(position / len(rows))
        acting = [term for term in terms if term.values[row].any()]
        if not acting:
            continue
        term = min(acting, key=lambda term: len(term.members(row)))
        members = term.members(row)
        members = np.concatenate([members[members != row], [row]])
        if (budget := budget - 3e-4 - _WORK_PER_MEMBER * len(members)) < 0:
            return
        # The row's own effect, t, is normal a priori; the other rows' move in proportion to it.
        along = term.covariance @ term.values[row]
        prior_variance = along @ term.values[row]
        shares = term.values[members] @ along.T / prior_variance
        effect = term.values[row] @ term.effects[:, term.index[row]]
        own = data.rows.take(members)
        out = np.empty((1, len(chosen)))
        group = (
            own.observed,
            own.eta(latent) - shares * effect,
            shares,
            extras._replace(a_of_row=own.variance_group),
        )
        _log_ratio(data.family.link.loops.across_draws, *group, effect, prior_variance, work, out[0])
        yield np.array([row]), out + constant[row]


class _Term:
    def __init__(self, model: Model, k: int, latent: Floats, hyper: Floats) -> None:
        term = model.groups[k].term
        self.index, self.values = term.grouping.index, term.values
        sizes = [len(group.sds) * len(group.term.grouping.levels) for group in model.groups]
        first = len(model.prior.mean) + sum(sizes[:k])
        self.effects = latent[first : first + sizes[k]].reshape(len(term.columns), -1, latent.shape[1])
        self.covariance = covariances(hyper, model.group_starts[k], len(term.columns))
        self._order = np.argsort(self.index, kind="stable")
        self._bounds = np.concatenate([[0], np.cumsum(np.bincount(self.index))])

    def members(self, row: int) -> Ints:
        return self._order[self._bounds[self.index[row]] : self._bounds[self.index[row] + 1]]


@compiled
def _log_integrand(
    loop: int,
    rows: Observed,
    base: Floats,
    shares: Floats,
    extras: Extras,
    prior: Floats,
    node: float,
    work: Floats,
    out: Floats,
) -> None:
    """At t = centre + node × scale, for each draw."""
    centre, scale, t, eta, one = work[0], work[1], work[2], work[3], work[4]
    for s in range(len(t)):
        t[s] = centre[s] + node * scale[s]
        out[s] = -0.5 * t[s] ** 2 / prior[s]
    for i in range(len(base)):
        for s in range(len(t)):
            eta[s] = base[i, s] + shares[i, s] * t[s]
        log_lik_of_row(loop, rows, i, eta, extras, one)
        add_scaled(out, 1.0, one)


@kernel
def _log_ratio(
    loop: int,
    rows: Observed,
    base: Floats,
    shares: Floats,
    extras: Extras,
    start: Floats,
    prior: Floats,
    work: Floats,
    out: Floats,
) -> None:
    """log of the integral over t with all the rows, less that without the last."""
    centre, scale, middle, down, up, total = work[0], work[1], work[5], work[6], work[7], work[8]
    copy(centre, start)
    fill(out, 0.0)
    for s in range(len(out)):
        scale[s] = min(math.sqrt(prior[s]), 0.5)
    for left_out in range(2):
        kept = base[: len(base) - left_out]
        for _ in range(25):  # Newton's method, with differences over one sd
            _log_integrand(loop, rows, kept, shares, extras, prior, 0.0, work, middle)
            _log_integrand(loop, rows, kept, shares, extras, prior, -1.0, work, down)
            _log_integrand(loop, rows, kept, shares, extras, prior, 1.0, work, up)
            unsettled = 0
            for s in range(len(out)):
                bend = max(2 * middle[s] - up[s] - down[s], scale[s] ** 2 / prior[s])
                step, shrink = (up[s] - down[s]) / (2 * bend), 1 / math.sqrt(bend)
                if not bend < 1e4:  # a difference reached far up a wall, or out of the link's range
                    step, shrink = 0.0, 0.1
                centre[s] += max(-4.0, min(4.0, step)) * scale[s]
                scale[s] *= shrink
                unsettled += abs(step) > 0.5 * shrink or not 0.6 < shrink < 1.6
            if not unsettled:
                break
        _log_integrand(loop, rows, kept, shares, extras, prior, 0.0, work, middle)
        fill(total, 0.0)
        for k in range(len(_NODES)):
            _log_integrand(loop, rows, kept, shares, extras, prior, _NODES[k], work, up)
            for s in range(len(out)):
                total[s] += exp(up[s] - middle[s] + _LOG_WEIGHTS[k])
        for s in range(len(out)):
            out[s] += (1 - 2 * left_out) * (middle[s] + math.log(total[s] * scale[s]))

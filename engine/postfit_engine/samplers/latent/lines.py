"""Leave-one-out for a row that the fit leans on, in any family.

The posterior is integrated along one line through each draw, with and without the row, by adaptive
Gauss–Hermite quadrature. Any line is valid. With a good one, what is left to reweight hardly depends
on the row, and PSIS does that well.
"""

import math

import numpy as np

from postfit_engine.arrays import Floats, Ints
from postfit_engine.families.kernels import Extras, Observed, log_lik_of_row
from postfit_engine.model.likelihood import extras_of
from postfit_engine.model.model import Model
from postfit_engine.numerics.dense import add_scaled, copy, fill
from postfit_engine.numerics.elementary import exp
from postfit_engine.numerics.jit import compiled, kernel
from postfit_engine.run import Run, spans
from postfit_engine.samplers.base import Integrated, Sample, evenly_spaced
from postfit_engine.samplers.latent.covariance import covariance_roots
from postfit_engine.samplers.latent.revisit import lines_of_influence
from postfit_engine.samplers.latent.runner import Runner

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(11)
_LOG_WEIGHTS = np.log(_WEIGHTS) + _NODES**2 / 2
_DRAWS = 400
_WORK_PER_ROW = 50 * _DRAWS * 3e-9  # for each row that moves along a line


def along_group_effects(model: Model, sample: Sample, rows: Ints, budget: float, run: Run) -> Integrated:
    """The line is the row's own effect in its smallest group, which moves only that group's rows."""
    chosen = evenly_spaced(sample.size, _DRAWS)
    latent, hyper = sample.latent.take(chosen, axis=1), sample.hyper.take(chosen, axis=1)
    integrator = _Integrator(model, latent, hyper)
    terms = [_Term(model, k, latent, hyper) for k in range(len(model.groups))]
    for position, row in enumerate(rows.tolist()):
        run.progress(position / len(rows))
        acting = [term for term in terms if term.values[row].any()]
        if not acting:
            continue
        term = min(acting, key=lambda term: len(term.members(row)))
        members = term.members(row)
        if (budget := budget - 1e-4 - _WORK_PER_ROW * len(members)) < 0:
            return
        along = term.covariance @ term.values[row]
        variance = along @ term.values[row]
        effect = term.values[row] @ term.effects[:, term.index[row]]
        yield integrator.integrate(row, members, term.values[members] @ along.T / variance, effect, variance)


def along_influence(runner: Runner, sample: Sample, rows: Ints, budget: float, run: Run) -> Integrated:
    """The line is the direction in which the row pulls the whole latent vector, which moves every row."""
    layout, chosen = runner.layout, evenly_spaced(sample.size, _DRAWS)
    n, costs, states = len(layout.table.base), layout.costs, layout.states(sample, _DRAWS, with_latent=True)
    integrator = _Integrator(
        layout.model, sample.latent.take(chosen, axis=1), sample.hyper.take(chosen, axis=1)
    )
    each = n * _WORK_PER_ROW + _DRAWS * costs.gradient
    for part in spans(len(rows), min((1 << 23) // (n * _DRAWS), int(0.5 / each))):
        run.progress(part.start / len(rows))
        budget -= _DRAWS * costs.factorise
        if not len(some := rows[part][: max(0, int(budget / each))]):
            return
        budget -= len(some) * each
        shares = np.empty((len(some), n, len(chosen)))
        offsets, variances = np.empty((2, len(some), len(chosen)))
        lines_of_influence(runner.chain, runner.variances, states, some, shares, offsets, variances)
        for k, row in enumerate(some.tolist()):
            yield integrator.integrate(row, np.arange(n), shares[k], offsets[k], variances[k])


class _Integrator:
    def __init__(self, model: Model, latent: Floats, hyper: Floats) -> None:
        self.data, self.latent = model.data, latent
        self.extras = extras_of(self.data.extras, hyper, self.data.rows)
        self.constant = self.data.family.constant(self.data.scored_rows.observed)
        self.work = np.empty((9, latent.shape[1]))

    def integrate(
        self, row: int, members: Ints, shares: Floats, place: Floats, variance: Floats
    ) -> tuple[Ints, Floats]:
        """A draw is at `place` on its line, where the prior is N(0, variance). `members` move by `shares`."""
        # The copy that is left out goes last, after any others of its row.
        copies, own = self.data.copies[members], members == row
        order = np.append(np.flatnonzero(copies > own), np.flatnonzero(own))
        kept = np.append((copies - own)[order[:-1]], 1) / copies[order]
        rows, shares = self.data.rows.take(members[order]), shares[order]
        rows = rows.reweighted(rows.observed.weight * kept)
        base = rows.eta(self.latent) - shares * place
        loop, out = self.data.family.link.loops.across_draws, np.empty((1, len(place)))
        _log_ratio(loop, rows.observed, base, shares, self.extras, place, variance, self.work, out[0])
        return np.array([row]), out + self.constant[row]


class _Term:
    def __init__(self, model: Model, k: int, latent: Floats, hyper: Floats) -> None:
        term = model.groups[k].term
        self.index, self.values = term.grouping.index, term.values
        sizes = [len(group.sds) * len(group.term.grouping.levels) for group in model.groups]
        first = len(model.prior.mean) + sum(sizes[:k])
        self.effects = latent[first : first + sizes[k]].reshape(len(term.columns), -1, latent.shape[1])
        roots = covariance_roots(hyper, model.group_starts[k], len(term.columns))
        self.covariance = np.einsum("sik,sjk->sij", roots, roots)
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

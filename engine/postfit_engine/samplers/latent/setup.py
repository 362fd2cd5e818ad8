"""Lays a model out in the arrays that the kernels work on."""

import math

import numpy as np
from scipy import sparse

from postfit_engine import cost
from postfit_engine.arrays import Floats, Ints
from postfit_engine.errors import ModelError
from postfit_engine.model.model import Model
from postfit_engine.model.rows import Rows
from postfit_engine.numerics.elementary import LOG_2PI
from postfit_engine.run import Run
from postfit_engine.samplers.base import Sample, evenly_spaced
from postfit_engine.samplers.latent.arrays import (
    Chain,
    Departures,
    Factor,
    Pattern,
    Prior,
    State,
    Surrogate,
    Table,
    Trace,
    Variances,
)

# A column this full is quicker in the dense tail, along with all that follow it.
_DENSE_SHARE, _DENSE_FROM = 0.15, 48
_SPARSE_COLUMN = 0.08  # of the rows


class Layout:
    def __init__(self, model: Model, exact: bool, run: Run) -> None:
        self.model, self.exact, rows = model, exact, model.data.rows
        n, self.p = rows.x.shape
        self.m = rows.z.size
        terms, self.place = _elimination_order(model)
        self.origin = np.concatenate([np.zeros(self.m), model.prior.mean])
        if model.prior.root.ndim == 2 and model.data.basis.has_intercept:
            self.origin[self.m :] = np.where(np.arange(self.p) == 0, model.data.centre, 0)
        self.table = self.table_of(rows)
        self.prior = self._prior(terms)
        independent = model.data.error_covariance is None  # correlated errors couple all the groups
        diagonal = model.prior.root.ndim == 1 and not model.prior.n_flat
        wide = independent and diagonal and not self.m and self.p > max(2 * n, 64)
        self.pattern = Pattern(wide, np.zeros(1, np.uint32), np.zeros(0, np.uint32))
        if self.m and independent:
            self.pattern = _pattern(self.table, terms, self.m, self.p)
        self.tail = n if wide else self.m + self.p - (len(self.pattern.starts) - 1)
        if self.tail > run.limits.dense_effects:
            raise ModelError(
                f"This model couples {self.tail} coefficients and crossed group effects, and the limit is "
                f"{run.limits.dense_effects}. Use fewer columns, or merge levels of the smaller grouping."
            )
        self.costs = self._costs()

    def table_of(self, rows: Rows) -> Table:
        columns, values = self.place[rows.z.columns], rows.z.values
        xt = np.ascontiguousarray(rows.x.T)
        rising = np.argsort(columns[0])
        return Table(
            observed=rows.observed,
            base=rows.offset + rows.x @ self.origin[self.m :],
            xt=xt,
            departures=_departures(xt),
            z_columns=np.ascontiguousarray(columns.T[rising], np.uint32),
            z_values=np.ascontiguousarray(values.T[rising]),
        )

    def _prior(self, terms: Ints) -> Prior:
        prior, hypers, data = self.model.prior, self.model.hypers, self.model.data
        diagonal, ungrouped = prior.root.ndim == 1, min(self.model.group_starts, default=len(hypers))
        away = np.zeros(0) if diagonal else prior.root @ (self.origin[self.m :] - prior.mean)
        # An exact surrogate carries its own weights' part of the constant, since they may change.
        constant = -len(data.rows) * LOG_2PI / 2 if self.exact else data.constant
        return Prior(
            densities=np.array([hyper.density for hyper in hypers], dtype=np.float64).reshape(-1, 6),
            bounds=np.array([hyper.bounds for hyper in hypers], dtype=np.float64).reshape(-1, 2),
            n_extras=len(data.extras),
            floors=np.array([hyper.floor for hyper in data.extras], dtype=np.float64),
            variance_powers=np.array(
                [hyper.variance_power for hyper in hypers[:ungrouped]], dtype=np.float64
            ),
            shrinkage=int(prior.shrinkage),
            unpenalised=prior.unpenalised,
            diagonal=prior.root**2 if diagonal else np.zeros(0),
            dense=np.zeros((0, 0)) if diagonal else np.ascontiguousarray(prior.precision()),
            pull=away if diagonal else prior.root.T @ away,
            misfit=float(away @ away),
            slab_precision=prior.slab_scale**-2.0,
            log_constant=constant + prior.log_determinant() + prior.n_flat * LOG_2PI / 2,
            terms=terms,
        )

    def _costs(self) -> cost.LatentWork:
        lengths, departures = np.diff(self.pattern.starts).astype(np.int64), self.table.departures
        return cost.latent_work(
            rows=len(self.table.base),
            columns=self.p,
            dense_columns=len(departures.dense),
            scattered_values=self.table.z_values.size + len(departures.values),
            effects=self.m,
            sparse_entries=float(lengths.sum()),
            sparse_products=float(lengths @ (lengths + 8)),
            tail=self.tail,
            wide=self.pattern.wide,
            exact=self.exact,
        )

    def new_surrogate(self) -> Surrogate:
        """The Gaussian likelihood, which for other families tuning replaces. It is not yet assembled."""
        data, tail, observed = self.model.data, self.tail * (not self.pattern.wide), self.table.observed
        return Surrogate(
            exact=self.exact,
            loop=data.family.link.loops.across_rows,
            power=data.family.information_power if data.extras else 0.0,
            weight=observed.weight.copy(),
            slope=observed.weight * (observed.y - self.table.base),
            sparse=np.zeros(len(self.pattern.rows)),
            tail=np.zeros((tail, tail)),
            gradient=np.zeros(self.m + self.p),
            column_weight=np.zeros(self.p),
            sums=np.zeros(2),
            block=np.zeros((self.p, min(len(observed.y), 256))),
        )

    def new_chain(self, surrogate: Surrogate) -> Chain:
        model, n, size = self.model, len(self.table.base), self.m + self.p
        widest = int(self.prior.terms[:, 2].max(initial=0))
        factor = Factor(
            sparse=np.zeros(len(self.pattern.rows)),
            tail=np.zeros((self.tail, self.tail)),
            half=np.zeros(size),
            precision=np.zeros(self.p),
            scaled=np.zeros((n * self.pattern.wide, self.p)),
            row_work=np.zeros(n),
            term_work=np.zeros((2, widest, widest)),
        )
        by = model.data.design.variance_by
        state = State(
            theta=np.array([hyper.start for hyper in model.hypers], dtype=np.float64),
            z=np.zeros(size),
            x=np.zeros(size),
            local=np.ones((self.p - model.prior.unpenalised) * model.prior.has_local_scales),
            ratios=np.ones(len(by.levels) if by else 0),
            nu=np.full(int(by is not None), min(5, self.new_variances().nu_max), np.float64),
            delta=np.zeros(n),
            slopes=np.zeros(n),
            gradient=np.zeros(size),
            spare=np.zeros((3, max(n, self.p) * model.prior.has_local_scales)),
        )
        return Chain(self.table, self.prior, self.pattern, surrogate, factor, state)

    def new_variances(self) -> Variances:
        prior, by = self.model.group_variances, self.model.data.design.variance_by
        group = self.model.data.rows.variance_group
        if prior is None or by is None:
            return Variances(group, np.zeros(0), 0.0, 1, np.zeros(0))
        counts = np.bincount(group, minlength=len(by.levels)).astype(np.float64)
        return Variances(group, counts, float(prior.nu_rate), prior.nu_max, np.zeros(len(counts)))

    def to_latent(self, x: Floats) -> Floats:
        """From the kernels' draws × parameters to the model's parameters × draws."""
        order = np.concatenate([self.m + np.arange(self.p), self.place])
        latent = np.empty(x.shape[::-1])
        for first in range(0, len(x), 128):  # a transpose that stays in cache
            latent[:, first : first + 128] = x[first : first + 128].T[order]
        latent[: self.p] += self.origin[self.m :, None]
        return latent

    def states(self, sample: Sample, count: int, with_latent: bool) -> Trace:
        """Some of a sample's draws, back in the kernels' form."""
        chosen = evenly_spaced(sample.size, count)
        nothing = np.zeros((0, len(chosen)))
        sigmas, local = sample.group_sigmas, sample.local_scales
        parts = (
            sample.hyper[:, chosen],
            self._from_latent(sample.latent[:, chosen]).T if with_latent else nothing,
            nothing if local is None else local[:, chosen],
            nothing if sigmas is None else sigmas[:, chosen] ** 2 * np.exp(-2 * sample.hyper[0, chosen]),
            nothing,
        )
        return Trace(*(np.ascontiguousarray(part.T) for part in parts))

    def _from_latent(self, latent: Floats) -> Floats:
        x = np.empty(latent.shape[::-1])
        x[:, self.place], x[:, self.m :] = latent[self.p :].T, latent[: self.p].T
        x -= self.origin
        return x


def _departures(xt: Floats) -> Departures:
    usual = np.median(xt[:, :: 1 + xt.shape[1] // 31], axis=1)
    departs = xt != usual[:, None]
    dense = np.count_nonzero(departs, axis=1) > _SPARSE_COLUMN * xt.shape[1]
    departs[dense] = False
    columns, rows = np.nonzero(departs)
    values = xt[columns, rows] - usual[columns]
    return Departures(
        np.flatnonzero(dense), usual * ~dense, columns.astype(np.uint32), rows.astype(np.uint32), values
    )


def new_trace(state: State, draws: int) -> Trace:
    return Trace(*(np.empty((draws, len(getattr(state, field)))) for field in Trace._fields))


def _elimination_order(model: Model) -> tuple[Ints, Ints]:
    """The terms as `Prior.terms`, and the place of each of the model's effects.

    The term with the most levels goes first, which is the innermost of nested ones.
    """
    shapes = [(len(group.term.grouping.levels), len(group.sds)) for group in model.groups]
    terms, places, first = [], [np.zeros(0, np.int64)] * (len(shapes) + 1), 0
    for k in sorted(range(len(shapes)), key=lambda k: -shapes[k][0]):
        terms.append((first, *shapes[k], model.group_starts[k]))
        places[k] = first + np.arange(math.prod(shapes[k])).reshape(shapes[k]).T.ravel()
        first += len(places[k])
    return np.array(terms, dtype=np.int64).reshape(-1, 4), np.concatenate(places)


def _pattern(table: Table, terms: Ints, m: int, p: int) -> Pattern:
    """Symbolic elimination, as far as it stays sparse."""
    width, n = table.z_columns.shape
    z = sparse.csr_array(
        (np.ones(n * width), table.z_columns.T.ravel(), np.arange(n + 1) * width), shape=(n, m)
    )
    shared = z.T @ z
    bounds, neighbours = shared.indptr.tolist(), shared.indices.tolist()
    below = [{i for i in neighbours[bounds[j] : bounds[j + 1]] if i > j} for j in range(m)]
    for first, levels, q, _ in terms[terms[:, 2] > 1].tolist():
        for start in range(first, first + levels * q, q):
            below[start].update(range(start + 1, start + q))
    always_sparse = int(terms[0, 1] * terms[0, 2])
    starts, rows, coefficients = [0], [], range(m, m + p)
    for j in range(m):
        column = sorted(below[j])
        if j >= always_sparse and len(column) > max(_DENSE_FROM, _DENSE_SHARE * (m - j)):
            break
        if column:
            below[column[0]].update(column[1:])
        rows += [j, *column, *coefficients]
        starts.append(len(rows))
    return Pattern(False, np.array(starts, np.uint32), np.array(rows, np.uint32))

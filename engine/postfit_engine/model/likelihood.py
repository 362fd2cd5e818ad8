"""A family's likelihood on some rows, at one value of the parameters."""

from collections.abc import Sequence

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.families.base import Family
from postfit_engine.families.kernels import Extras, log_lik_and_slopes
from postfit_engine.model.rows import Rows
from postfit_engine.numerics.hyperprior import Hyper
from postfit_engine.run import spans


def extra_values(extras: Sequence[Hyper], t: Floats) -> tuple[Floats, Floats]:
    """A family's `a` and `b` from their unconstrained values; 1 for those that it does not have."""
    values = [hyper.floor + np.exp(t[k]) for k, hyper in enumerate(extras)]
    a, b = values + [np.ones(t.shape[1:])] * (2 - len(values))
    return a, b


def extras_of(extras: Sequence[Hyper], t: Floats, rows: Rows, group_sigmas: Floats | None = None) -> Extras:
    """Draws of `a` and `b` as kernels take them."""
    a, b = extra_values(extras, t)
    by_group = a[None] if group_sigmas is None else np.ascontiguousarray(group_sigmas)
    return Extras(by_group, np.log(by_group), b, rows.variance_group)


class Likelihood:
    def __init__(self, family: Family, rows: Rows, extras: Sequence[Hyper]) -> None:
        self.family, self.rows, self.extras = family, rows, extras

    def evaluate(self, eta: Floats, t: Floats) -> tuple[float, Floats]:
        """The log-likelihood without its constant, and its derivative in each row's linear predictor."""
        a, b = extra_values(self.extras, t)
        slopes = np.empty(len(eta))
        loop = self.family.link.loops.across_rows
        value = log_lik_and_slopes(loop, self.rows.observed, eta, float(a), float(b), slopes)
        return (value if np.isfinite(value) else -np.inf), slopes

    def weights(self, eta: Floats, t: Floats) -> Floats:
        """Each row's Fisher information about its linear predictor."""
        return self.family.information(eta, self.rows.observed, *extra_values(self.extras, t))

    def gram(self, weights: Floats) -> Floats:
        """X'WX, for weights that are not negative."""
        x, roots = self.rows.x, np.sqrt(weights)
        p = x.shape[1]
        total = np.zeros((p, p))
        for block in spans(len(x), max((1 << 16) // max(p, 1), p)):
            weighted = x[block] * roots[block, None]
            total += weighted.T @ weighted
        return total

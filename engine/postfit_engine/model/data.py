"""The data's side of a model: its rows, and what can be learned from them without a prior."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from postfit_engine.arrays import Floats
from postfit_engine.design.matrices import Design
from postfit_engine.errors import ModelError, listed
from postfit_engine.families.base import Family
from postfit_engine.model import classical, correlation
from postfit_engine.model.basis import Basis
from postfit_engine.model.classical import MaximumLikelihood
from postfit_engine.model.likelihood import Likelihood
from postfit_engine.model.reduction import ALIASED_FOR_NORMAL_EQUATIONS, ALIASED_FOR_QR, Reduction, reduce
from postfit_engine.model.rows import Rows
from postfit_engine.model.scoring import Mode, find_mode
from postfit_engine.model.starts import Start, allows_outliers, level_start, robust_starts
from postfit_engine.numerics.hyperprior import Hyper
from postfit_engine.run import Run


@dataclass
class Data:
    family: Family
    design: Design
    basis: Basis
    plain_rows: Rows  # as observed, on the basis's columns
    copies: Floats  # of each row
    error_covariance: Floats | None
    centre: float  # a typical linear predictor, less the offset
    extras: tuple[Hyper, ...]  # `sigma` joins these once the reduction has given its default prior
    run: Run

    @cached_property
    def n(self) -> int:
        """Rows, written out."""
        return int(self.copies.sum())

    @property
    def is_wide(self) -> bool:
        """Whether the rows are too few to tell how the columns move together."""
        return min(self.n, 2 * len(self.plain_rows)) < 2 * len(self.basis.names)

    @cached_property
    def rows(self) -> Rows:
        """Independent rows, whose likelihoods multiply to the joint one."""
        if self.error_covariance is None:
            return self.plain_rows
        return correlation.whitened(self.plain_rows, self.error_covariance)

    @cached_property
    def scored_rows(self) -> Rows:
        """The rows that pointwise criteria score: one copy of each."""
        if self.error_covariance is None:
            return self.plain_rows.reweighted(self.plain_rows.observed.weight / self.copies)
        return correlation.given_the_others(self.plain_rows, self.error_covariance)

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.family, self.rows, self.extras)

    @cached_property
    def constant(self) -> float:
        """What the compiled log-likelihood leaves out."""
        return float(self.family.constant(self.rows.observed).sum())

    @cached_property
    def reduction(self) -> Reduction:
        by_qr = self.family.normal and not self.design.groups and self.design.variance_by is None
        return reduce(self.rows, ALIASED_FOR_QR if by_qr else ALIASED_FOR_NORMAL_EQUATIONS, self.run)

    @cached_property
    def starts(self) -> list[Start]:
        """Where to climb from: one place, unless the likelihood may have several peaks. The best first."""
        level = level_start(self.likelihood, self.centre, self.basis.has_intercept)
        if self.is_wide or not allows_outliers(self.family, self.design):
            return [level]
        return robust_starts(self.likelihood, level, self.run)

    @cached_property
    def mode(self) -> Mode:
        modes = (find_mode(self.likelihood, start.beta, start.t, self.run) for start in self.starts)
        return max(modes, key=lambda mode: mode.log_lik)

    @cached_property
    def classical(self) -> MaximumLikelihood | None:
        """The fit without group effects or group variances, if it exists."""
        if self.family.normal:
            return classical.least_squares(self.likelihood, self.reduction)
        if len(self.reduction.aliased):
            return None
        return classical.from_mode(self.likelihood, self.mode, self.n)

    def fits_exactly(self) -> bool:
        """Whether least squares leaves nothing but rounding error."""
        return self.reduction.least_squares[1] <= 1e-28 * float(self.reduction.target @ self.reduction.target)

    def leaves_no_residual(self) -> bool:
        """The same, although there are rows to spare."""
        return self.reduction.least_squares[2] < len(self.rows) and self.fits_exactly()

    def without(self, row: int) -> "Data":
        """Without one copy of this row."""
        rows, copies = self.plain_rows, self.copies - (np.arange(len(self.copies)) == row)
        kept = np.flatnonzero(copies)
        covariance = None if self.error_covariance is None else self.error_covariance[np.ix_(kept, kept)]
        fewer = rows.reweighted(rows.observed.weight * (copies / self.copies)).take(kept)
        return replace(self, plain_rows=fewer, copies=copies[kept], error_covariance=covariance)

    def require_full_rank(self, prior: str, consequence: str) -> None:
        n, p = self.rows.x.shape
        if len(aliased := self.reduction.aliased):
            names = listed([self.basis.names[j] for j in aliased])
            wide = f" There are {p} columns and only {n} rows." if p > n else ""
            raise ModelError(
                f"The {prior} prior {consequence} when columns are aliased: {names} can be made from earlier "
                f"columns.{wide} Drop them, or use the weak prior."
            )

    def require_classical(self, prior: str, consequence: str = "does not exist") -> MaximumLikelihood:
        self.require_full_rank(prior, consequence)
        if self.classical is not None:
            return self.classical
        cause = "the predictors leave no residual variation"
        if self.family.discrete and (runaway := self.mode.runaway) is not None:
            involved = np.flatnonzero(np.abs(runaway) > 0.05 * np.abs(runaway).max())
            names = listed([self.basis.names[j] for j in involved])
            cause = f"the data show separation: the likelihood keeps rising as {names} go to infinity"
        elif not self.family.normal and self.mode.runaway is not None:
            cause = "the likelihood has no maximum"
        raise ModelError(f"The {prior} prior {consequence} here, because {cause}. {self.other_prior()}")

    def other_prior(self) -> str:
        """The remedy where a prior that is made from the classical fit has none."""
        if self.family.has_sigma and self.leaves_no_residual():
            return "Drop the predictor that is computed from the response."
        return "Use the weak prior."

    def information_root(self, prior: str) -> Floats:
        """Of X'WX: free of σ where there is one, and otherwise at the fit with an intercept alone."""
        self.require_full_rank(prior, "does not exist")
        p = self.rows.x.shape[1]
        if self.family.has_sigma:
            return self.reduction.r[:p].copy()
        t = np.array([hyper.start for hyper in self.extras]) if self.classical is None else self.classical.t
        weights = self.likelihood.weights(self.rows.offset + self._null_intercept(), t)
        root: Floats = linalg.cholesky(self.likelihood.gram(weights))
        return root

    def _null_intercept(self) -> float:
        null = Likelihood(self.family, replace(self.rows, x=np.ones((len(self.rows), 1))), self.extras)
        start = level_start(null, self.centre, has_intercept=True)
        mode = find_mode(null, start.beta, start.t, self.run)
        if mode.runaway is not None:
            raise ModelError(
                f"The response '{self.design.response_name}' is always at one end of its range (separation), "
                "so the g prior gives an improper posterior. Use the weak prior."
            )
        return float(mode.beta[0])

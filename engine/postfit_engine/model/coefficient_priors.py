"""Every prior on the coefficients, as a normal distribution on the working columns.

Its precision may depend on one more parameter (σ, λ or τ) and on a local scale for each coefficient.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import JsonValue
from scipy import linalg

from postfit_engine.arrays import Bools, Floats
from postfit_engine.errors import ModelError, listed
from postfit_engine.model.correlation import cholesky_of
from postfit_engine.model.data import Data
from postfit_engine.model.shrinkage import Shrinkage
from postfit_engine.model.spreads import two_valued, typical_spreads
from postfit_engine.numerics.hyperprior import Hyper, gamma_on_power, half_cauchy
from postfit_engine.spec import priors

WEAK_WIDTH = 2.5
DIFFUSE_SD = 10.0
_FEW_CONTRASTS = 4
# An effect begins to be clear, and is: by its standard errors from the prior's mean, or by the prior sds to
# the near end of its interval.
_CLEAR_ERRORS, _CLEAR_OF_PRIOR = (3.5, 5.0), (2.0, 4.0)
_NOTICEABLE_PULL, _HARMLESS_PULL = 0.3, 0.05  # of the prior on an estimate, in standard errors


@dataclass(frozen=True)
class NormalPrior:
    mean: Floats
    root: Floats  # precision = root'root. A vector stands for a diagonal, and a zero row is flat.
    described: dict[str, JsonValue]
    shrinkage: Shrinkage = Shrinkage.NONE
    unpenalised: int = 0  # 1 if the intercept stands apart, with a prior of its own
    penalty: Hyper | None = None
    slab_scale: float = math.inf
    set_by: str | None = None  # the request's field, if the prior is in the data's units and does not adapt

    @property
    def has_local_scales(self) -> bool:
        return self.shrinkage in (Shrinkage.LASSO, Shrinkage.HORSESHOE)

    @property
    def n_flat(self) -> int:
        return int(np.sum(self.root == 0 if self.root.ndim == 1 else ~self.root.any(axis=1)))

    @property
    def full_root(self) -> Floats:
        return np.diag(self.root) if self.root.ndim == 1 else self.root

    def precision(self) -> Floats:
        return np.diag(self.root**2) if self.root.ndim == 1 else self.root.T @ self.root

    def log_determinant(self) -> float:
        """Of the root, over the coefficients that are not flat."""
        if self.root.ndim == 1:
            return float(np.log(self.root[self.root > 0]).sum())
        return float(np.linalg.slogdet(self.root[self.n_flat :, self.n_flat :])[1])


@dataclass(frozen=True)
class Context:
    """What priors take from the data."""

    data: Data
    raw_x: Floats
    unit: float  # s_y
    has_sigma: bool

    @property
    def names(self) -> tuple[str, ...]:
        """Of the user's coefficients."""
        return self.data.design.columns

    @cached_property
    def categorical(self) -> Bools:
        """The working columns that stand for levels, on a scale where a level's effect has a usual size."""
        if not self.data.family.link.unitless:
            return np.zeros(len(self.names), dtype=np.bool_)
        return two_valued(self.raw_x)[self.data.basis.source]

    def centred_mean(self) -> Floats:
        mean = np.zeros(len(self.names))
        mean[: self.data.basis.has_intercept] = self.data.centre
        return mean

    def by_name(self, values: Floats) -> JsonValue:
        return dict(zip(self.names, values.tolist(), strict=True))

    def by_working_name(self, values: Floats) -> JsonValue:
        return dict(zip(self.data.basis.names, values.tolist(), strict=True))


def treats_raw_coefficients_alike(prior: priors.CoefficientPrior) -> bool:
    """Such a prior is diagonal only if the columns are not centred or mixed."""
    return isinstance(prior, priors.Penalty) and prior.textbook


def coefficient_prior(prior: priors.CoefficientPrior, context: Context) -> NormalPrior:
    match prior:
        case priors.Weak():
            built = _weak(context)
        case priors.Normal():
            built = _normal(prior, context)
        case priors.Flat():
            built = NormalPrior(context.centred_mean(), np.zeros(len(context.names)), {})
        case priors.Diffuse():
            built = _normal(priors.Normal(sd=DIFFUSE_SD, textbook=True), context)
        case priors.UnitInformation():
            built = _unit_information(context)
        case priors.GPrior():
            built = _g(prior, context)
        case priors.Ridge() | priors.Lasso():
            built = _penalised(prior, context)
        case priors.Horseshoe():
            built = _horseshoe(prior, context)
    in_data_units = isinstance(prior, priors.Normal | priors.Diffuse) or treats_raw_coefficients_alike(prior)
    return replace(
        built,
        described=prior.model_dump(exclude_none=True) | built.described | {"type": prior.type},
        set_by="priors.coefficients" if in_data_units else None,
    )


def _weak(context: Context) -> NormalPrior:
    basis, mean = context.data.basis, context.centred_mean()
    sd = WEAK_WIDTH * context.unit / typical_spreads(context.data, context.categorical)
    if context.data.family.link.unitless and len(sd) and not context.data.is_wide:
        sd = _widened_for_clear_effects(context.data, mean, sd)
    described = {"mean": context.by_working_name(mean), "sd": context.by_working_name(sd / basis.scale)}
    described["centred_intercept"] = basis.has_intercept
    return NormalPrior(mean, _freeing_reference_levels(1 / sd, context), described)


def _widened_for_clear_effects(data: Data, mean: Floats, sd: Floats) -> Floats:
    """No response bounds an effect on a scale such as the logit, so a clear one can be huge."""
    mode = data.mode
    if not np.isfinite(mode.information).all():
        return sd
    # The trace of the prior gives what separation or aliasing leaves open a vast error, and no say here.
    covariance = np.linalg.pinv(mode.information + np.diag(1e-6 / sd**2), 1e-15, hermitian=True)
    away, error = mode.beta - mean, np.sqrt(np.abs(covariance.diagonal())) + 1e-300
    clarity = np.maximum(
        np.interp(np.abs(away) / error, _CLEAR_ERRORS, (0, 1)),
        np.interp((np.abs(away) - 2 * error) / sd, _CLEAR_OF_PRIOR, (0, 1)),
    )
    pulls = covariance @ np.where(clarity > 0, away / sd**2, 0) / error
    if not (np.abs(pulls)[clarity > 0] > _NOTICEABLE_PULL).any():
        return sd
    return np.asarray(np.maximum(sd, clarity * np.sqrt(np.abs(away) * error / _HARMLESS_PULL)))


def _freeing_reference_levels(root: Floats, context: Context) -> Floats:
    """Many independent contrasts have a mean near zero, which would tie the reference level to the others.

    So their mean is left as free as that of a few.
    """
    factors = [
        term.columns
        for term in context.data.basis.terms
        if term.columns.stop - term.columns.start > _FEW_CONTRASTS and context.categorical[term.columns].all()
    ]
    if not factors or context.data.is_wide:
        return root
    mixing = np.eye(len(root))
    for columns in factors:
        count = columns.stop - columns.start
        mixing[columns, columns] -= (1 - math.sqrt(_FEW_CONTRASTS / count)) / count
    return mixing * root


def _normal(prior: priors.Normal, context: Context) -> NormalPrior:
    p, basis = len(context.names), context.data.basis
    to_raw, mean = basis.matrix(), np.nan_to_num(_per_coefficient(prior.mean, "mean", context))
    if prior.covariance is not None:
        if [len(row) for row in prior.covariance] != [p] * p:
            raise ModelError(
                f"priors.coefficients.covariance must be {p} × {p}, for {listed(context.names)}."
            )
        lower = cholesky_of(np.array(prior.covariance), "priors.coefficients.covariance")
        root = linalg.solve_triangular(lower, to_raw, lower=True)
        return NormalPrior(_solve(to_raw, mean), root, {"mean": context.by_name(mean)})
    sd, covered = _per_coefficient(prior.sd, "sd", context), _covered(prior, context)
    # Each row of the root says what one prior is about: a raw coefficient, or a working one that stays weak.
    root, shown_mean, shown_sd = to_raw[basis.source], mean[basis.source], sd[basis.source]
    weak_rows = ~covered[basis.source]
    if weak_rows.any() or np.isnan(sd).any():
        weak = _weak(context)
        weak_sd = 1 / weak.full_root.diagonal()
        shown_sd = np.where(np.isnan(shown_sd), np.linalg.norm(root * weak_sd, axis=1), shown_sd)
    root, target = root / shown_sd[:, None], shown_mean / shown_sd
    if weak_rows.any():
        root[weak_rows] = weak.full_root[weak_rows]
        target[weak_rows] = root[weak_rows] @ weak.mean
        shown_mean[weak_rows], shown_sd[weak_rows] = weak.mean[weak_rows], (weak_sd / basis.scale)[weak_rows]
    names = [basis.names[k] if weak_rows[k] else context.names[j] for k, j in enumerate(basis.source)]
    described: dict[str, JsonValue] = {
        "mean": dict(zip(names, shown_mean.tolist(), strict=True)),
        "sd": dict(zip(names, shown_sd.tolist(), strict=True)),
        "centred_intercept": basis.has_intercept and bool(weak_rows[0]),
    }
    if np.count_nonzero(root) == np.count_nonzero(root.diagonal()):
        return NormalPrior(target / root.diagonal(), root.diagonal().copy(), described)
    return NormalPrior(_solve(root, target), root, described)


def _solve(matrix: Floats, target: Floats) -> Floats:
    return np.asarray(np.linalg.solve(matrix, target), np.float64)


def _covered(prior: priors.Normal, context: Context) -> Bools:
    """A list covers all, a map those that it names, and one number all but the intercept."""
    names, forms = context.names, (prior.mean, prior.sd)
    covered = np.ones(len(names), dtype=np.bool_)
    if any(isinstance(given, list) for given in forms):
        return covered
    if maps := [given for given in forms if isinstance(given, dict)]:
        return np.array([any(name in given for given in maps) for name in names])
    covered[0] = prior.textbook or len(names) == 1 or not context.data.design.has_intercept
    return covered


def _per_coefficient(
    given: float | list[float] | dict[str, float] | None, field: str, context: Context
) -> Floats:
    """NaN for those that a map leaves out."""
    names = context.names
    if isinstance(given, dict):
        if unknown := [name for name in given if name not in names]:
            raise ModelError(
                f"priors.coefficients.{field} names {listed(unknown)}, "
                f"but the coefficients are {listed(names, 30)}."
            )
        return np.array([given.get(name, math.nan) for name in names])
    if isinstance(given, list) and len(given) != len(names):
        raise ModelError(
            f"priors.coefficients.{field} has {len(given)} values, but there are {len(names)} coefficients: "
            f"{listed(names, 30)}."
        )
    return np.full(len(names), given, dtype=np.float64)


def _unit_information(context: Context) -> NormalPrior:
    data = context.data
    fit, root_n = data.require_classical("unit_information"), math.sqrt(data.n)
    described = {
        "mean": context.by_name(data.basis.to_raw(fit.beta[:, None])[:, 0]),
        "sd": context.by_name(root_n * np.linalg.norm(data.basis.to_raw(fit.covariance_root()), axis=1)),
    }
    return NormalPrior(fit.beta, fit.root / root_n, described)


def _g(prior: priors.GPrior, context: Context) -> NormalPrior:
    g = prior.g or float(context.data.n)
    root = context.data.information_root("g") / math.sqrt(g)
    flat = int(context.data.basis.has_intercept and not prior.textbook)
    # Without its first row, a triangular root is that of the other columns once they are centred.
    root[:flat] = 0
    mean = context.centred_mean() * flat
    return NormalPrior(mean, root, {"g": g}, Shrinkage.SIGMA if context.has_sigma else Shrinkage.NONE, flat)


def _standardised(kind: str, context: Context) -> NormalPrior:
    """The weak prior on the intercept, and unit precision on the standardised coefficients."""
    apart = int(context.data.basis.has_intercept)
    if len(context.names) == apart:
        raise ModelError(
            f"The {kind} prior shrinks predictors, and the formula has none. Use the weak prior."
        )
    root = np.full(len(context.names), 1 / context.unit)
    root[:apart] /= WEAK_WIDTH
    intercept: JsonValue = {"mean": context.data.centre, "sd": WEAK_WIDTH * context.unit} if apart else None
    described = {
        "intercept": intercept,
        "unit": context.by_working_name(context.unit / context.data.basis.scale),
    }
    return NormalPrior(context.centred_mean(), root, described, unpenalised=apart)


def _penalised(prior: priors.Ridge | priors.Lasso, context: Context) -> NormalPrior:
    if prior.textbook:
        base = NormalPrior(np.zeros(len(context.names)), 1 / context.data.basis.scale, {})
    else:
        base = _standardised(prior.type, context)
    start = -math.log(base.root[-1] * context.unit) if prior.textbook else 0.0
    penalty = Hyper("lambda", gamma_on_power(2, prior.shape, prior.rate), start, 60, 60, variance_power=-2)
    return replace(base, shrinkage=Shrinkage[prior.type.upper()], penalty=penalty)


def _horseshoe(prior: priors.Horseshoe, context: Context) -> NormalPrior:
    base = _standardised("horseshoe", context)
    count = len(context.names) - base.unpenalised
    described = dict(base.described)
    scale = prior.global_scale
    if scale is None:
        expected = prior.expected_nonzero or min(max(1.0, count / 10), 10.0, count / 2)
        if expected >= count:
            raise ModelError(f"expected_nonzero must be below the number of shrunken coefficients, {count}.")
        # Piironen and Vehtari (2017), with the residual sd at its prior mean: 1 in these units.
        scale = expected / (count - expected) / math.sqrt(context.data.n)
        described |= {"expected_nonzero": expected, "global_scale": scale}
    penalty = Hyper("tau", half_cauchy(scale), math.log(scale), 40, 40)
    return replace(
        base, described=described, shrinkage=Shrinkage.HORSESHOE, penalty=penalty, slab_scale=prior.slab_scale
    )

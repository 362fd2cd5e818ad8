"""Every prior on the coefficients, as a normal distribution on the scaled columns.

Its precision may depend on one more parameter (σ, λ or τ) and on a local scale for each coefficient.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from pydantic import JsonValue
from scipy import linalg

from postfit_engine.arrays import Floats
from postfit_engine.design.matrices import Design
from postfit_engine.errors import ModelError, listed
from postfit_engine.model.classical import MaximumLikelihood
from postfit_engine.model.correlation import cholesky_of
from postfit_engine.model.scaling import Scaling
from postfit_engine.model.shrinkage import Shrinkage
from postfit_engine.numerics.hyperprior import Hyper, gamma_on_power, half_cauchy
from postfit_engine.spec import priors

WEAK_WIDTH = 2.5
DIFFUSE_SD = 10.0


@dataclass(frozen=True)
class NormalPrior:
    mean: Floats
    root: Floats  # precision = root'root. A vector stands for a diagonal, and a zero row is flat.
    described: dict[str, JsonValue]
    shrinkage: Shrinkage = Shrinkage.NONE
    unpenalised: int = 0  # 1 if the intercept stands apart, with a prior of its own
    penalty: Hyper | None = None
    slab_scale: float = math.inf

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

    design: Design
    scaling: Scaling
    centre: float  # m_y
    sd_y: float
    has_sigma: bool
    # These two raise a ModelError, naming the prior that asked, where the data does not have them.
    classical: Callable[[str], MaximumLikelihood]
    information_root: Callable[[str], Floats]  # upper triangular, and free of σ where there is one

    @property
    def names(self) -> tuple[str, ...]:
        return self.design.columns

    def centred_mean(self) -> Floats:
        mean = np.zeros(len(self.names))
        mean[: self.design.has_intercept] = self.centre
        return mean

    def by_name(self, values: Floats) -> JsonValue:
        return dict(zip(self.names, values.tolist(), strict=True))


def needs_raw_intercept(prior: priors.CoefficientPrior) -> bool:
    """A textbook penalty treats each raw coefficient alike, so columns must not be centred."""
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
            built = _normal(priors.Normal(sd=DIFFUSE_SD), context)
        case priors.UnitInformation():
            built = _unit_information(context)
        case priors.GPrior():
            built = _g(prior, context)
        case priors.Ridge() | priors.Lasso():
            built = _penalised(prior, context)
        case priors.Horseshoe():
            built = _horseshoe(prior, context)
    return replace(
        built, described=prior.model_dump(exclude_none=True) | built.described | {"type": prior.type}
    )


def _weak(context: Context) -> NormalPrior:
    sd = WEAK_WIDTH * context.sd_y
    mean = context.centred_mean()
    described = {"mean": context.by_name(mean), "sd": context.by_name(sd / context.scaling.scale)}
    described["centred_intercept"] = context.design.has_intercept
    return NormalPrior(mean, np.full(len(mean), 1 / sd), described)


def _normal(prior: priors.Normal, context: Context) -> NormalPrior:
    p, to_raw = len(context.names), context.scaling.matrix()
    mean = _per_coefficient(prior.mean, "mean", context)
    if prior.covariance is not None:
        if [len(row) for row in prior.covariance] != [p] * p:
            raise ModelError(
                f"priors.coefficients.covariance must be {p} × {p}, for {listed(context.names)}."
            )
        lower = cholesky_of(np.array(prior.covariance), "priors.coefficients.covariance")
        mean = np.nan_to_num(mean)
        root = linalg.solve_triangular(lower, to_raw, lower=True)
        return NormalPrior(linalg.solve_triangular(to_raw, mean), root, {"mean": context.by_name(mean)})
    sd = _per_coefficient(prior.sd, "sd", context)
    maps = [given for given in (prior.mean, prior.sd) if isinstance(given, dict)]
    named = np.array([not maps or any(name in given for given in maps) for name in context.names], dtype=bool)
    # Each row says what one prior is about: a raw coefficient, or the intercept at the columns' means.
    centred_intercept = context.design.has_intercept and not named[0]
    if centred_intercept:
        to_raw[0, 1:] = 0
    mean = np.where(named, np.nan_to_num(mean), context.centred_mean())
    sd = np.where(named & ~np.isnan(sd), sd, WEAK_WIDTH * context.sd_y / context.scaling.scale)
    described = {
        "mean": context.by_name(mean),
        "sd": context.by_name(sd),
        "centred_intercept": centred_intercept,
    }
    return NormalPrior(linalg.solve_triangular(to_raw, mean), to_raw / sd[:, None], described)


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
    fit, root_n = context.classical("unit_information"), math.sqrt(len(context.design.rows))
    described = {
        "mean": context.by_name(context.scaling.to_raw(fit.beta[:, None])[:, 0]),
        "sd": context.by_name(root_n * np.linalg.norm(context.scaling.to_raw(fit.covariance_root()), axis=1)),
    }
    return NormalPrior(fit.beta, fit.root / root_n, described)


def _g(prior: priors.GPrior, context: Context) -> NormalPrior:
    g = prior.g or float(len(context.design.rows))
    root = context.information_root("g") / math.sqrt(g)
    flat = int(context.design.has_intercept and not prior.textbook)
    # Without its first row, a triangular root is that of the other columns once they are centred.
    root[:flat] = 0
    mean = context.centred_mean() * flat
    return NormalPrior(mean, root, {"g": g}, Shrinkage.SIGMA if context.has_sigma else Shrinkage.NONE, flat)


def _standardised(kind: str, context: Context) -> NormalPrior:
    """The weak prior on the intercept, and unit precision on the standardised coefficients."""
    apart = int(context.design.has_intercept)
    if len(context.names) == apart:
        raise ModelError(
            f"The {kind} prior shrinks predictors, and the formula has none. Use the weak prior."
        )
    root = np.full(len(context.names), 1 / context.sd_y)
    root[:apart] /= WEAK_WIDTH
    intercept: JsonValue = {"mean": context.centre, "sd": WEAK_WIDTH * context.sd_y} if apart else None
    described = {"intercept": intercept, "unit": context.by_name(context.sd_y / context.scaling.scale)}
    return NormalPrior(context.centred_mean(), root, described, unpenalised=apart)


def _penalised(prior: priors.Ridge | priors.Lasso, context: Context) -> NormalPrior:
    if prior.textbook:
        base = NormalPrior(np.zeros(len(context.names)), 1 / context.scaling.scale, {})
    else:
        base = _standardised(prior.type, context)
    start = -math.log(base.root[-1] * context.sd_y) if prior.textbook else 0.0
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
        scale = expected / (count - expected) / math.sqrt(len(context.design.rows))
        described |= {"expected_nonzero": expected, "global_scale": scale}
    penalty = Hyper("tau", half_cauchy(scale), math.log(scale), 40, 40)
    return replace(
        base, described=described, shrinkage=Shrinkage.HORSESHOE, penalty=penalty, slab_scale=prior.slab_scale
    )

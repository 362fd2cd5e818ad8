"""Priors on standard deviations and correlations: the residual's and the group effects'."""

import math
from dataclasses import dataclass

import numpy as np

from postfit_engine.design.matrices import GroupTerm
from postfit_engine.model.scaling import scaling_of
from postfit_engine.numerics.hyperprior import Density, Hyper, gamma_on_power, half_cauchy, symmetric_beta
from postfit_engine.spec import priors
from postfit_engine.spec.priors import SdPrior

# Sums of squares lose about twice this many e-folds of their digits, and have 36 to lose.
_RESIDUAL_RANGE = 13.0


def sd_density(prior: SdPrior) -> Density:
    match prior:
        case priors.Exponential(rate=rate):
            return gamma_on_power(1, 1, rate)
        case priors.HalfNormal(scale=scale):
            return gamma_on_power(2, 0.5, 0.5 / scale**2)
        case priors.HalfCauchy(scale=scale):
            return half_cauchy(scale)
        case priors.InverseGamma(shape=shape, scale=scale):
            return gamma_on_power(-2, shape, scale)
        case priors.Jeffreys():
            return Density()


def residual_sd(prior: SdPrior, typical: float) -> Hyper:
    described = prior.model_dump()
    return Hyper("sigma", sd_density(prior), math.log(typical), _RESIDUAL_RANGE, 60, described=described)


def variance_scale(prior: priors.GroupVariances, sd_y: float, typical: float) -> Hyper:
    """s of `variance_by`, which stands where `sigma` would."""
    rate = prior.rate or sd_y**-2
    density, described = gamma_on_power(2, prior.shape, rate), prior.model_dump() | {"rate": rate}
    return Hyper("sigma_scale", density, math.log(typical), _RESIDUAL_RANGE, 60, described=described)


@dataclass(frozen=True)
class GroupPrior:
    """The covariance of one group term.

    Correlations are sampled as the partial correlations of a C-vine, under which LKJ(1) is a product
    of beta densities (Lewandowski, Kurowicka and Joe 2009).
    """

    term: GroupTerm
    sds: tuple[Hyper, ...]
    correlations: tuple[Hyper, ...]  # the lower triangle, row by row


def sd_names(term: GroupTerm) -> list[str]:
    return [f"sd({column}|{term.grouping.name})" for column in term.columns]


def correlation_names(term: GroupTerm) -> list[str]:
    columns = term.columns
    return [
        f"cor({columns[j]},{columns[i]}|{term.grouping.name})" for i in range(len(columns)) for j in range(i)
    ]


def group_prior(term: GroupTerm, prior: SdPrior | None, sd_y: float) -> GroupPrior:
    sds, q = [], len(term.columns)
    for name, typical in zip(
        sd_names(term), sd_y / scaling_of(term.values, centred=False).scale, strict=True
    ):
        chosen = prior or priors.Exponential.model_construct(rate=float(1 / typical))
        start = math.log(typical / 2)
        sds.append(Hyper(name, sd_density(chosen), start, below=30, above=14, described=chosen.model_dump()))
    correlations = [
        Hyper(name, symmetric_beta((q - depth) / 2), start=0, below=10, above=10, variance_power=0)
        for name, depth in zip(correlation_names(term), np.tril_indices(q, -1)[1], strict=True)
    ]
    return GroupPrior(term, tuple(sds), tuple(correlations))

"""Priors on standard deviations and correlations: the residual's and the group effects'."""

import math
from dataclasses import dataclass, replace

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.design.matrices import GroupTerm
from postfit_engine.model.basis import Basis, Columns, scaled_only, sds, spanned_constant, standardised
from postfit_engine.model.units import Units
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


def residual_sd(prior: SdPrior, given: bool, units: Units) -> Hyper:
    hyper = _residual("sigma", sd_density(prior), units)
    return replace(hyper, described=prior.model_dump(), set_by="priors.residual" if given else None)


def variance_scale(prior: priors.GroupVariances, units: Units) -> Hyper:
    """s of `variance_by`, which stands where `sigma` would."""
    rate = prior.rate or units.sigma**-2
    hyper = _residual("sigma_scale", gamma_on_power(2, prior.shape, rate), units)
    set_by = "priors.group_variances" if prior.rate else None
    return replace(hyper, described=prior.model_dump() | {"rate": rate}, set_by=set_by)


def _residual(name: str, density: Density, units: Units) -> Hyper:
    start = math.log(units.sigma * units.bulk)
    return Hyper(name, density, start, below=_RESIDUAL_RANGE, above=60 - math.log(units.bulk))


@dataclass(frozen=True)
class GroupPrior:
    """The covariance of one group term.

    Correlations are sampled as the partial correlations of a C-vine, under which LKJ(1) is a product
    of beta densities (Lewandowski, Kurowicka and Joe 2009).
    """

    term: GroupTerm  # with the basis's columns
    basis: Basis
    sds: tuple[Hyper, ...]
    correlations: tuple[Hyper, ...]  # the lower triangle, row by row


def sd_names(term: GroupTerm) -> list[str]:
    return [f"sd({column}|{term.grouping.name})" for column in term.columns]


def correlation_names(term: GroupTerm) -> list[str]:
    columns = term.columns
    return [
        f"cor({columns[j]},{columns[i]}|{term.grouping.name})" for i in range(len(columns)) for j in range(i)
    ]


def group_prior(term: GroupTerm, prior: SdPrior | None, units: Units, copies: Floats) -> GroupPrior:
    """Default priors are for standardised columns. One that the request gives is for the user's own."""
    q, columns = len(term.columns), Columns(term.values, term.columns, term.has_intercept, term.spans)
    if prior is None and q > 1:
        basis, values = standardised(columns, spanned_constant(columns), copies, from_typical_rows=False)
        sizes = np.ones(q)
    else:
        basis, values = Basis.as_given(term.columns), term.values
        spread, level = sds(values, copies), scaled_only(columns, copies)[0].scale
        sizes = np.where(spread > 1e-15 * level, spread, level)
    hypers = []
    for name, size, scale in zip(
        sd_names(replace(term, columns=basis.names)), sizes, basis.scale, strict=True
    ):
        typical = float(units.predictor / size)
        chosen = prior or priors.Exponential.model_construct(rate=1 / typical)
        described = chosen.model_dump()
        if prior is None and q > 1:
            described |= {"rate": float(scale) / typical, "standardised": True}
        hypers.append(
            Hyper(
                name,
                sd_density(chosen),
                start=math.log(typical * units.bulk / 2),
                below=30,
                above=14 - math.log(units.bulk),
                described=described,
                set_by=None if prior is None else "priors.group_sd",
            )
        )
    correlations = [
        Hyper(name, symmetric_beta((q - depth) / 2), start=0, below=10, above=10, variance_power=0)
        for name, depth in zip(correlation_names(term), np.tril_indices(q, -1)[1], strict=True)
    ]
    return GroupPrior(replace(term, values=values), basis, tuple(hypers), tuple(correlations))

"""A model with every number filled in, ready for a sampler."""

import math
from dataclasses import dataclass, replace

import numpy as np
from pydantic import JsonValue

from postfit_engine.design.matrices import Design
from postfit_engine.errors import ModelError
from postfit_engine.families.base import Family, family_named
from postfit_engine.model import sd_priors
from postfit_engine.model.coefficient_priors import (
    DIFFUSE_SD,
    Context,
    NormalPrior,
    coefficient_prior,
    needs_raw_intercept,
)
from postfit_engine.model.correlation import error_covariance
from postfit_engine.model.data import Data
from postfit_engine.model.propriety import check_proper
from postfit_engine.model.rows import Rows
from postfit_engine.model.scaling import Scaling, scaling_of
from postfit_engine.model.sd_priors import GroupPrior
from postfit_engine.numerics.hyperprior import Hyper
from postfit_engine.run import Run
from postfit_engine.spec import priors
from postfit_engine.spec.model import ModelSpec


@dataclass(frozen=True)
class Model:
    data: Data
    scaling: Scaling
    prior: NormalPrior
    groups: tuple[GroupPrior, ...]
    group_variances: priors.GroupVariances | None

    @property
    def hypers(self) -> list[Hyper]:
        """The family's extras, the penalty, then each group term's sds and correlations."""
        of_groups = [hyper for group in self.groups for hyper in group.sds + group.correlations]
        return [*self.data.extras, *filter(None, [self.prior.penalty]), *of_groups]

    @property
    def group_starts(self) -> list[int]:
        """Where each group term's hyperparameters begin."""
        sizes = [len(group.sds) + len(group.correlations) for group in self.groups]
        return [len(self.hypers) - sum(sizes[k:]) for k in range(len(sizes))]

    @property
    def has_levels(self) -> bool:
        return bool(self.groups) or self.group_variances is not None

    @property
    def has_evidence(self) -> bool:
        """Whether p(y) means anything. The g prior's flat intercept counts with density 1."""
        proper = all(hyper.density.proper for hyper in self.hypers)
        return proper and self.prior.n_flat <= self.prior.unpenalised

    def without(self, row: int) -> "Model":
        """The same priors, and one row fewer."""
        smaller = replace(self, data=self.data.without(row))
        check_proper(smaller.data, smaller.prior, smaller.has_levels)
        return smaller

    def described_priors(self) -> dict[str, JsonValue]:
        described: dict[str, JsonValue] = {"coefficients": self.prior.described}
        keys = {"sigma": "residual", "sigma_scale": "group_variances"}
        described |= {keys.get(hyper.name, hyper.name): dict(hyper.described) for hyper in self.data.extras}
        if self.groups:
            described["group_sd"] = {sd.name: dict(sd.described) for group in self.groups for sd in group.sds}
        if any(group.correlations for group in self.groups):
            described["group_correlation"] = {"type": "lkj", "eta": 1.0}
        return described


def build_model(spec: ModelSpec, design: Design, run: Run) -> Model:
    family = family_named(spec.family, spec.link)
    chosen = spec.priors.coefficients
    scaling = scaling_of(design.x, centred=design.has_intercept and not needs_raw_intercept(chosen))
    rows = Rows.of(design, scaling.apply(design.x))
    family.check_response(rows.observed, design.response_name, design.rows)
    sd_y = _response_sd(family, rows, design)
    given = spec.error_correlation
    covariance = None if given is None else error_covariance(given, design.rows, rows)
    centre, extras = family.centre(rows.observed, rows.offset), tuple(family.extras(rows.observed))
    # The scaled columns take the place of the raw ones, which a large fit cannot afford to keep too.
    design = replace(design, x=rows.x)
    data = Data(family, design, rows, covariance, centre, extras, run.between(1, 1))
    variances = (spec.priors.group_variances or priors.GroupVariances()) if design.variance_by else None
    has_sigma = family.has_sigma and design.known_sd is None
    if has_sigma:
        data.extras = (_scale_parameter(spec, data, variances, sd_y), *extras)
    context = Context(
        design, scaling, data.centre, sd_y, has_sigma, data.require_classical, data.information_root
    )
    prior = coefficient_prior(chosen, context)
    groups = tuple(sd_priors.group_prior(term, spec.priors.group_sd, sd_y) for term in design.groups)
    model = Model(data, scaling, prior, groups, variances)
    check_proper(data, prior, model.has_levels)
    return model


def _response_sd(family: Family, rows: Rows, design: Design) -> float:
    """s_y, the unit of the default priors."""
    if not family.has_sigma:
        return 1.0
    response = rows.observed.y - rows.offset
    if np.ptp(response) <= 1e-15 * np.abs(response).max():
        cause = "has only one row" if len(rows) == 1 else "is the same in every row"
        raise ModelError(f"The response '{design.response_name}' {cause}, so there is no variation to model.")
    return float(np.std(response, ddof=1))


def _scale_parameter(
    spec: ModelSpec, data: Data, variances: priors.GroupVariances | None, sd_y: float
) -> Hyper:
    typical = sd_y * math.sqrt(np.mean(data.rows.observed.weight))
    if variances is not None:
        return sd_priors.variance_scale(variances, sd_y, typical)
    return sd_priors.residual_sd(spec.priors.residual or _default_residual(spec, data, sd_y), typical)


def _default_residual(spec: ModelSpec, data: Data, sd_y: float) -> priors.SdPrior:
    match chosen := spec.priors.coefficients:
        case priors.Diffuse():
            return priors.InverseGamma(shape=0.5, scale=DIFFUSE_SD**2 / 2)
        case priors.GPrior() | priors.UnitInformation():
            data.require_full_rank(chosen.type, "does not exist")
            _, rss, rank = data.reduction.least_squares
            if data.fits_exactly():
                raise ModelError(
                    f"The {chosen.type} prior needs a least-squares residual variance, but the predictors "
                    f"reproduce '{data.design.response_name}' exactly. Drop columns, or use the weak prior."
                )
            return priors.InverseGamma.model_construct(shape=0.5, scale=rss / (len(data.rows) - rank) / 2)
        case _:
            return priors.Exponential.model_construct(rate=1 / sd_y)

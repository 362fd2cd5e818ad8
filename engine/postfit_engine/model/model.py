"""A model with every number filled in, ready for a sampler."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import JsonValue

from postfit_engine.design.matrices import Design
from postfit_engine.errors import ModelError
from postfit_engine.families.base import family_named
from postfit_engine.model import sd_priors
from postfit_engine.model.basis import Columns, scaled_only, spanned_constant, standardised
from postfit_engine.model.coefficient_priors import (
    DIFFUSE_SD,
    Context,
    NormalPrior,
    coefficient_prior,
    treats_raw_coefficients_alike,
)
from postfit_engine.model.copies import copies_of
from postfit_engine.model.correlation import error_covariance
from postfit_engine.model.data import Data
from postfit_engine.model.propriety import check_proper
from postfit_engine.model.rows import Rows
from postfit_engine.model.sd_priors import GroupPrior
from postfit_engine.model.starts import Start
from postfit_engine.model.units import Units, centre_of, units_of
from postfit_engine.numerics.hyperprior import Hyper
from postfit_engine.run import Run
from postfit_engine.spec import priors
from postfit_engine.spec.model import ModelSpec


@dataclass(frozen=True)
class Model:
    data: Data
    units: Units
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
    def is_log_concave(self) -> bool:
        """In the coefficients. If so, the posterior has no funnel or pocket that a chain could overlook."""
        return self.data.family.log_concave and not self.has_levels and self.prior.penalty is None

    @property
    def given_priors(self) -> list[str]:
        """The request's fields that set a prior in the data's units, where a default would have adapted."""
        fields = [self.prior.set_by, *(hyper.set_by for hyper in self.hypers)]
        return list(dict.fromkeys(filter(None, fields)))

    @property
    def has_evidence(self) -> bool:
        """Whether p(y) means anything. The g prior's flat intercept counts with density 1."""
        proper = all(hyper.density.proper for hyper in self.hypers)
        return proper and self.prior.n_flat <= self.prior.unpenalised

    def starts_at_prior(self) -> list[Start]:
        """Where a prior is at odds with the data, a large dispersion can write the data off: another mode."""
        extras = self.data.extras
        if self.prior.set_by is None or not extras:
            return []
        t = np.array([hyper.start for hyper in extras])
        if self.data.family.has_sigma:
            rows = self.data.rows
            misfit = rows.observed.weight * (rows.observed.y - rows.offset - rows.x @ self.prior.mean) ** 2
            t[0] = np.log(misfit.mean()) / 2
        else:
            t[0] += 4 / extras[0].variance_power
        return [Start(self.prior.mean, t)]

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
    family, chosen = family_named(spec.family, spec.link), spec.priors.coefficients
    copies = copies_of(family, design)
    columns = Columns(design.x, design.columns, design.has_intercept, design.spans)
    constant = spanned_constant(columns)
    if treats_raw_coefficients_alike(chosen):
        basis, x = scaled_only(columns, copies)
    else:
        basis, x = standardised(columns, constant, copies, from_typical_rows=not family.normal)
    rows = Rows.of(design, x)
    family.check_response(rows.observed, design.response_name, design.rows)
    given = spec.error_correlation
    data = Data(
        family=family,
        # The working columns take the place of the user's, which a large fit cannot afford to keep too.
        design=replace(design, x=x),
        basis=basis,
        plain_rows=rows,
        copies=copies,
        error_covariance=None if given is None else error_covariance(given, design.rows, rows),
        centre=centre_of(family, rows, design),
        extras=tuple(family.extras(rows.observed)),
        run=run.between(1, 1),
    )
    units = units_of(data, spans_constant=constant is not None)
    groups = tuple(sd_priors.group_prior(term, spec.priors.group_sd, units, copies) for term in design.groups)
    if any(group.basis.terms for group in groups):
        design = replace(design, groups=tuple(group.term for group in groups))
        data = replace(data, design=replace(design, x=x), plain_rows=Rows.of(design, x))
    variances = (spec.priors.group_variances or priors.GroupVariances()) if design.variance_by else None
    has_sigma = family.has_sigma and design.known_sd is None
    if has_sigma:
        data.extras = (_scale_parameter(spec, data, variances, units), *data.extras)
    prior = coefficient_prior(chosen, Context(data, design.x, units.predictor, has_sigma))
    model = Model(data, units, prior, groups, variances)
    check_proper(data, prior, model.has_levels)
    return model


def _scale_parameter(
    spec: ModelSpec, data: Data, variances: priors.GroupVariances | None, units: Units
) -> Hyper:
    if variances is not None:
        return sd_priors.variance_scale(variances, units)
    given = spec.priors.residual
    return sd_priors.residual_sd(given or _default_residual(spec, data, units), given is not None, units)


def _default_residual(spec: ModelSpec, data: Data, units: Units) -> priors.SdPrior:
    match chosen := spec.priors.coefficients:
        case priors.Diffuse():
            return priors.InverseGamma(shape=0.5, scale=DIFFUSE_SD**2 / 2)
        case priors.GPrior() | priors.UnitInformation():
            data.require_full_rank(chosen.type, "does not exist")
            _, rss, rank = data.reduction.least_squares
            if data.fits_exactly():
                raise ModelError(
                    f"The {chosen.type} prior needs a least-squares residual variance, but the predictors "
                    f"reproduce '{data.design.response_name}' exactly. {data.other_prior()}"
                )
            return priors.InverseGamma.model_construct(shape=0.5, scale=rss / (len(data.rows) - rank) / 2)
        case _:
            return priors.Exponential.model_construct(rate=1 / units.sigma)

"""Which families, priors, options and methods go together. All of it can be told without the data."""

from collections.abc import Iterator

from postfit_engine.design.outline import Outline
from postfit_engine.errors import ModelError
from postfit_engine.families.base import Family
from postfit_engine.spec import priors
from postfit_engine.spec.model import ModelSpec


def check_compatible(spec: ModelSpec, family: Family, outline: Outline, n_rows: int) -> None:
    for conflicts in (
        _options(spec, family, outline, n_rows),
        _priors(spec, family, outline),
        _method(spec, family, outline),
    ):
        for conflict in conflicts:
            raise ModelError(conflict)


def _options(spec: ModelSpec, family: Family, outline: Outline, n_rows: int) -> Iterator[str]:
    for option in ("known_sd", "variance_by", "error_correlation"):
        if getattr(spec, option) is not None and not family.normal:
            yield f"{option} is for the gaussian family, not {family.name}."
    if outline.has_trials and not family.has_trials:
        yield f"trials and cbind() are for the binomial family, not {family.name}. Set family to binomial."
    if outline.text_response and not family.has_trials:
        response = spec.formula.partition("~")[0].strip()
        yield (
            f"The response '{response}' is text, but the {family.name} family needs numbers. "
            "For a response with two levels, set family to binomial."
        )
    for first, second in (
        ("known_sd", "weights"),
        ("known_sd", "variance_by"),
        ("variance_by", "error_correlation"),
    ):
        if getattr(spec, first) is not None and getattr(spec, second) is not None:
            yield f"{first} and {second} both set the residual variances. Use one of them."
    matrix = spec.error_correlation
    if matrix is not None and (len(matrix) != n_rows or any(len(row) != n_rows for row in matrix)):
        yield f"error_correlation must be {n_rows} × {n_rows}: a row and a column for each row of data."


def _priors(spec: ModelSpec, family: Family, outline: Outline) -> Iterator[str]:
    given = spec.priors
    if given.residual is not None:
        if not family.has_sigma:
            yield f"priors.residual is a prior on sigma, which the {family.name} family does not have."
        if spec.known_sd is not None:
            yield "priors.residual is a prior on sigma, and with known_sd there is none. Leave it out."
        if spec.variance_by is not None:
            yield "With variance_by, priors.group_variances takes the place of priors.residual."
    if isinstance(given.group_sd, priors.Jeffreys):
        yield (
            "The jeffreys prior on priors.group_sd gives an improper posterior. "
            "Use exponential, half_normal, half_cauchy or inverse_gamma."
        )
    if given.group_sd is not None and not outline.n_group_terms:
        yield "priors.group_sd needs a group term in the formula, such as (1 | g)."
    if given.group_variances is not None and spec.variance_by is None:
        yield "priors.group_variances needs variance_by."
    if isinstance(given.coefficients, priors.GPrior) and spec.variance_by is not None:
        yield "The g prior is scaled by one sigma, but variance_by has one a group. Use unit_information."
    if not outline.n_terms and not isinstance(given.coefficients, priors.Weak):
        yield f"The formula has no coefficients for the {given.coefficients.type} prior."


def _method(spec: ModelSpec, family: Family, outline: Outline) -> Iterator[str]:
    method, chosen = spec.sampler.method, spec.priors.coefficients
    if method != "auto" and spec.variance_by is not None:
        yield f"sampler.method {method} cannot fit variance_by. Use auto."
    if method in ("laplace", "gamerman"):
        if outline.n_group_terms:
            yield f"sampler.method {method} cannot fit group terms. Use auto or nuts."
        scaled_by_sigma = isinstance(chosen, priors.GPrior) and family.has_sigma and spec.known_sd is None
        if scaled_by_sigma or isinstance(chosen, priors.Penalty | priors.Horseshoe):
            yield f"sampler.method {method} cannot fit the {chosen.type} prior. Use auto or nuts."

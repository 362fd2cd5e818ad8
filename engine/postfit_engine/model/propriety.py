"""Refuses a model whose posterior does not integrate, which a sampler could wander in unnoticed."""

from postfit_engine.errors import ModelError
from postfit_engine.model.coefficient_priors import NormalPrior
from postfit_engine.model.data import Data

_IMPROPER = "gives an improper posterior"


def check_proper(data: Data, prior: NormalPrior, has_levels: bool) -> None:
    if prior.n_flat > prior.unpenalised:
        data.require_full_rank("flat", _IMPROPER)
        if not data.family.has_sigma:
            data.require_classical("flat", _IMPROPER)
    if data.family.has_sigma and data.extras:
        _check_residual(data, has_levels)


def _check_residual(data: Data, has_levels: bool) -> None:
    """If σ = 0 can explain the data, only its prior keeps the posterior away from there."""
    density, n = data.extras[0].density, len(data.rows)
    if density.power < 0:
        return
    rank = data.reduction.least_squares[2]
    if not density.proper and rank + (data.rows.z.size if has_levels else 0) >= n:
        raise ModelError(
            f"The jeffreys prior on the residual {_IMPROPER} when there are as many coefficients and group "
            f"effects as rows ({n}). Use exponential, half_normal, half_cauchy or inverse_gamma."
        )
    if data.leaves_no_residual():
        # With variance_by there is no priors.residual to change.
        by_prior = "" if data.design.variance_by else ", or give priors.residual an inverse_gamma prior"
        raise ModelError(
            f"The predictors reproduce the response '{data.design.response_name}' exactly, so sigma is zero "
            f"and its posterior improper. Drop the predictor that is computed from the response{by_prior}."
        )

"""Cheap checks that the model is wrong, each with a remedy that the service would accept.

Thresholds are set so that a check fires on under 1 in 50 data sets that the model did generate.
"""

from postfit_engine.advice import on_data, on_priors, on_rows
from postfit_engine.criteria.assess import Assessment
from postfit_engine.results.base import Notice
from postfit_engine.sampling import Sampled


def advise(sampled: Sampled, assessment: Assessment) -> list[Notice]:
    model, sample = sampled.sampler.model, sampled.sample
    checks = {
        "success_level": on_data.success_level(model.data),
        "aliased_columns": on_data.aliased(model.data),
        "survey_weights": on_data.survey_weights(model.data),
        "prior_not_diffuse": on_priors.not_diffuse(model, sample),
        "prior_conflict": on_priors.conflict(model, sample),
        "overdispersion": on_data.overdispersion(model.data, assessment.fitted, sampled.sampler.spec),
        "heterogeneity": on_data.heterogeneity(model, sample, sampled.sampler.spec),
        "influential_rows": on_rows.influential(sampled, assessment),
        "loo_unreliable": on_rows.unreliable(model.data, assessment.unreliable),
    }
    return [Notice(code=code, detail=detail) for code, details in checks.items() for detail in details]

"""The analyses of stored fits. Each is a job, and waits for its answer unless `Prefer` says otherwise."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from postfit_api import job_flow, requests, responses
from postfit_api.context import AnalysisId, Caller, FitId
from postfit_api.job_flow import Admission, Submission, documented_get, documented_submission
from postfit_api.json_body.route import JsonRoute
from postfit_core.datasets import get_shape
from postfit_core.fits import StoredFit, open_fit
from postfit_core.job_states import ANALYSES, Kind
from postfit_core.limits import ServiceLimits, limit_named
from postfit_core.problems import TooLarge
from postfit_engine import admission
from postfit_engine.spec.base import Spec

router = APIRouter(tags=["Analyses"], route_class=JsonRoute)


async def _analyse(
    submission: Submission,
    kind: Kind,
    fit_id: str,
    body: Spec,
    cost: Callable[[StoredFit, ServiceLimits], float],
) -> Response:
    call = submission.call

    def admit() -> Admission:
        return Admission(cost(open_fit(call.db, call.owner, fit_id), call.settings.limits))

    return await submission.submit(kind, body, admit, fit_id)


@router.post("/fits/{fit_id}/predictions", **documented_submission(responses.PredictionJob))
async def predict(fit_id: FitId, body: requests.PredictionRequest, request: Request) -> Response:
    """Predict new rows, with intervals. The result expires after a day."""
    submission = Submission(request)

    def cost(fit: StoredFit, limits: ServiceLimits) -> float:
        shape = submission.shape_of(body)
        if shape.rows > limits.prediction_rows:
            raise TooLarge(
                f"The data has {shape.rows:,} rows, and one prediction takes at most "
                f"{limits.prediction_rows:,}. Send it in parts. {limit_named('prediction_rows')}"
            )
        return admission.check_prediction(fit.model, shape.schema, shape.rows, limits)

    return await _analyse(submission, Kind.PREDICTION, fit_id, body, cost)


@router.post("/fits/{fit_id}/contrasts", **documented_submission(responses.ContrastJob))
async def contrast(fit_id: FitId, body: requests.ContrastRequest, request: Request) -> Response:
    """The posterior of any arithmetic on the parameters. The result expires after a day."""

    def cost(fit: StoredFit, limits: ServiceLimits) -> float:
        return admission.check_contrasts(fit.model, body, limits)

    return await _analyse(Submission(request), Kind.CONTRAST, fit_id, body, cost)


@router.post("/fits/{fit_id}/checks", **documented_submission(responses.CheckJob))
async def check(
    fit_id: FitId,
    request: Request,
    body: Annotated[requests.CheckRequest, Body(default_factory=requests.CheckRequest)],
) -> Response:
    """Posterior predictive checks: does data simulated from the fit look like the real data?"""
    return await _analyse(
        Submission(request), Kind.CHECK, fit_id, body, lambda fit, _: admission.check_checks(fit.model)
    )


@router.post("/fits/{fit_id}/cross-validations", **documented_submission(responses.CrossValidationJob))
async def cross_validate(
    fit_id: FitId,
    request: Request,
    body: Annotated[requests.CrossValidationRequest, Body(default_factory=requests.CrossValidationRequest)],
) -> Response:
    """Refit the model without each fold in turn, and score it on the rows held out."""

    def cost(fit: StoredFit, limits: ServiceLimits) -> float:
        schema = get_shape(fit.db, fit.owner, fit.dataset_id).schema
        return admission.check_cross_validation(fit.model, body, schema, limits)

    return await _analyse(Submission(request), Kind.CROSS_VALIDATION, fit_id, body, cost)


@router.post("/comparisons", **documented_submission(responses.ComparisonJob))
async def compare(body: requests.ComparisonRequest, request: Request) -> Response:
    """Rank fits of the same response by every criterion, and say whether the lead could be chance."""
    submission = Submission(request)
    call = submission.call

    def admit() -> Admission:
        models = {fit_id: open_fit(call.db, call.owner, fit_id).model for fit_id in body.fits}
        return Admission(admission.check_comparison(models, call.settings.limits), compared_fit_ids=body.fits)

    return await submission.submit(Kind.COMPARISON, body, admit)


@router.get("/analyses/{analysis_id}", **documented_get(responses.AnalysisJob))
async def get_analysis(analysis_id: AnalysisId, request: Request) -> Response:
    """The analysis's status and progress, and its result once it has one."""
    return await job_flow.get_job(request, analysis_id, ANALYSES)


@router.post("/analyses/{analysis_id}/cancel", response_model=responses.AnalysisJob)
def cancel_analysis(analysis_id: AnalysisId, call: Caller) -> Response:
    """Stop an analysis that is queued or running. One that has ended stays as it is."""
    return job_flow.cancel_job(call, analysis_id, ANALYSES)


@router.delete("/analyses/{analysis_id}", status_code=204)
def delete_analysis(analysis_id: AnalysisId, call: Caller) -> None:
    """Delete the analysis, and inline data that nothing else uses."""
    job_flow.delete_job(call, analysis_id, ANALYSES)

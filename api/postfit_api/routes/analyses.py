"""The analyses of stored fits. Each is a job, and waits for its answer unless `Prefer` says otherwise."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from postfit_api import job_flow, requests, responses
from postfit_api.context import AnalysisId, Caller, FitId
from postfit_api.job_flow import Admission, Submission, documented_get, documented_submission
from postfit_api.json_body.route import JsonRoute
from postfit_core.datasets import open_table
from postfit_core.fits import StoredFit, open_fit
from postfit_core.job_states import ANALYSES, Kind
from postfit_core.limits import limit_named
from postfit_core.problems import TooLarge
from postfit_engine import admission, cost
from postfit_engine.design.size import DesignSize, UnreadTable, measure
from postfit_engine.spec.base import Spec

router = APIRouter(tags=["Analyses"], route_class=JsonRoute)


async def _analyse(
    submission: Submission, kind: Kind, fit_id: str, body: Spec, admit: Callable[[StoredFit], Admission]
) -> Response:
    call = submission.call
    return await submission.submit(kind, body, lambda: admit(open_fit(call.db, call.owner, fit_id)), fit_id)


def _table_of(fit: StoredFit) -> UnreadTable:
    return open_table(fit.db, fit.owner, fit.dataset_id)


def _size_of(fit: StoredFit) -> DesignSize:
    return measure(fit.model.recipe, len(fit.model.recipe.columns), _table_of(fit))


@router.post("/fits/{fit_id}/predictions", **documented_submission(responses.PredictionJob))
async def predict(fit_id: FitId, body: requests.PredictionRequest, request: Request) -> Response:
    """Predict new rows, with intervals. The result expires after a day."""
    submission = Submission(request)

    def admit(fit: StoredFit) -> Admission:
        table, limits = submission.table_of(body), submission.call.settings.limits
        if table.rows > limits.prediction_rows:
            raise TooLarge(
                f"The data has {table.rows:,} rows, and one prediction takes at most "
                f"{limits.prediction_rows:,}. Send it in parts. {limit_named('prediction_rows')}"
            )
        admission.check_prediction(fit.model, table.schema, table.rows, limits)
        expected = cost.of_prediction(fit.model, table.rows, table.bytes, submission.capacity.threads)
        return Admission(expected, "Send the rows in parts, or fit again with fewer draws.")

    return await _analyse(submission, Kind.PREDICTION, fit_id, body, admit)


@router.post("/fits/{fit_id}/contrasts", **documented_submission(responses.ContrastJob))
async def contrast(fit_id: FitId, body: requests.ContrastRequest, request: Request) -> Response:
    """The posterior of any arithmetic on the parameters. The result expires after a day."""
    submission = Submission(request)

    def admit(fit: StoredFit) -> Admission:
        admission.check_contrasts(fit.model, body, submission.call.settings.limits)
        expected = cost.of_contrasts(fit.model, list(body.expressions.values()), submission.capacity.threads)
        return Admission(expected, "Send fewer expressions at a time, or fit again with fewer draws.")

    return await _analyse(submission, Kind.CONTRAST, fit_id, body, admit)


@router.post("/fits/{fit_id}/checks", **documented_submission(responses.CheckJob))
async def check(
    fit_id: FitId,
    request: Request,
    body: Annotated[requests.CheckRequest, Body(default_factory=requests.CheckRequest)],
) -> Response:
    """Posterior predictive checks: does data simulated from the fit look like the real data?"""
    submission = Submission(request)

    def admit(fit: StoredFit) -> Admission:
        expected = cost.of_check(fit.model, _table_of(fit).bytes, submission.capacity.threads)
        return Admission(expected, "Check a fit of fewer rows or draws.")

    return await _analyse(submission, Kind.CHECK, fit_id, body, admit)


@router.post("/fits/{fit_id}/cross-validations", **documented_submission(responses.CrossValidationJob))
async def cross_validate(
    fit_id: FitId,
    request: Request,
    body: Annotated[requests.CrossValidationRequest, Body(default_factory=requests.CrossValidationRequest)],
) -> Response:
    """Refit the model without each fold in turn, and score it on the rows held out."""
    submission = Submission(request)

    def admit(fit: StoredFit) -> Admission:
        table = _table_of(fit)
        admission.check_cross_validation(fit.model, body, table.schema)
        folds = admission.count_folds(fit.model, body, table)
        expected = cost.of_cross_validation(fit.model.spec, _size_of(fit), folds, submission.capacity.threads)
        return Admission(expected, "Use fewer folds, or a fit of fewer rows or draws.")

    return await _analyse(submission, Kind.CROSS_VALIDATION, fit_id, body, admit)


@router.post("/comparisons", **documented_submission(responses.ComparisonJob))
async def compare(body: requests.ComparisonRequest, request: Request) -> Response:
    """Rank fits of the same response by every criterion, and say whether the lead could be chance."""
    submission = Submission(request)
    call = submission.call

    def admit() -> Admission:
        fits = [open_fit(call.db, call.owner, fit_id) for fit_id in body.fits]
        admission.check_comparison({fit.id: fit.model for fit in fits}, call.settings.limits)
        refitted = [
            (fit.model.spec, _size_of(fit))
            for fit in fits
            if fit.model.has_evidence
            and fit.model.can_be_refitted
            and fit.result().criteria.log_evidence is None
        ]
        expected = cost.of_comparison([fit.model for fit in fits], refitted, submission.capacity.threads)
        return Admission(expected, "Compare fewer fits at a time.", compared_fit_ids=body.fits)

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

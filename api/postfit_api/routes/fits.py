"""A fit as a job: submit, get, list, cancel and delete."""

from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response

from postfit_api import job_flow
from postfit_api.context import Call, Caller, Cursor, FitId, PageSize
from postfit_api.job_flow import Admission, Submission, documented_get, documented_submission
from postfit_api.json_body.route import JsonRoute
from postfit_api.requests import FitRequest, MatrixOfFit
from postfit_api.responses import FitJob, FitPage, json_response, render_job
from postfit_core import jobs
from postfit_core.job_states import FITS, Kind, Status
from postfit_engine import cost
from postfit_engine.admission import check_fit, check_real_size
from postfit_engine.design.size import measure
from postfit_engine.spec.model import ModelSpec

router = APIRouter(tags=["Fits"], route_class=JsonRoute)


@router.post("/fits", **documented_submission(FitJob, of_fits=False))
async def create_fit(body: FitRequest, request: Request) -> Response:
    """Fit a model. With `Prefer: wait=30`, the answer to most requests is the finished fit."""
    submission = Submission(request)

    def admit() -> Admission:
        table, limits = submission.table_of(body), submission.call.settings.limits
        spec, sketch = check_fit(_model_spec(submission.call, body), table.schema, table.rows, limits)
        size = measure(sketch.draft, sketch.n_terms, table)
        check_real_size(spec, size, limits)
        advice = f"Use fewer rows, columns, chains or draws, or less thinning. {size.advice}".strip()
        return Admission(cost.of_fit(spec, size, submission.capacity.threads), advice, dict(spec))

    return await submission.submit(Kind.FIT, body, admit)


def _model_spec(call: Call, body: FitRequest) -> ModelSpec:
    fields = {name: getattr(body, name) for name in ModelSpec.model_fields}
    if isinstance(given := body.error_correlation, MatrixOfFit):
        fields["error_correlation"] = orjson.loads(jobs.error_correlation(call.db, call.owner, given.fit_id))
    return ModelSpec.model_construct(**fields)


@router.get("/fits", response_model=FitPage)
def list_fits(
    call: Caller,
    status: Annotated[Status | None, Query(description="Only the fits in this state.")] = None,
    limit: PageSize = 50,
    cursor: Cursor = None,
) -> Response:
    """Your fits, newest first. A page of very large results may hold fewer than `limit`."""
    page, next_cursor = jobs.list_fits(call.db, call.owner, status, limit, cursor)
    return json_response({"fits": [render_job(job) for job in page], "next_cursor": next_cursor})


@router.get("/fits/{fit_id}", **documented_get(FitJob))
async def get_fit(fit_id: FitId, request: Request) -> Response:
    """The fit's status and progress, and its result once it has one."""
    return await job_flow.get_job(request, fit_id, FITS)


@router.get("/fits/{fit_id}/error-correlation", response_model=list[list[float]])
def get_error_correlation(fit_id: FitId, call: Caller) -> Response:
    """The matrix that the fit was given, which its `request` only refers to."""
    return Response(jobs.error_correlation(call.db, call.owner, fit_id), media_type="application/json")


@router.post("/fits/{fit_id}/cancel", response_model=FitJob)
def cancel_fit(fit_id: FitId, call: Caller) -> Response:
    """Stop a fit that is queued or running. One that has ended stays as it is."""
    return job_flow.cancel_job(call, fit_id, FITS)


@router.delete("/fits/{fit_id}", status_code=204)
def delete_fit(fit_id: FitId, call: Caller) -> None:
    """Delete the fit, its draws, its analyses and comparisons, and inline data that nothing else uses."""
    job_flow.delete_job(call, fit_id, FITS)

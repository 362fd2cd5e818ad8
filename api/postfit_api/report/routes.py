"""The routes of the reports."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from postfit_api import openapi
from postfit_api.context import AnalysisId, Caller, FinishedFit
from postfit_api.report.renderer import Renderer
from postfit_core import jobs
from postfit_core.job_states import ANALYSES, Kind
from postfit_core.problems import NotFound


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    with closing(Renderer(app.state.service.settings)) as app.state.renderer:
        yield


router = APIRouter(lifespan=_lifespan, default_response_class=HTMLResponse, responses=openapi.CONFLICT)


async def _respond(request: Request, owner: str, kind: Kind, job_id: str) -> Response:
    renderer: Renderer = request.app.state.renderer
    return HTMLResponse(await renderer.render(request, owner, kind, job_id))


@router.get("/fits/{fit_id}/report", tags=["Results"])
async def get_report(fit: FinishedFit, request: Request) -> Response:
    """One self-contained page to read or forward: the verdict, the estimates, the priors and plots."""
    return await _respond(request, fit.owner, Kind.FIT, fit.id)


@router.get("/analyses/{analysis_id}/report", tags=["Analyses"])
async def get_comparison_report(analysis_id: AnalysisId, call: Caller, request: Request) -> Response:
    """A comparison as one self-contained page."""
    job = await run_in_threadpool(jobs.get, call.db, call.owner, analysis_id, ANALYSES)
    if job.kind != Kind.COMPARISON:
        raise NotFound(f"Of the analyses only a comparison has a report, and {job.id} is a {job.kind}.")
    await run_in_threadpool(jobs.require_succeeded, call.db, call.owner, analysis_id, ANALYSES)
    return await _respond(request, call.owner, Kind.COMPARISON, job.id)

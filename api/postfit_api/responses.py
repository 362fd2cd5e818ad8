"""Response bodies.

A job's request and result are stored as JSON and sent as they are, so for jobs these models
document the answer and `render_job` writes it. Schemathesis holds the two together.
"""

from datetime import UTC, datetime
from typing import Generic, Literal, TypeVar

import orjson
from fastapi import Response
from pydantic import BaseModel, Field, RootModel

from postfit_api.requests import (
    CheckRequest,
    ComparisonRequest,
    ContrastRequest,
    CrossValidationRequest,
    MatrixOfFit,
)
from postfit_core import jobs
from postfit_core.datasets import Dataset
from postfit_core.job_states import Status
from postfit_core.problems import Problem
from postfit_engine.results.analyses import Checks, Comparison, Contrasts, CrossValidation, Predictions
from postfit_engine.results.base import Estimate, Number
from postfit_engine.results.fit import Criteria, FitResult
from postfit_engine.spec.analyses import PredictionSpec
from postfit_engine.spec.model import ModelSpec

Asked = TypeVar("Asked")
Found = TypeVar("Found")


class AcceptedFitRequest(ModelSpec):
    """A fit's request as it is run. Sent again, it gives the same draws."""

    error_correlation: MatrixOfFit | None = Field(  # type: ignore[assignment]
        description="Stands for the matrix, which is at /fits/{id}/error-correlation."
    )
    dataset_id: str = Field(description="The data, even if it was sent inline.")
    name: str | None = Field(description="Its label.")


class AcceptedPredictionRequest(PredictionSpec):
    """A prediction's request as it is run."""

    dataset_id: str = Field(description="The new rows, even if they were sent inline.")


class Job(BaseModel, Generic[Asked, Found]):
    id: str = Field(description="The job.")
    status: Status = Field(description="The last three are final.")
    progress: float = Field(description="From 0 to 1.")
    attempts: int = Field(description="Times that a worker has started it.")
    created_at: datetime = Field(description="When it was accepted.")
    started_at: datetime | None = Field(description="When its latest attempt began.")
    finished_at: datetime | None = Field(description="When it ended.")
    expires_at: datetime | None = Field(
        description="When it will be deleted, if ever. Until it ends, this is the earliest that can be."
    )
    fit_id: str | None = Field(description="The fit that an analysis is of.")
    request: Asked = Field(
        description="As sent, with defaults and the seed filled in, and `data` replaced by `dataset_id`."
    )
    error: Problem | None = Field(description="Why it failed.")
    result: Found | None = Field(description="Present once it has succeeded.")


class FitJob(Job[AcceptedFitRequest, FitResult]):
    """A fit, from its acceptance to its result."""

    kind: Literal["fit"]


class PredictionJob(Job[AcceptedPredictionRequest, Predictions]):
    """Predictions for new rows."""

    kind: Literal["prediction"]


class ContrastJob(Job[ContrastRequest, Contrasts]):
    """Posteriors of functions of the parameters."""

    kind: Literal["contrast"]


class CheckJob(Job[CheckRequest, Checks]):
    """Posterior predictive checks."""

    kind: Literal["check"]


class CrossValidationJob(Job[CrossValidationRequest, CrossValidation]):
    """Scores on held-out rows."""

    kind: Literal["cross-validation"]


class ComparisonJob(Job[ComparisonRequest, Comparison]):
    """Fits ranked by how well they predict."""

    kind: Literal["comparison"]


class AnalysisJob(RootModel[PredictionJob | ContrastJob | CheckJob | CrossValidationJob | ComparisonJob]):
    """Any analysis. `kind` says which."""

    root: PredictionJob | ContrastJob | CheckJob | CrossValidationJob | ComparisonJob = Field(
        discriminator="kind"
    )


class Page(BaseModel):
    next_cursor: str | None = Field(description="Send as `cursor` to get the next page. Null on the last.")


class FitPage(Page):
    fits: list[FitJob] = Field(description="Newest first.")


class DatasetPage(Page):
    datasets: list[Dataset] = Field(description="Newest first.")


class SummaryPage(Page):
    level: float = Field(description="Probability between `lower` and `upper`.")
    parameters: list[Estimate] = Field(description="Shared parameters first, then the per-group values.")


class Pointwise(BaseModel):
    """One entry for each row that was fitted."""

    row: list[int] = Field(description="Its position in the data, from 1.")
    observed: list[Number] = Field(description="Its response.")
    fitted: list[Number] = Field(description="The posterior mean of its expected value.")
    lppd: list[Number] = Field(description="Its log predictive density.")
    p_waic: list[Number] = Field(description="Its share of p_waic.")
    elpd_loo: list[Number] = Field(description="Its log predictive density when it is left out.")
    pareto_k: list[Number] = Field(description="How far to trust that; below 0.7 is good.")


class FitCriteria(Criteria):
    """Measures of fit."""

    pointwise: Pointwise | None = Field(description="Present when asked for.")


class Draws(BaseModel):
    draws: dict[str, list[list[Number]]] = Field(description="By parameter, one list for each chain.")


class Health(BaseModel):
    status: str = Field(description="`ok` or `ready`.", examples=["ok"])


def render_job(job: jobs.Job) -> dict[str, object]:
    return {
        "id": job.id,
        "kind": job.kind,
        "status": job.status,
        "progress": job.progress,
        "attempts": job.attempt,
        "created_at": _moment(job.created_at),
        "started_at": _moment(job.started_at),
        "finished_at": _moment(job.finished_at),
        "expires_at": _moment(job.expires_at),
        "fit_id": job.fit_id,
        "request": orjson.Fragment(job.request),
        "error": job.error and orjson.Fragment(job.error),
        "result": job.result and orjson.Fragment(job.result),
    }


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def json_response(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Takes NumPy arrays too, and writes NaN and infinity as null."""
    return Response(
        orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), status, headers, "application/json"
    )

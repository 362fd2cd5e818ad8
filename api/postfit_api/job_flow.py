"""The steps that every job's routes share: submit, wait, answer, cancel and delete."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pydantic_core
from anyio import to_thread
from fastapi import Request, Response
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from postfit_api import openapi
from postfit_api.context import Call
from postfit_api.idempotency import IDEMPOTENCY_HEADER, JobRequest, idempotency_key
from postfit_api.requests import HasData, MatrixOfFit
from postfit_api.responses import json_response, render_job
from postfit_core import affording, jobs
from postfit_core.datasets import Idempotency, NewDataset, open_table
from postfit_core.job_states import UNFINISHED, Kind
from postfit_core.lanes import choose_lane
from postfit_core.presence import Capacity
from postfit_core.problems import Unavailable
from postfit_core.settings import Settings
from postfit_core.tables import new_id
from postfit_engine.cost import Cost
from postfit_engine.design.size import UnreadTable

ANALYSIS_WAIT_SECONDS = 30.0
_WAIT = re.compile(r"""(?:^|,)\s*wait\s*=\s*"?(\d+(?:\.\d+)?)""", re.ASCII | re.IGNORECASE)

# Read straight from the request, since FastAPI's dependencies are slow beside a quick job.
_PREFER_HEADER = {
    "name": "Prefer",
    "in": "header",
    "description": "`wait=N` holds the answer until the job ends or N seconds pass.",
    "schema": {"type": "string"},
    "example": "wait=30",
}


@dataclass(frozen=True)
class Admission:
    """What a route decides about a request that can run."""

    cost: Cost
    advice: str  # on making it cheaper
    filled_in: dict[str, Any] = field(default_factory=dict)  # request fields that had no value
    compared_fit_ids: Sequence[str] = ()


class Submission:
    """A POST that makes a job."""

    def __init__(self, request: Request) -> None:
        self.call, self._request = Call.of(request), request
        self._idempotency_key = idempotency_key(request)

    @cached_property
    def capacity(self) -> Capacity:
        return affording.capacity(self.call.db, self.call.settings)

    def table_of(self, body: HasData) -> UnreadTable:
        if body.data is not None:
            return UnreadTable.of(body.data)
        return open_table(self.call.db, self.call.owner, body.dataset_id or "")

    async def submit(
        self, kind: Kind, body: BaseModel, admit: Callable[[], Admission], fit_id: str | None = None
    ) -> Response:
        """`admit` runs off the event loop, and raises to refuse the request."""
        threads = self.call.service.submitting[self.call.owner]
        job = await to_thread.run_sync(self._store, kind, body, admit, fit_id, limiter=threads)
        self._request.state.job_id = job.id
        seconds = _wait_seconds(
            self._request, self.call.settings, 0.0 if kind is Kind.FIT else ANALYSIS_WAIT_SECONDS
        )
        # The job has been accepted, so the caller needs its id even if the database is now down.
        with suppress(Unavailable):
            job = await _settled(self.call, job, seconds)
        location = f"{self._request.scope['root_path']}/{'fits' if kind is Kind.FIT else 'analyses'}/{job.id}"
        return _answer(job, 202 if job.status in UNFINISHED else 201, Location=location)

    def _store(
        self, kind: Kind, body: BaseModel, admit: Callable[[], Admission], fit_id: str | None
    ) -> jobs.Job:
        call, settings, key = self.call, self.call.settings, self._idempotency_key
        table: pa.Table | None = getattr(body, "data", None)
        asked = JobRequest(call.owner, kind, fit_id, body, table)
        if key is not None and (first := asked.first_job(call.db, key)):
            return first

        admission, job_id = admit(), new_id()
        affording.check_affordable(
            admission.cost, self.capacity, settings.limits.job_seconds, admission.advice
        )
        filled_in = dict(admission.filled_in)
        if inline := None if table is None else NewDataset(call.owner, table, inline=True):
            filled_in["dataset_id"] = inline.id
        if (matrix := filled_in.get("error_correlation")) is not None:
            filled_in["error_correlation"] = MatrixOfFit(fit_id=job_id)
        new = jobs.NewJob(
            id=job_id,
            owner=call.owner,
            kind=kind,
            lane=choose_lane(call.db, admission.cost, settings.quick_seconds),
            request=pydantic_core.to_json(body.model_copy(update=filled_in)),
            request_id=call.request_id,
            lifetime=_lifetime(kind, settings),
            memory_bytes=round(admission.cost.memory_bytes),
            idempotency=None if key is None else Idempotency(key, asked.digest()),
            fit_id=fit_id,
            compared_fit_ids=admission.compared_fit_ids,
            dataset=inline or getattr(body, "dataset_id", None),
            error_correlation=None if matrix is None else pydantic_core.to_json(matrix),
        )
        try:
            job = jobs.submit(call.db, new, settings.limits.queued_jobs)
        except jobs.KeyTaken:
            return self._store(kind, body, admit, fit_id)
        call.service.broker.send_tickets(new.lane)
        return job


def documented_submission(model: type[BaseModel], *, of_fits: bool = True) -> dict[str, Any]:
    """The arguments that document a POST which makes a job, by default one that needs finished fits."""
    return {
        "status_code": 202,
        "openapi_extra": {"parameters": [_PREFER_HEADER, IDEMPOTENCY_HEADER]},
        "response_model": model,
        "response_description": "The job is queued or running.",
        "responses": {
            201: {"model": model, "description": "The job ended within the wait. See its `status`."},
            202: openapi.headers("Location", "Retry-After"),
            **(openapi.CONFLICT if of_fits else {}),
        },
    }


def documented_get(model: type[BaseModel]) -> dict[str, Any]:
    """The same for the GET of a job."""
    return {
        "openapi_extra": {"parameters": [_PREFER_HEADER]},
        "response_model": model,
        "responses": {200: openapi.headers("Retry-After")},
    }


async def get_job(request: Request, job_id: str, kinds: Collection[Kind]) -> Response:
    call = Call.of(request)
    job = await run_in_threadpool(jobs.get, call.db, call.owner, job_id, kinds)
    return _answer(await _settled(call, job, _wait_seconds(request, call.settings, 0.0)))


def cancel_job(call: Call, job_id: str, kinds: Collection[Kind]) -> Response:
    job = jobs.cancel(call.db, call.owner, job_id, kinds)
    call.service.broker.announce_end(job.id)
    return _answer(job)


def delete_job(call: Call, job_id: str, kinds: Collection[Kind]) -> None:
    jobs.delete(call.db, call.owner, job_id, kinds)
    call.service.broker.announce_end(job_id)


async def _settled(call: Call, job: jobs.Job, seconds: float) -> jobs.Job:
    if seconds == 0 or job.status not in UNFINISHED:
        return job
    await call.service.waiters.wait(job.id, seconds)
    return await run_in_threadpool(jobs.get_awaited, call.db, call.owner, job)


def _wait_seconds(request: Request, settings: Settings, default: float) -> float:
    """RFC 7240, under which a preference that cannot be understood is ignored."""
    prefer = ",".join(request.headers.getlist("prefer"))
    if asked := _WAIT.search(prefer):
        return min(float(asked[1]), settings.limits.wait_seconds)
    return 0.0 if "respond-async" in prefer.lower() else min(default, settings.limits.wait_seconds)


def _lifetime(kind: Kind, settings: Settings) -> float | None:
    if kind in (Kind.PREDICTION, Kind.CONTRAST):
        return settings.analysis_expiry_seconds
    return settings.fit_expiry_seconds if kind is Kind.FIT else None


def _answer(job: jobs.Job, status: int = 200, **headers: str) -> Response:
    if job.status in UNFINISHED:
        headers["Retry-After"] = "1"
    return json_response(render_job(job), status, headers)

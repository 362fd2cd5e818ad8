"""Turns every error into application/problem+json."""

from collections.abc import Mapping
from difflib import get_close_matches
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from postfit_core.problems import Invalid, Problem, ServiceError, Unavailable
from postfit_engine.errors import ModelError

PROBLEM_MEDIA_TYPE = "application/problem+json"
_MOST_FAULTS = 5


def problem_response(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    return Response(problem.model_dump_json(), problem.status, headers, PROBLEM_MEDIA_TYPE)


def install_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(ServiceError)
    async def service_error(_: Request, error: ServiceError) -> Response:
        return problem_response(error.problem, error.headers)

    @app.exception_handler(ModelError)
    async def model_error(_: Request, error: ModelError) -> Response:
        return problem_response(Invalid(str(error)).problem)

    @app.exception_handler(MemoryError)
    async def memory_error(request: Request, _: MemoryError) -> Response:
        return await service_error(
            request, Unavailable("The service is short of memory. Try again, or send less.")
        )

    @app.exception_handler(RequestValidationError)
    async def validation_error(_: Request, error: RequestValidationError) -> Response:
        faults = error.errors()
        detail = " ".join(_describe(fault, app) for fault in faults[:_MOST_FAULTS])
        if len(faults) > _MOST_FAULTS:
            detail += f" There are {len(faults) - _MOST_FAULTS:,} more faults."
        return problem_response(Invalid(detail).problem)

    @app.exception_handler(HTTPException)
    async def http_error(request: Request, error: HTTPException) -> Response:
        title, detail = HTTPStatus(error.status_code).phrase.capitalize(), error.detail
        if error.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            detail = (
                f"There is no {request.method} {request.scope['path'][:200]}. The calls are listed at /docs."
            )
        return problem_response(Problem.titled(title, error.status_code, detail), error.headers)


def _describe(fault: Mapping[str, Any], app: FastAPI) -> str:
    source, *steps = fault["loc"]
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in steps).removeprefix(
        "."
    )
    if fault["type"] == "extra_forbidden":
        near = get_close_matches(steps[-1][:80], _field_names(app) - {steps[-1]}, n=1, cutoff=0.7)
        return f"There is no field `{place}`." + (f" Did you mean `{near[0]}`?" if near else "")
    if fault["type"] == "missing":
        return f"`{place}` is required." if place else "The request needs a JSON body."
    message = fault["msg"].removeprefix("Value error, ")[:500].rstrip(".")
    if isinstance(given := fault.get("input"), str | int | float):
        message += f" (it is {given!r:.60})"
    return f"`{place}`: {message}." if place else f"In the {source}: {message}."


def _field_names(app: FastAPI) -> set[str]:
    schemas = app.openapi()["components"]["schemas"].values()
    requests = (schema for schema in schemas if schema.get("additionalProperties") is False)
    return {name for schema in requests for name in schema["properties"]}

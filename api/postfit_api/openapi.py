"""Adds to FastAPI's OpenAPI document what it cannot see, and what generators of clients need."""

from collections.abc import Iterator
from typing import Any

import orjson

from postfit_api.access import OPEN_PATHS
from postfit_api.errors import PROBLEM_MEDIA_TYPE
from postfit_core import problems
from postfit_core.problems import Problem, ServiceError

Json = dict[str, Any]

_HEADERS = {
    "X-Request-ID": "Names this request in the log. It is the request's own, if that had one.",
    "Location": "The address of what was made.",
    "Retry-After": "Seconds to wait before asking again. A job has it until it ends.",
    "Content-Disposition": "For a file, the name to save it under.",
    "WWW-Authenticate": "`Bearer`.",
}
# By status: when it is answered, and an answer that the service really gives.
_ERRORS: dict[int, tuple[str, ServiceError]] = {
    401: (
        "There is no key, or an unknown one.",
        problems.Unauthorized("This service needs a key. Send it as `Authorization: Bearer KEY`."),
    ),
    404: (
        "There is no such thing, or it has expired, or it is someone else's.",
        problems.NotFound("There is no fit 'abc'. It may have been deleted, or have expired."),
    ),
    409: (
        "A job has no results, or a dataset is in use.",
        problems.Conflict(
            "The fit 0657c1d2e3f4a5b6c7d8e9f0a1b2c3d4 is still running. Wait for it to end, with "
            "`Prefer: wait=30`."
        ),
    ),
    413: (
        "The body or its table is past a limit.",
        problems.TooLarge(
            "The data has 20,001 columns, and at most 20,000 are allowed. The limit is set by "
            "POSTFIT_LIMITS__DATASET_COLUMNS."
        ),
    ),
    415: (
        "The body is not declared as JSON.",
        problems.UnsupportedMediaType(
            "Send the body as JSON, with the header `Content-Type: application/json`."
        ),
    ),
    422: (
        "The request, the data or the model cannot be used.",
        problems.Invalid("There is no field `familly`. Did you mean `family`?"),
    ),
    429: (
        "Too many of your jobs are waiting.",
        problems.QueueFull(
            "You already have 10,000 jobs waiting, the most allowed. Let some finish, or cancel them. The "
            "limit is set by POSTFIT_LIMITS__QUEUED_JOBS."
        ),
    ),
    503: (
        "The service cannot do this now.",
        problems.Unavailable("The database cannot be reached or is busy. Try again shortly."),
    ),
    507: (
        "The database's disk is full.",
        problems.StorageFull(
            "The database's disk is full or cannot be written. Free some space, then try again."
        ),
    ),
}
# For a route's `responses`. The other errors can be told from its path, method and body.
CONFLICT: dict[int | str, Json] = {409: {}}


def headers(*names: str) -> Json:
    """The part of a response that declares these headers."""
    return {"headers": {name: {"$ref": f"#/components/headers/{name}"} for name in names}}


def complete(document: Json, needs_key: bool) -> None:
    components = document["components"]
    components["schemas"]["Problem"] = Problem.model_json_schema()
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    for schema in components["schemas"].values():
        _put_defaults_in_words(schema)
    components["headers"] = {
        name: {"description": meaning, "schema": {"type": "string"}} for name, meaning in _HEADERS.items()
    }
    if needs_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if needs_key and path not in OPEN_PATHS:
                operation["security"] = [{"key": []}]
            _complete_responses(path, method, operation)


def _put_defaults_in_words(schema: Json) -> None:
    """openapi-typescript demands a field that has a `default`, and others fail on one that is an object."""
    for name, field in schema.get("properties", {}).items():
        default = field.pop("default", None)
        if "const" in field:  # The `type` that tells a prior from the others, which has to be sent.
            schema["required"] = list(dict.fromkeys([name, *schema.get("required", ())]))
        elif isinstance(default, str | int | float):
            field["description"] += f" Default: `{orjson.dumps(default).decode()}`."


def _complete_responses(path: str, method: str, operation: Json) -> None:
    responses = operation["responses"]
    for status in _error_statuses(path, method, operation):
        meaning, example = _ERRORS[status]
        responses[str(status)] = _problem(meaning, example.problem) | headers(*example.headers)
    responses["default"] = _problem("Any other error. `detail` names the cause and the remedy.")
    if method == "post" and "201" in responses:
        responses["201"].update(headers("Location"))
    for response in responses.values():
        response.setdefault("headers", {}).update(headers("X-Request-ID")["headers"])
    operation["responses"] = dict(sorted(responses.items()))


def _error_statuses(path: str, method: str, operation: Json) -> Iterator[int]:
    makes_job = "202" in operation["responses"]
    applies = {
        401: "security" in operation,
        404: "{" in path or makes_job,
        409: "409" in operation["responses"],
        413: "requestBody" in operation,
        415: makes_job,
        422: "422" in operation["responses"],
        429: makes_job,
        503: path != "/health",
        507: method != "get",
    }
    return (status for status, does_apply in applies.items() if does_apply)


def _problem(meaning: str, example: Problem | None = None) -> Json:
    content: Json = {"schema": {"$ref": "#/components/schemas/Problem"}}
    if example is not None:
        content["example"] = example.model_dump()
    return {"description": meaning, "content": {PROBLEM_MEDIA_TYPE: content}}

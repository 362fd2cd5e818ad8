"""Adds to FastAPI's OpenAPI document what it cannot see: problems and keys."""

from typing import Any

from postfit_api.access import OPEN_PATHS
from postfit_api.errors import PROBLEM_MEDIA_TYPE
from postfit_core.problems import Problem

_PROBLEM = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
_ERRORS = {
    "4XX": {
        "description": "The request is at fault. `detail` names the cause and the remedy.",
        "content": _PROBLEM,
    },
    "503": {
        "description": "The service cannot do this now. Try again after `Retry-After`.",
        "content": _PROBLEM,
    },
    "507": {"description": "The database's disk is full.", "content": _PROBLEM},
}


def complete(document: dict[str, Any], needs_key: bool) -> None:
    components = document["components"]
    components["schemas"]["Problem"] = Problem.model_json_schema()
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    if needs_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"].update(_ERRORS)
            if needs_key and path not in OPEN_PATHS:
                operation["security"] = [{"key": []}]

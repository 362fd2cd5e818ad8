"""Answers to a request that is nearly one of the calls: by its query, its method or a trailing slash."""

from difflib import get_close_matches
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException
from starlette.routing import Match, compile_path
from starlette.types import Receive, Scope, Send

from postfit_api.errors import problem_response
from postfit_core.problems import Invalid, Problem
from postfit_engine.errors import listed


async def check_query(request: Request) -> None:
    """FastAPI ignores an unknown parameter, and all but the last of a repeated one."""
    if not request.scope["query_string"]:
        return
    operation = request.app.openapi()["paths"][request.scope["route"].path][request.method.lower()]
    schemas = {
        entry["name"]: entry["schema"] for entry in operation.get("parameters", ()) if entry["in"] == "query"
    }
    for name in request.query_params:
        if name not in schemas:
            near = get_close_matches(name[:80], schemas, n=1)
            advice = (
                f"Did you mean `{near[0]}`?" if near else f"It takes {listed(list(schemas), 30) or 'none'}."
            )
            raise Invalid(f"This call has no query parameter `{name:.80}`. {advice}")
        if len(request.query_params.getlist(name)) > 1 and not _takes_a_list(schemas[name]):
            raise Invalid(f"The query parameter `{name}` is given more than once, and takes one value.")


def _takes_a_list(schema: dict[str, Any]) -> bool:
    return any(option.get("type") == "array" for option in schema.get("anyOf", [schema]))


def answer_near_misses(app: FastAPI) -> None:
    """Call once the routes are in."""
    calls = [(compile_path(path)[0], operations) for path, operations in app.openapi()["paths"].items()]

    def methods_of(path: str) -> list[str]:
        return sorted(
            method.upper() for pattern, methods in calls if pattern.match(path) for method in methods
        )

    @app.exception_handler(HTTPStatus.METHOD_NOT_ALLOWED)
    async def wrong_method(request: Request, error: HTTPException) -> Response:
        # Starlette names only the methods of the first route with this path.
        path = request.scope["path"]
        allowed = ", ".join(methods_of(path)) or (error.headers or {}).get("Allow", "GET")
        detail = f"There is no {request.method} {path[:200]}. That path takes {allowed}."
        return problem_response(Problem.titled("Method not allowed", 405, detail), {"Allow": allowed})

    async def wrong_path(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].rstrip("/")
        if all(route.matches({**scope, "path": path})[0] is Match.NONE for route in app.routes):
            raise HTTPException(HTTPStatus.NOT_FOUND)
        # Starlette's own redirect names a scheme and a host, which behind a proxy are not the caller's.
        query = scope["query_string"].decode("latin-1")
        await RedirectResponse(quote(path) + (f"?{query}" if query else ""))(scope, receive, send)

    app.router.redirect_slashes = False
    app.router.default = wrong_path

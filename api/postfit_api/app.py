"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline
from starlette.concurrency import run_in_threadpool

from postfit_api import openapi
from postfit_api.access import DOCS_FILES
from postfit_api.context import Service
from postfit_api.errors import install_error_handlers
from postfit_api.gate import Gate
from postfit_api.metrics import Metrics
from postfit_api.report import routes as reports
from postfit_api.routes import analyses, datasets, draws, fits, operations, results
from postfit_api.routing import answer_near_misses, check_query
from postfit_api.uploads import route as uploads
from postfit_api.warm_up import rehearse_a_fit

_ROUTERS = (
    fits.router,
    analyses.router,
    results.router,
    draws.router,
    reports.router,
    uploads.router,
    datasets.router,
)
_TAGS = [
    {"name": "Fits", "description": "Send a formula and data, and get a posterior."},
    {"name": "Results", "description": "What a finished fit holds."},
    {"name": "Analyses", "description": "Questions to ask of finished fits. Each waits 30 s for its answer."},
    {"name": "Datasets", "description": "Upload a file once, and fit it many times."},
    {"name": "Operations", "description": "Probes and metrics."},
]


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await run_in_threadpool(rehearse_a_fit, service)
        listening = asyncio.create_task(service.waiters.run())
        yield
        listening.cancel()

    app = FastAPIOffline(
        title="Postfit",
        summary="Fast Bayesian regression that checks its own answers.",
        version=version("postfit"),
        openapi_tags=_TAGS,
        lifespan=lifespan,
        redoc_url=None,
        static_url=DOCS_FILES,
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.state.metrics = Metrics(service.db)
    app.add_middleware(Gate, settings=service.settings, metrics=app.state.metrics)
    install_error_handlers(app)
    app.include_router(operations.router)  # Monitors add parameters of their own to a probe.
    for router in _ROUTERS:
        app.include_router(router, dependencies=[Depends(check_query)])
    openapi.complete(app.openapi(), needs_key=bool(service.settings.api_keys))
    answer_near_misses(app)
    return app

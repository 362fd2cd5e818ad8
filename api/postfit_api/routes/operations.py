"""Probes and metrics."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from postfit_api.context import Service
from postfit_api.responses import Health
from postfit_core import presence
from postfit_core.job_states import Lane
from postfit_core.problems import Unavailable

router = APIRouter(tags=["Operations"])


@router.get("/", include_in_schema=False)
async def home() -> Response:
    return RedirectResponse("docs")


@router.get("/health")
async def health() -> Health:
    """200 while this process is answering. It asks nothing of the database or the workers."""
    return Health(status="ok")


@router.get("/ready")
def ready(request: Request) -> Health:
    """200 once a fit would run, and otherwise 503 with what is missing."""
    check_ready(request.app.state.service)
    return Health(status="ready")


def check_ready(service: Service) -> None:
    slots = presence.live_slots(service.db, service.worker_name)
    if service.broker.count_tickets(Lane.MAIN) is None:
        raise Unavailable("Redis cannot be reached. Jobs are accepted, and run when it is back.")
    if not all(slots.values()):
        raise Unavailable(
            "No worker is taking jobs yet. A worker's first start compiles the samplers, which takes a few "
            "minutes. Jobs are accepted meanwhile."
        )


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request) -> Response:
    """Queue depth, waiting and running times, failures and HTTP latency, for Prometheus."""
    return Response(request.app.state.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

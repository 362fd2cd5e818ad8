"""What a route can ask FastAPI for."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Self

from anyio import CapacityLimiter
from fastapi import Depends, Path, Query, Request

from postfit_api.waiting import Waiters
from postfit_core.brokers.base import Broker
from postfit_core.database import Database
from postfit_core.fits import StoredFit, open_fit
from postfit_core.settings import Settings
from postfit_core.tables import ID_PATTERN

_THREADS_FOR_AN_OWNER = 4


@dataclass(frozen=True)
class Service:
    """What all requests share."""

    settings: Settings
    db: Database
    broker: Broker
    waiters: Waiters
    worker_name: str  # of the embedded worker, which alone counts towards /ready; else empty
    # Each owner's POSTs of jobs have threads of their own, so that a flood of them holds up no one else's.
    submitting: defaultdict[str, CapacityLimiter] = field(
        default_factory=lambda: defaultdict(lambda: CapacityLimiter(_THREADS_FOR_AN_OWNER))
    )


@dataclass(frozen=True)
class Call:
    """One request, whose key has been checked."""

    service: Service
    owner: str
    request_id: str

    @classmethod
    def of(cls, request: Request) -> Self:
        return cls(request.app.state.service, request.state.owner, request.state.request_id)

    @property
    def db(self) -> Database:
        return self.service.db

    @property
    def settings(self) -> Settings:
        return self.service.settings


async def _call(request: Request) -> Call:
    return Call.of(request)


Caller = Annotated[Call, Depends(_call)]
FitId = Annotated[str, Path(description="The fit's `id`.")]
AnalysisId = Annotated[str, Path(description="The analysis's `id`.")]
PageSize = Annotated[int, Query(ge=1, le=1000, description="The most entries in one page.")]
Cursor = Annotated[
    str | None, Query(pattern=f"^{ID_PATTERN.pattern}$", description="The `next_cursor` of the page before.")
]


def _finished_fit(call: Caller, fit_id: FitId) -> StoredFit:
    return open_fit(call.db, call.owner, fit_id)


# For a path with {fit_id}. Answers 404 for someone else's fit, and 409 for one without results.
FinishedFit = Annotated[StoredFit, Depends(_finished_fit)]

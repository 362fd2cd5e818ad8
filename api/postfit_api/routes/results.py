"""What a finished fit holds: its summary, diagnostics and criteria."""

from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response

from postfit_api import openapi
from postfit_api.context import FinishedFit, PageSize
from postfit_api.responses import FitCriteria, SummaryPage, json_response
from postfit_core.fits import StoredFit
from postfit_engine.arrays import Floats
from postfit_engine.diagnostics.summary import interval
from postfit_engine.results.fit import Diagnostics

router = APIRouter(tags=["Results"], responses=openapi.CONFLICT)

_STORED_LEVEL = 0.95


@router.get("/fits/{fit_id}/summary", response_model=SummaryPage)
def get_summary(
    fit: FinishedFit,
    level: Annotated[
        float, Query(gt=0, lt=1, description="Probability inside the interval.")
    ] = _STORED_LEVEL,
    limit: PageSize = 1000,
    cursor: Annotated[
        str | None, Query(pattern=r"^[0-9]{1,9}$", description="The `next_cursor` of the page before.")
    ] = None,
) -> Response:
    """Every parameter's posterior, per-group values too, a page at a time."""
    total = len(fit.brief_model.names)
    start = min(int(cursor or 0), total)
    stop = min(start + limit, total)
    rows = fit.summary().slice(start, stop - start).to_pylist()
    if level != _STORED_LEVEL and rows:
        for row, (lower, upper) in zip(
            rows, _intervals(fit, range(start, stop), level).tolist(), strict=True
        ):
            row.update(lower=lower, upper=upper)
    return json_response(
        {"level": level, "parameters": rows, "next_cursor": str(stop) if stop < total else None}
    )


def _intervals(fit: StoredFit, positions: range, level: float) -> Floats:
    return np.vstack(
        [np.column_stack(interval(draws, level)) for _, draws in fit.draws_in_batches(positions)]
    )


@router.get("/fits/{fit_id}/diagnostics")
def get_diagnostics(fit: FinishedFit) -> Diagnostics:
    """Whether the draws can be trusted, and the figures behind that verdict."""
    return fit.diagnostics()


@router.get("/fits/{fit_id}/criteria", response_model=FitCriteria)
def get_criteria(
    fit: FinishedFit, pointwise: Annotated[bool, Query(description="Add each row's values.")] = False
) -> Response:
    """DIC, WAIC, leave-one-out and the other measures of fit."""
    columns = None
    if pointwise:
        table = fit.pointwise()
        columns = {name: table[name].to_numpy() for name in table.column_names}
    return json_response(fit.result().criteria.model_dump() | {"pointwise": columns})

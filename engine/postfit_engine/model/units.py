"""The units that default priors take from the response."""

import math
from dataclasses import dataclass

import numpy as np

from postfit_engine.design.matrices import Design
from postfit_engine.errors import ModelError
from postfit_engine.families.base import Family
from postfit_engine.model.basis import quartiles
from postfit_engine.model.data import Data
from postfit_engine.model.rows import Rows
from postfit_engine.model.starts import allows_outliers


@dataclass(frozen=True)
class Units:
    predictor: float  # of the linear predictor: s_y
    sigma: float  # of the residual sd, which weights change
    # The share of each that most rows need. A wild response sets the priors' width, but not where to start.
    bulk: float = 1.0


def centre_of(family: Family, rows: Rows, design: Design) -> float:
    """m_y: a typical linear predictor, less the offset."""
    if allows_outliers(family, design):
        return float(np.median(rows.observed.y - rows.offset))
    return family.centre(rows.observed, rows.offset)


def units_of(data: Data, spans_constant: bool) -> Units:
    """Where the columns span no constant, the coefficients must make up the response's level too."""
    level = 0.0 if spans_constant else data.centre
    if data.family.has_sigma:
        return _response_units(data, level)
    unit = data.family.link.unit(data.plain_rows.observed)
    if not data.family.link.unitless and data.classical is not None:
        # The smallest responses make the largest linear predictors, and their mean does not show how large.
        unit = max(unit, math.sqrt(np.mean((data.rows.x @ data.classical.beta - data.centre) ** 2)))
    return Units(predictor=math.hypot(unit, level), sigma=math.nan)


def _response_units(data: Data, level: float) -> Units:
    rows, design = data.plain_rows, data.design
    response, weight, freedom = rows.observed.y - rows.offset, rows.observed.weight, max(len(rows) - 1, 1)
    variance = float(np.sum((response - response.mean()) ** 2)) / freedom
    if design.known_sd is not None:
        # Studies that agree by chance are no reason for a narrow prior.
        return Units(math.sqrt(variance + np.mean(design.known_sd**2) + level**2), sigma=math.nan)
    if np.ptp(response) <= 1e-15 * np.abs(response).max():
        cause = "has only one row" if len(rows) == 1 else "is the same in every row"
        raise ModelError(f"The response '{design.response_name}' {cause}, so there is no variation to model.")
    if data.error_covariance is not None:
        weight = 1 / np.abs(data.error_covariance.diagonal())
    weighted = weight @ (response - np.average(response, weights=weight)) ** 2 / freedom
    predictor, bulk = math.sqrt(variance + level**2), 1.0
    if allows_outliers(data.family, design):
        lower, _, upper = quartiles(response[:, None], data.copies)[:, 0]
        bulk = min(math.hypot(upper - lower, level) / predictor, 1.0) or 1.0
    return Units(predictor, math.sqrt(weighted + weight.mean() * level**2), bulk)

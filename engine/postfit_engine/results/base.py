"""Building blocks of every result model."""

import math
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


def _defined(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


# JSON has no NaN or infinity, so an undefined number is null from the start.
Number = Annotated[float | None, AfterValidator(_defined)]


class Result(BaseModel):
    model_config = ConfigDict(frozen=True)


class Notice(Result):
    """Something the caller should know before using a result."""

    code: str = Field(description="A stable name to branch on.")
    detail: str = Field(description="The cause and the remedy, in words.")


class Estimate(Result):
    """The posterior of one quantity."""

    name: str = Field(description="The quantity.")
    mean: Number = Field(description="Posterior mean; null where the tail is too long for one.")
    sd: Number = Field(description="Posterior standard deviation; null where the mean is.")
    median: Number = Field(description="Posterior median.")
    lower: Number = Field(description="Lower end of the central interval, 95% unless a level was asked.")
    upper: Number = Field(description="Upper end of that interval.")
    prob_positive: Number = Field(description="Posterior probability of a value above zero.")
    mcse_mean: Number = Field(description="Monte Carlo standard error of the mean.")
    ess_bulk: Number = Field(description="Effective sample size for the centre.")
    ess_tail: Number = Field(description="Effective sample size for the 5% and 95% quantiles.")
    rhat: Number = Field(description="Rank-normalised split R-hat.")

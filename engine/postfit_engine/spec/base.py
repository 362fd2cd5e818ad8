"""Building blocks of every request model."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

# Wide enough for any unit of measurement, and narrow enough that squares and ratios stay finite.
Positive = Annotated[float, Field(ge=1e-100, le=1e100)]
# A gamma prior this sharp is already a fixed value, and a sharper one is lost to rounding.
Shape = Annotated[float, Field(ge=1e-100, le=1e9)]
Real = Annotated[float, Field(ge=-1e100, le=1e100)]
# Larger integers lose digits in JavaScript callers, which could then not repeat a fit.
MAX_SEED = 2**53 - 1
Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]
Level = Annotated[float, Field(gt=0, lt=1, description="Probability inside the central interval.")]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

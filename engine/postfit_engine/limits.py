"""Bounds on the size of a model, checked before anything of that size is allocated."""

from pydantic import BaseModel, ConfigDict, Field


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    formula_length: int = Field(100_000, gt=0, description="Characters in a formula or an expression.")
    formula_depth: int = Field(50, gt=0, description="Nested brackets in a formula or an expression.")
    formula_terms: int = Field(10_000, gt=0, description="Terms once `*`, `^` and `.` are expanded.")
    design_columns: int = Field(10_000, gt=0, description="Columns of the design matrix.")
    design_cells: int = Field(200_000_000, gt=0, description="Rows × columns of the design matrix.")
    stored_draws: int = Field(250_000_000, gt=0, description="Chains × draws × parameters.")
    dense_effects: int = Field(
        5_000, gt=0, description="Coefficients, plus the effects of all but the largest of crossed groupings."
    )

"""What can be asked of a stored fit."""

from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from postfit_engine.spec.base import Level, Seed, Spec

PredictionType = Literal["response", "mean", "link"]
Statistic = Literal[
    "mean", "median", "sd", "iqr", "iqr_over_sd", "skewness", "kurtosis", "min", "max", "zero_share"
]


class PredictionSpec(Spec):
    type: PredictionType = Field(
        "response",
        description="A new observation with its noise, its expected value, or the linear predictor.",
    )
    level: Level = 0.95


class ContrastSpec(Spec):
    expressions: dict[str, str] = Field(
        min_length=1,
        max_length=1000,
        description="By label: arithmetic on parameter names, with backticks around unusual ones.",
    )
    level: Level = 0.95


class CheckSpec(Spec):
    statistics: list[Statistic] = Field(
        list(get_args(Statistic)), min_length=1, max_length=100, description="By default all of them."
    )


class CrossValidationSpec(Spec):
    folds: int | None = Field(
        None, ge=2, le=1000, description="How many folds; by default 10, or one a row or group if fewer."
    )
    fold_column: str | None = Field(None, description="A column whose values are the folds.")
    group_by: str | None = Field(None, description="A column whose groups are held out whole.")
    seed: Seed | None = Field(None, description="Decides the split; by default the fit's seed.")

    @model_validator(mode="after")
    def _has_one_split(self) -> Self:
        if self.fold_column is not None and (self.folds is not None or self.group_by is not None):
            raise ValueError("fold_column already gives the folds, so leave out folds and group_by")
        return self

"""The service's answers, typed. /docs on the service describes every field.

These mirror the engine's models, which a client must not import; a test holds the two together.
A field that a newer service adds is kept, and can be read as an attribute.
"""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Number = float | None  # None where it is undefined


class Answer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class Notice(Answer):
    code: str
    detail: str


class Column(Answer):
    name: str
    type: str
    missing: int
    categories: Literal["unordered", "ordered"] | None = None
    unusable: str | None = None


class Dataset(Answer):
    id: str
    name: str | None
    created_at: datetime
    rows: int
    columns: list[Column]
    warnings: list[Notice]


class Estimate(Answer):
    name: str
    mean: Number
    sd: Number
    median: Number
    lower: Number
    upper: Number
    prob_positive: Number
    mcse_mean: Number
    ess_bulk: Number
    ess_tail: Number
    rhat: Number


class FitResult(Answer):
    n_obs: int
    n_dropped: int
    method: str
    converged: bool
    priors: dict[str, Any]
    parameters: list[Estimate]
    criteria: dict[str, Number]
    classical: dict[str, Any] | None
    warnings: list[Notice]
    timings: dict[str, float]


class Diagnostics(Answer):
    converged: bool
    verdict: str
    max_rhat: Number
    min_ess_bulk: Number
    min_ess_tail: Number
    acceptance_rate: Number
    divergences: int


class PredictionMetrics(Answer):
    n: int
    rmse: Number
    mae: Number
    r2: Number
    coverage: Number


class Predictions(Answer):
    """One entry for each input row, None where a predictor is missing."""

    type: Literal["response", "mean", "link"]
    scale: str
    level: float
    mean: list[Number]
    sd: list[Number] = Field(repr=False)
    lower: list[Number] = Field(repr=False)
    upper: list[Number] = Field(repr=False)
    metrics: PredictionMetrics | None
    warnings: list[Notice]

    @property
    def columns(self) -> dict[str, list[Number]]:
        """For `pandas.DataFrame` or `polars.DataFrame`."""
        return {"mean": self.mean, "sd": self.sd, "lower": self.lower, "upper": self.upper}


class CheckedStatistic(Answer):
    observed: Number
    p_value: Number
    mean: Number
    sd: Number
    quantiles: dict[str, Number]


class Fold(Answer):
    fold: str
    n_train: int
    n_test: int
    mse: Number
    mae: Number
    elpd: Number
    converged: bool


class CrossValidation(Answer):
    mse: Number
    mae: Number
    elpd: Number
    elpd_se: Number
    seed: int
    folds: list[Fold] = Field(repr=False)
    warnings: list[Notice]


class ComparedModel(Answer):
    fit_id: str
    name: str | None
    formula: str
    elpd_loo: Number
    elpd_diff: Number
    elpd_diff_se: Number
    stacking_weight: Number
    dic: Number
    waic: Number
    bic: Number
    log_bayes_factor: Number
    probability: Number


class Comparison(Answer):
    id: str
    verdict: str
    models: list[ComparedModel]  # best first
    warnings: list[Notice]

    def __str__(self) -> str:
        from postfit.client.display import comparison_view

        return comparison_view(self).plain

    __repr__ = __str__

"""The results of the analyses of a stored fit."""

from pydantic import Field

from postfit_engine.results.base import Estimate, Notice, Number, Result
from postfit_engine.spec.analyses import PredictionType


class PredictionMetrics(Result):
    """Scores on the new rows that have a response, always on the response's scale."""

    n: int = Field(description="Rows scored.")
    rmse: Number = Field(description="Root mean squared error of the predictive mean.")
    mae: Number = Field(description="Mean absolute error of the predictive mean.")
    r2: Number = Field(description="1 − squared error / squared deviation from these rows' mean.")
    coverage: Number = Field(description="Share of responses inside their predictive interval.")


class Predictions(Result):
    """One entry for each input row, null where a predictor is missing."""

    type: PredictionType = Field(description="What was predicted.")
    scale: str = Field(description="The scale of the numbers, such as `log(price)` or `logit(E[died])`.")
    level: float = Field(description="Probability between `lower` and `upper`.")
    mean: list[float | None] = Field(description="Predictive means.")
    sd: list[float | None] = Field(description="Predictive standard deviations.")
    lower: list[float | None] = Field(description="Lower ends of the central intervals.")
    upper: list[float | None] = Field(description="Upper ends of the central intervals.")
    metrics: PredictionMetrics | None = Field(description="Present when the data has the response.")
    warnings: list[Notice] = Field(description="What to know before using these predictions.")


class Contrasts(Result):
    level: float = Field(description="Probability between `lower` and `upper`.")
    contrasts: list[Estimate] = Field(description="One for each expression, named by its label.")
    warnings: list[Notice] = Field(description="What to know before using these contrasts.")


class CheckedStatistic(Result):
    observed: Number = Field(description="The statistic of the observed response.")
    p_value: Number = Field(description="P(replicated > observed), ties counting half.")
    mean: Number = Field(description="Mean over the replicated data sets.")
    sd: Number = Field(description="Standard deviation over the replicated data sets.")
    quantiles: dict[str, Number] = Field(description="Replicated quantiles, by probability.")


class Checks(Result):
    replicates: int = Field(description="Data sets simulated from the posterior.")
    statistics: dict[str, CheckedStatistic] = Field(description="By name.")
    warnings: list[Notice] = Field(description="What to know before using these checks.")


class Fold(Result):
    fold: str = Field(description="Its number, or its value of `fold_column`.")
    n_train: int = Field(description="Rows fitted.")
    n_test: int = Field(description="Rows held out.")
    mse: Number = Field(description="Mean squared error on the held-out rows.")
    mae: Number = Field(description="Mean absolute error on the held-out rows.")
    elpd: Number = Field(description="Log predictive density of the held-out rows.")
    converged: bool = Field(description="Whether this fold's fit converged.")


class CrossValidation(Result):
    mse: Number = Field(description="Mean squared error over all held-out rows.")
    mae: Number = Field(description="Mean absolute error over all held-out rows.")
    elpd: Number = Field(description="Summed log predictive density; higher is better.")
    elpd_se: Number = Field(description="Its standard error.")
    seed: int = Field(description="The seed of the split.")
    folds: list[Fold] = Field(description="The same for each fold.")
    warnings: list[Notice] = Field(description="What to know before using these scores.")


class ComparedModel(Result):
    fit_id: str = Field(description="The fit.")
    name: str | None = Field(description="Its name, if it was given one.")
    formula: str = Field(description="Its formula.")
    converged: bool = Field(description="Whether it converged.")
    elpd_loo: Number = Field(description="Leave-one-out log predictive density; higher is better.")
    elpd_loo_se: Number = Field(description="Its standard error.")
    p_loo: Number = Field(description="Effective number of parameters.")
    elpd_diff: Number = Field(description="elpd_loo less the best model's.")
    elpd_diff_se: Number = Field(description="Standard error of that difference, from paired rows.")
    stacking_weight: Number = Field(description="Its share in the best predictive mixture.")
    dic: Number = Field(description="Deviance information criterion.")
    waic: Number = Field(description="WAIC, from variances.")
    waic1: Number = Field(description="WAIC, from means.")
    bic: Number = Field(description="Bayesian information criterion.")
    aic: Number = Field(description="Akaike's criterion, where there is a classical fit.")
    mse: Number = Field(description="Mean squared error of the fit.")
    r2: Number = Field(description="Bayesian R².")
    log_evidence: Number = Field(description="log p(y).")
    log_evidence_error: Number = Field(description="Its Monte Carlo standard error.")
    log_bayes_factor: Number = Field(description="log_evidence less that of the first model that has one.")
    probability: Number = Field(description="Posterior model probability, from equal prior odds.")


class Comparison(Result):
    verdict: str = Field(description="Which model predicts best, and whether its lead could be chance.")
    models: list[ComparedModel] = Field(description="Best first, by elpd_loo.")
    warnings: list[Notice] = Field(description="What to know before using this table.")

"""The result of a fit."""

from pydantic import Field, JsonValue

from postfit_engine.results.base import Estimate, Notice, Number, Result


class Criteria(Result):
    """Measures of fit. The log-likelihood is conditional on the group effects."""

    log_lik_at_mean: Number = Field(description="Log-likelihood at the posterior mean.")
    p_dic: Number = Field(description="DIC's effective number of parameters.")
    dic: Number = Field(description="Deviance information criterion; lower is better.")
    lppd: Number = Field(description="Log pointwise predictive density of the fitted rows.")
    p_waic: Number = Field(description="WAIC's effective number of parameters, from variances.")
    waic: Number = Field(description="−2 lppd + 2 p_waic; lower is better.")
    p_waic1: Number = Field(description="WAIC's effective number of parameters, from means.")
    waic1: Number = Field(description="−2 lppd + 2 p_waic1; lower is better.")
    bic: Number = Field(description="−2 log_lik_at_mean + k log n, with k counting group effects too.")
    aic: Number = Field(description="At the maximum-likelihood fit; null where there is none.")
    mse: Number = Field(description="Mean squared error of the posterior mean fit.")
    r2: Number = Field(description="Bayesian R².")
    elpd_loo: Number = Field(description="Leave-one-out log predictive density; higher is better.")
    elpd_loo_se: Number = Field(description="Its standard error over rows.")
    p_loo: Number = Field(description="lppd − elpd_loo.")
    loo_repaired: int = Field(description="Rows whose leave-one-out value needed more than PSIS.")
    loo_unreliable: int = Field(description="Rows whose leave-one-out value is still in doubt.")
    log_evidence: Number = Field(
        description="log p(y). Null for an improper prior, and where it is left until a comparison asks."
    )
    log_evidence_error: Number = Field(description="Its Monte Carlo standard error.")


class ClassicalCoefficient(Result):
    name: str = Field(description="The coefficient.")
    estimate: Number = Field(description="Maximum-likelihood estimate.")
    se: Number = Field(description="Standard error.")


class Classical(Result):
    """Least squares or Fisher scoring on the same design."""

    coefficients: list[ClassicalCoefficient] = Field(description="In the order of the design's columns.")
    dispersion: Number = Field(description="Pearson's χ² / (n − p).")


class Timings(Result):
    """Seconds spent in each step."""

    design: float = Field(description="From the table to the model's matrices and priors.")
    sampling: float = Field(description="Tuning, warm-up and drawing.")
    diagnostics: float = Field(description="Summaries and convergence checks.")
    criteria: float = Field(description="Criteria, leave-one-out and advice.")


class FitResult(Result):
    n_obs: int = Field(description="Rows used.")
    n_dropped: int = Field(description="Rows dropped for a missing value.")
    method: str = Field(description="The sampler that made the draws.")
    converged: bool = Field(description="False means that the draws should not be trusted; see `warnings`.")
    priors: dict[str, JsonValue] = Field(description="The priors, with every number filled in.")
    parameters: list[Estimate] = Field(description="All but the per-group values, which `/summary` has.")
    criteria: Criteria = Field(description="Measures of fit.")
    classical: Classical | None = Field(description="The classical fit, where one exists.")
    warnings: list[Notice] = Field(description="What to know before using this fit.")
    timings: Timings = Field(description="Where the time went.")


class ParameterDiagnostics(Result):
    name: str = Field(description="The parameter.")
    rhat: Number = Field(description="Rank-normalised split R-hat.")
    ess_bulk: Number = Field(description="Effective sample size for the centre.")
    ess_tail: Number = Field(description="Effective sample size for the tails.")
    mcse_mean: Number = Field(description="Monte Carlo standard error of the mean.")
    autocorrelation: list[float] = Field(description="At lags 0, 1, 2, …, averaged over chains.")


class Diagnostics(Result):
    converged: bool = Field(description="Whether every parameter, per-group values too, passed.")
    verdict: str = Field(description="The same in words, with the remedy if not.")
    method: str = Field(description="The sampler that made the draws.")
    chains: int = Field(description="Chains run.")
    draws: int = Field(description="Kept draws in each chain.")
    warmup: int = Field(description="Discarded iterations in each chain.")
    thin: int = Field(description="Iterations for each kept draw; raised when a run had to go on.")
    max_rhat: Number = Field(description="The largest R-hat; at most 1.01 to pass.")
    min_ess_bulk: Number = Field(description="The least bulk ESS; at least 400 to pass.")
    min_ess_tail: Number = Field(description="The least tail ESS; at least 400 to pass.")
    acceptance_rate: Number = Field(description="Null for a sampler that rejects nothing.")
    divergences: int = Field(description="Divergent NUTS trajectories after warm-up.")
    modes: int = Field(
        1, description="Separate modes that were sampled, and mixed in proportion to their mass."
    )
    parameters: list[ParameterDiagnostics] = Field(description="All but the per-group values.")
    log_likelihood: list[list[float]] = Field(
        description="The log-likelihood along each chain, at up to 1,000 evenly spaced draws."
    )

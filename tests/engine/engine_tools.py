"""What the engine's tests share: a way to fit, and comparisons in units of Monte Carlo error."""

import numpy as np
import pyarrow as pa
from scipy import special, stats

from postfit_engine.admission import check_comparison, check_fit
from postfit_engine.analyses.comparison import Candidate, compare
from postfit_engine.design.build import learn_design
from postfit_engine.fitting import fit
from postfit_engine.model.model import build_model
from postfit_engine.run import Run, quiet_numerics
from postfit_engine.spec.model import ModelSpec

STANDARD_ERRORS = 4.5
RUN = Run()


def admitted(data, formula, seed=1, **request):
    table = pa.table(data)
    request["sampler"] = {"seed": seed} | request.get("sampler", {})
    spec = ModelSpec.model_validate({"formula": formula} | request)
    return check_fit(spec, table.schema, table.num_rows, RUN.limits).spec, table


def fit_of(data, formula, run=RUN, **request):
    return fit(*admitted(data, formula, **request), run)


def model_of(data, formula, **request):
    spec, table = admitted(data, formula, **request)
    with quiet_numerics():
        return build_model(spec, learn_design(spec, table, RUN.limits)[1], RUN), spec


def compared(data, *fits):
    candidates = [
        Candidate(
            str(k),
            None,
            fit.posterior.model,
            fit.result,
            fit.pointwise["elpd_loo"].to_numpy(),
            lambda: pa.table(data),
        )
        for k, fit in enumerate(fits)
    ]
    check_comparison({fit.fit_id: fit.model for fit in candidates}, RUN.limits)
    return compare(candidates, RUN)


def spreads(x):
    """The smaller of each column's sd and interquartile range, times √(1 − R²) on the others."""
    unshared = np.diag(np.linalg.inv(np.corrcoef(x.T))) ** -0.5
    return np.minimum(x.std(axis=0, ddof=1), stats.iqr(x, axis=0)) * unshared


def prior(kind, **fields):
    return {"coefficients": {"type": kind, **fields}}


def row_of(fitted, name):
    return fitted.summary.slice(fitted.posterior.model.names.index(name), 1).to_pylist()[0]


def draws_of(fitted, name):
    return fitted.posterior.draws[fitted.posterior.model.names.index(name)].ravel()


def codes(result):
    return [warning.code for warning in result.warnings]


def assert_moments(fitted, name, mean, sd):
    """The posterior mean and variance are the given ones, within Monte Carlo error."""
    row, draws = row_of(fitted, name), draws_of(fitted, name)
    assert abs(row["mean"] - mean) < STANDARD_ERRORS * row["mcse_mean"], (name, row["mean"], mean)
    squares = (draws - mean) ** 2
    error = squares.std() / np.sqrt(min(row["ess_bulk"], row["ess_tail"]))
    assert abs(squares.mean() - sd**2) < STANDARD_ERRORS * error, (name, row["sd"], sd)


def predictors(rng, n, p):
    x = rng.normal(size=(n, p))
    return x, {f"x{j}": x[:, j] for j in range(p)}


def respond(rng, family, eta, link=None, a=2.0, nu=5.0):
    """Responses simulated with NumPy alone. `a` is the family's sigma or shape."""
    n = len(eta)
    match family:
        case "gaussian":
            return eta + a * rng.normal(size=n)
        case "student_t":
            return eta + a * rng.standard_t(nu, n)
        case "binomial":
            inverse = {"probit": special.ndtr, "cloglog": lambda e: -np.expm1(-np.exp(e))}
            return 1 * (rng.random(n) < inverse.get(link, special.expit)(eta))
        case "poisson":
            return rng.poisson(np.exp(eta))
        case "negative_binomial":
            return rng.negative_binomial(a, a / (a + np.exp(eta)))
        case "gamma":
            return np.maximum(rng.gamma(a, (1 / eta if link == "inverse" else np.exp(eta)) / a), 1e-100)
        case "inverse_gaussian":
            return rng.wald(np.exp(eta), a)

"""Models that cannot be fitted, and what the caller is told."""

import numpy as np
import pytest
from engine_tools import admitted, fit_of, prior

from postfit_engine.errors import ModelError

X = np.arange(12.0)
DATA = {
    "x": X,
    "twice": 2 * X + 1,
    "y": np.sin(X),
    "count": X % 4,
    "late": 1 * (X > 5),
    "never": 0 * X,
    "n": np.full(12, 2),
    "g": X // 3,
    "by_group": np.cos(X // 3),
}
JEFFREYS = {"type": "jeffreys"}


@pytest.mark.parametrize(
    ("formula", "request_", "words"),
    [
        ("y ~ x", {"link": "log"}, "link 'log'.*identity"),
        ("count ~ x", {"family": "poisson", "trials": "n"}, "binomial"),
        ("count ~ x", {"family": "poisson", "known_sd": "n"}, "known_sd.*gaussian"),
        ("count ~ x", {"family": "poisson", "priors": {"residual": JEFFREYS}}, "priors.residual"),
        ("y ~ (1 | g)", {"priors": {"group_sd": JEFFREYS}}, "improper.*half_normal"),
        ("y ~ x", {"priors": {"group_variances": {}}}, "variance_by"),
        ("y ~ x", {"variance_by": "g", "priors": prior("g")}, "g prior"),
        ("y ~ x", {"error_correlation": [[1]]}, "12 × 12"),
        ("y ~ (1 | g)", {"sampler": {"method": "laplace"}}, "laplace.*group"),
        ("y ~ x", {"sampler": {"method": "gamerman"}, "priors": prior("lasso")}, "gamerman.*lasso"),
        ("y ~ x + twice + n", {"sampler": {"draws": 10**6, "chains": 64}}, "limit"),
    ],
)
def test_refused_before_any_computing(formula, request_, words):
    with pytest.raises(ModelError, match=words):
        admitted(DATA, formula, **request_)


@pytest.mark.parametrize(
    ("formula", "request_", "words"),
    [
        ("count ~ x", {"family": "binomial", "trials": "n"}, "'count' is 3 with 2 trial.* row 4"),
        ("y ~ x", {"family": "poisson"}, "'y'.* row 2.*whole"),
        ("count ~ x", {"family": "gamma"}, "row 1.*above 0"),
        ("n ~ x", {}, "same in every row"),
        ("twice ~ x", {}, "exactly"),
        ("by_group ~ (1 | g)", {}, "sigma.*exactly"),
        ("y ~ x + twice", {"priors": prior("flat")}, "improper.*twice"),
        ("y ~ x + twice", {"priors": prior("g")}, "aliased.*twice"),
        ("late ~ x", {"family": "binomial", "priors": prior("flat")}, "separation.*x"),
        ("late ~ x", {"family": "binomial", "link": "probit", "priors": prior("flat")}, "separation"),
        ("I(count * late) ~ late", {"family": "poisson", "priors": prior("flat")}, "separation.*late"),
        ("never ~ x", {"family": "binomial", "priors": prior("g")}, "improper"),
        ("y ~ (1 | x)", {"priors": {"residual": JEFFREYS}}, "improper"),
        ("y ~ x", {"priors": prior("normal", mean={"z": 1}, sd=1)}, "names z.*Intercept, x"),
        ("y ~ x", {"priors": prior("normal", sd=[1, 2, 3])}, "3 values.*2 coefficients"),
        ("y ~ x", {"priors": prior("normal", covariance=[[1, 2], [2, 1]])}, "positive definite"),
        ("y ~ x", {"error_correlation": np.tri(12).tolist()}, r"symmetric.*\(1, 2\)"),
        ("y ~ x", {"priors": prior("normal", mean=1e50, sd=1)}, "too far apart"),
        ("y ~ 1", {"priors": prior("lasso")}, "has none"),
    ],
)
def test_refused_once_the_numbers_show_it(formula, request_, words):
    with pytest.raises(ModelError, match=words):
        fit_of(DATA, formula, **request_)

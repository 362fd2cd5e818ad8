"""Advice fires when the model is wrong, and hardly ever when it is right."""

from collections import Counter

import numpy as np
import pytest
from engine_tools import codes, fit_of, predictors, prior, respond

ADVICE = {"overdispersion", "prior_conflict", "influential_rows"}


def test_overdispersed_counts_are_pointed_to_the_negative_binomial(rng):
    data = {"y": respond(rng, "negative_binomial", np.full(150, 1.5), a=3)}
    [warning] = fit_of(data, "y ~ 1", family="poisson").result.warnings
    assert (warning.code, "negative_binomial" in warning.detail) == ("overdispersion", True)
    assert not fit_of(data, "y ~ 1", family="negative_binomial").result.warnings


@pytest.mark.parametrize(
    ("formula", "priors", "name"),
    [
        ("y ~ x0", prior("normal", sd={"x0": 0.1}), "x0"),
        ("y ~ x0 + (1 | g)", prior("normal", sd={"x0": 0.2}), "x0"),
        ("y ~ x0", {"residual": {"type": "half_normal", "scale": 0.02}}, "sigma"),
    ],
)
def test_a_prior_that_fights_the_data_is_named(rng, formula, priors, name):
    x, data = predictors(rng, 100, 1)
    data |= {"y": 3 * x[:, 0] + rng.normal(size=100), "g": np.arange(100) % 10}
    details = {
        warning.code: warning.detail for warning in fit_of(data, formula, priors=priors).result.warnings
    }
    assert name in details["prior_conflict"]


def test_a_dominant_row_is_named_by_its_place_in_the_data(rng):
    y = [None, *rng.normal(size=60)]
    y[40] = 15
    warning = fit_of({"y": y}, "y ~ 1").result.warnings[-1]
    assert (warning.code, warning.detail.split()[1]) == ("influential_rows", "41")


def test_a_diffuse_prior_that_is_not_wide_says_so(rng):
    assert "prior_not_diffuse" in codes(
        fit_of({"y": 500 + rng.normal(size=30)}, "y ~ 1", priors=prior("diffuse")).result
    )
    assert not fit_of({"y": 8 * rng.normal(size=300)}, "y ~ 1", priors=prior("diffuse")).result.warnings


@pytest.mark.parametrize(
    ("family", "rows", "intercept", "groups"),
    [
        ("gaussian", 12, 0, False),
        ("gaussian", 100, 0, False),
        ("gaussian", 40, 0, True),
        ("poisson", 25, 1.5, False),
        ("poisson", 150, -2, False),
        ("binomial", 60, 0, False),
    ],
)
def test_no_advice_fires_on_more_than_1_in_50_well_specified_data_sets(rng, family, rows, intercept, groups):
    fired = Counter()
    for seed in range(200):
        x, data = predictors(rng, rows, 3)
        g = np.arange(rows) % 8
        data |= {
            "g": g,
            "y": respond(rng, family, intercept + 0.5 * x[:, 0] + groups * rng.normal(size=8)[g]),
        }
        formula = "y ~ x0 + x1 + x2" + groups * " + (1 | g)"
        fired.update(
            ADVICE
            & set(codes(fit_of(data, formula, family=family, seed=seed, sampler={"draws": 400}).result))
        )
    assert max(fired.values(), default=0) <= 4, fired

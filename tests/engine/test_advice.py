"""Advice fires when the model is wrong, and hardly ever when it is right."""

from collections import Counter

import numpy as np
import pytest
from engine_tools import codes, fit_of, predictors, prior, respond

from postfit_engine.errors import ModelError

ADVICE = {"overdispersion", "prior_conflict", "influential_rows", "heterogeneity"}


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


@pytest.mark.parametrize(
    ("place", "request_", "moves", "stays"),
    [
        (0.0, {}, "sigma", "The coefficients would hardly change."),
        (25.0, {}, "x", "student_t"),
        (25.0, {"known_sd": "se"}, "x", None),
        (25.0, {"error_correlation": np.eye(801).tolist()}, "x", None),
    ],
)
def test_influential_rows_say_what_moves_and_suggest_only_what_is_allowed(rng, place, request_, moves, stays):
    data = {"x": np.append(rng.normal(size=800), place), "y": np.append(rng.normal(size=800), 12 + place)}
    result = fit_of(data | {"se": np.ones(801)}, "y ~ x", **request_).result
    [detail] = [warning.detail for warning in result.warnings if warning.code == "influential_rows"]
    assert moves in detail.partition("without them, ")[2].partition(" would move")[0].split(", ")
    assert stays in detail if stays else "student_t" not in detail


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_studies_that_differ_too_much_are_pointed_to_a_group_effect(rng, method):
    data = {"y": rng.normal(size=12), "se": np.full(12, 0.3), "study": np.arange(12)}
    result = fit_of(data, "y ~ 1", known_sd="se", sampler={"method": method}).result
    [detail] = [warning.detail for warning in result.warnings if warning.code == "heterogeneity"]
    assert "(1 | study)" in detail
    assert ("method to auto" in detail) == (method == "laplace")
    assert not fit_of(data, "y ~ 1 + (1 | study)", known_sd="se").result.warnings


def test_studies_that_agree_are_seldom_called_heterogeneous(rng):
    se = rng.uniform(0.1, 1, 10)
    fits = (fit_of({"y": se * rng.normal(size=10), "se": se}, "y ~ 1", known_sd="se") for _ in range(400))
    assert sum("heterogeneity" in codes(fitted.result) for fitted in fits) <= 8


def test_survey_weights_are_told_from_counts(rng):
    people = {"y": rng.integers(0, 2, 200), "x": rng.normal(size=200)}
    cells = {"y": np.arange(200) % 2, "x": np.arange(200) // 2}
    large = rng.integers(500, 5000, 200)
    for data, weights, suspect in [
        (people, large, True),
        (people, large / large.mean(), True),
        (people, rng.integers(1, 4, 200), False),
        (cells, large, False),
    ]:
        result = fit_of(data | {"w": weights}, "y ~ x", family="binomial", weights="w").result
        assert ("survey_weights" in codes(result)) == suspect


def test_a_default_prior_is_not_blamed_on_its_units(rng):
    g = np.arange(200) % 50
    far_apart = {"y": respond(rng, "gamma", np.linspace(-30, 30, 50)[g], a=5), "g": g}
    warning = fit_of(far_apart, "y ~ 1 + (1 | g)", family="gamma").result.warnings[0]
    assert (warning.code, "units" in warning.detail) == ("prior_conflict", False)
    with pytest.raises(ModelError, match="most rows") as refusal:
        fit_of({"y": np.append(np.zeros(40), rng.normal(size=10))}, "y ~ 1", family="student_t")
    assert "prior" not in str(refusal.value)


def test_a_mean_that_is_noise_gives_way_to_the_median(rng):
    data = {"y": rng.poisson(3, 200)}
    fits = [fit_of(data, "y ~ 1", family="negative_binomial", seed=seed) for seed in range(3)]
    for fitted in fits:
        intercept, shape = fitted.result.parameters
        assert (shape.mean, shape.sd, codes(fitted.result)) == (None, None, ["no_stable_mean"])
        assert fitted.result.converged and intercept.mean is not None
        assert shape.median == pytest.approx(fits[0].result.parameters[1].median, rel=0.3)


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

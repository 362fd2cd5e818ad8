"""What the defaults promise, for every family, on seeded data of the kinds that once broke it.

1. Where the data determine a coefficient, the default prior leaves it alone.
2. Coding does not matter.
3. Where the data say little, the answer is neither falsely sure nor absurdly wide.
"""

import numpy as np
import pyarrow as pa
import pytest
from engine_tools import RUN, STANDARD_ERRORS, codes, draws_of, fit_of, prior, respond, row_of
from scipy import stats

from postfit_engine.analyses.predictions import predict
from postfit_engine.families.base import family_named
from postfit_engine.families.table import FAMILY_MODULES
from postfit_engine.spec.analyses import PredictionSpec

LINKS = [(name, link.name) for name in FAMILY_MODULES for link in family_named(name).links]
UNITLESS = [(name, link) for name, link in LINKS if link not in ("identity", "inverse")]
CONTINUOUS = [(name, link) for name, link in LINKS if not family_named(name).discrete]
SEEDS = range(2)


def response(rng, family, link, signal):
    """`signal` is of size 1 or so."""
    eta = 0.1 * (6 + signal) if link == "inverse" else signal + (family != "binomial")
    return respond(rng, family, eta, link, a=1.0 if family in ("gaussian", "student_t") else 20.0)


def assert_agrees_with_maximum_likelihood(fitted):
    result = fitted.result
    assert result.converged
    assert "prior_conflict" not in codes(result)
    for posterior, classical in zip(result.parameters, result.classical.coefficients, strict=False):
        assert posterior.mean == pytest.approx(classical.estimate, abs=0.35 * classical.se), posterior.name
        assert posterior.sd == pytest.approx(classical.se, rel=0.2), posterior.name


def assert_agrees_with_a_flat_prior(data, formula, **request):
    """For a likelihood too far from normal for a standard error to describe it."""
    weak, flat = (fit_of(data, formula, priors=prior(kind), **request).result for kind in ("weak", "flat"))
    for found, wanted in zip(weak.parameters, flat.parameters, strict=True):
        width = wanted.upper - wanted.lower
        assert found.median == pytest.approx(wanted.median, abs=0.05 * width), found.name
        assert found.upper - found.lower == pytest.approx(width, rel=0.2), found.name


def nearly_collinear(rng, n):
    start, stay = rng.uniform(0, 10 ** rng.uniform(3, 6), n), rng.uniform(1, 9, n)
    return {"start": start, "end": start + stay}, "start + end", 0.25 * (stay - 5)


def calendar_years(rng, n):
    since, arm = rng.integers(-5, 6, n), rng.integers(0, 2, n)
    signal = 0.1 * since + 0.15 * since * arm - 0.02 * since**2
    return {"year": rng.integers(1900, 2100) + since, "arm": arm}, "year * arm + I(year^2)", signal


def cell_means(rng, n):
    ward, x = rng.integers(0, 4, n), rng.normal(size=n)
    return {"ward": ward, "x": 1e4 + x}, "0 + factor(ward) + x", 0.3 * (ward - 1.5) + 0.3 * x


def shares_of_a_whole(rng, n):
    shares = 100 * rng.dirichlet([2, 2, 2], n)
    return dict(zip("abc", shares.T, strict=True)), "0 + a + b + c", shares @ [0.01, -0.01, 0]


def through_the_origin(rng, n):
    x = rng.uniform(99, 101, n)
    return {"x": x}, "0 + x", x / 200


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "make", [nearly_collinear, calendar_years, cell_means, shares_of_a_whole, through_the_origin]
)
@pytest.mark.parametrize(("family", "link"), LINKS)
def test_the_default_prior_leaves_a_determined_coefficient_alone(family, link, make, seed):
    rng = np.random.default_rng(seed)
    data, terms, signal = make(rng, 600)
    data["y"] = response(rng, family, link, signal)
    assert_agrees_with_maximum_likelihood(fit_of(data, f"y ~ {terms}", family=family, link=link))


@pytest.mark.parametrize("terms", ["amount", "amount * arm"])
@pytest.mark.parametrize(
    ("family", "link"), [pair for pair in LINKS if pair[1] != "log"] + [("poisson", "log"), ("gamma", "log")]
)
def test_a_heavy_tailed_predictor_keeps_its_effect(rng, family, link, terms):
    amount, arm = rng.lognormal(0, 3, 2500), rng.integers(0, 2, 2500)
    # Each link has a direction in which the response levels off, however large the predictor.
    slope = (-0.3 if family == "poisson" else -1e-4 if link == "log" else 0.3) * (
        1 + 0.5 * arm * ("*" in terms)
    )
    eta = slope * amount + (-1 if family == "binomial" else 1)
    y = respond(rng, family, np.minimum(eta, 500) if family == "binomial" else eta, link, a=5.0)
    data = {"y": y, "amount": amount, "arm": arm}
    if family == "student_t":  # the furthest row or two decide the slope
        assert_agrees_with_a_flat_prior(data, f"y ~ {terms}", family=family)
    else:
        assert_agrees_with_maximum_likelihood(fit_of(data, f"y ~ {terms}", family=family, link=link))


@pytest.mark.parametrize("groups", ["", " + (1 | g)"])
def test_a_column_that_repeats_another_in_single_precision_is_aliased(rng, groups):
    x = rng.uniform(0, 1, 3000)
    data = {
        "x": x,
        "square": (x**2).astype(np.float32),
        "y": respond(rng, "binomial", x),
        "g": np.arange(3000) % 9,
    }
    result = fit_of(data, "y ~ x + square + I(x^2)" + groups, family="binomial").result
    assert (result.converged, codes(result)) == (True, ["aliased_columns"])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_steep_dose_response_is_not_flattened(rng, link):
    dose = rng.uniform(0, 100, 4000)
    data = {"dose": dose, "y": respond(rng, "binomial", np.minimum(0.8 * (dose - 70), 30), link)}
    assert_agrees_with_maximum_likelihood(fit_of(data, "y ~ dose", family="binomial", link=link))


@pytest.mark.parametrize(("family", "link"), UNITLESS)
def test_the_reference_of_many_levels_is_not_tied_to_the_others(rng, family, link):
    level = np.arange(40).repeat(60)
    y = response(rng, family, link, np.where(level == 0, -1.0, 0.5))
    fitted = fit_of({"y": y, "level": level}, "y ~ factor(level)", family=family, link=link)
    flat = fit_of({"y": y[:60]}, "y ~ 1", family=family, link=link, priors=prior("flat"))
    alone = row_of(flat, "Intercept")
    assert row_of(fitted, "Intercept")["mean"] == pytest.approx(alone["mean"], abs=0.3 * alone["sd"])


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_the_units_of_an_offset_move_only_the_intercept(rng, link):
    days = rng.uniform(0.5, 2, 60)
    data = {"y": respond(rng, "binomial", np.log(days) - 0.5, link), "days": days, "seconds": 86_400 * days}
    small, large = (
        fit_of(data, f"y ~ offset(log({unit}))", family="binomial", link=link) for unit in data.keys() - {"y"}
    )
    assert abs(draws_of(small, "Intercept").mean() - draws_of(large, "Intercept").mean()) == pytest.approx(
        np.log(86_400), abs=0.03
    )


def assert_same_predictions(one, one_data, other, other_data, times=1.0):
    """Of the mean, for the first rows and for a group that neither fit has seen."""
    found = []
    for fitted, data in ((one, one_data), (other, other_data)):
        assert fitted.result.converged
        new = {name: np.append(values[:5], values[:1]) for name, values in data.items() if name != "y"}
        new["g"][-1] = 999
        found.append(predict(fitted.posterior, pa.table(new), PredictionSpec(type="link"), RUN))
    error = np.sqrt(sum(1 / fitted.diagnostics.min_ess_bulk for fitted in (one, other)))
    sd = np.array(found[0].sd)
    np.testing.assert_array_less(
        np.abs(np.divide(found[1].mean, times) - found[0].mean), STANDARD_ERRORS * error * sd
    )
    np.testing.assert_allclose(np.divide(found[1].sd, times), sd, rtol=1.5 * STANDARD_ERRORS * error)


def few_rows(rng, family, link, n=32):
    """So few that the prior matters."""
    x, arm, g = rng.normal(size=n), np.arange(n) % 2, np.arange(n) // 4
    data = {"x": x, "arm": arm, "kind": rng.permutation(np.arange(n) % 3), "g": g}
    return data | {"y": response(rng, family, link, 0.4 * x + 0.4 * x * arm)}


@pytest.mark.parametrize(
    ("terms", "kind"),
    [
        ("x * arm + I(x^2)", "weak"),
        ("x * factor(kind)", "weak"),
        ("x + (x | g)", "weak"),
        ("x * arm", "ridge"),
        ("x * arm", "lasso"),
        ("x * arm", "horseshoe"),
    ],
)
@pytest.mark.parametrize(("family", "link"), LINKS)
def test_units_and_origins_of_predictors_do_not_matter(rng, family, link, terms, kind):
    data = few_rows(rng, family, link)
    recoded = data | {"x": 10 ** rng.uniform(-6, 6) * (data["x"] + 2000), "arm": 5 * data["arm"] + 40}
    request = {"family": family, "link": link, "priors": prior(kind)}
    one, other = (fit_of(table, f"y ~ {terms}", **request) for table in (data, recoded))
    assert_same_predictions(one, data, other, recoded)


@pytest.mark.parametrize(
    ("with_intercept", "without", "kind"),
    [
        ("factor(kind) + x", "0 + x + factor(kind)", "weak"),
        ("factor(kind) * x", "0 + factor(kind) * x", "ridge"),
        ("factor(kind)", "0 + factor(kind)", "g"),
        ("1 + (1 + factor(arm) | g)", "1 + (0 + factor(arm) | g)", "weak"),
    ],
)
@pytest.mark.parametrize(("family", "link"), LINKS)
def test_leaving_out_an_intercept_that_the_columns_span_does_not_matter(
    rng, family, link, with_intercept, without, kind
):
    data, request = few_rows(rng, family, link), {"family": family, "link": link, "priors": prior(kind)}
    one, other = (fit_of(data, f"y ~ {terms}", **request) for terms in (with_intercept, without))
    assert_same_predictions(one, data, other, data)


@pytest.mark.parametrize("terms", ["x * arm", "x + (1 | g)"])
@pytest.mark.parametrize(("family", "link"), CONTINUOUS)
def test_units_of_the_response_and_its_weights_do_not_matter(rng, family, link, terms):
    data = few_rows(rng, family, link) | {"w": rng.uniform(0.5, 2, 32)}
    unit, request = 10 ** rng.uniform(-6, 6), {"family": family, "link": link, "weights": "w"}
    recoded = data | {"y": unit * data["y"], "w": 1e7 * data["w"], "shift": np.full(32, np.log(unit))}
    one = fit_of(data, f"y ~ {terms}", **request)
    other = fit_of(recoded, f"y ~ {terms}" + " + offset(shift)" * (link == "log"), **request)
    if link == "log":
        recoded["shift"] = np.zeros(32)
    assert_same_predictions(
        one, data, other, recoded, times={"identity": unit, "inverse": 1 / unit, "log": 1}[link]
    )


def test_the_units_of_a_known_error_covariance_do_not_matter(rng):
    data, errors = few_rows(rng, "gaussian", "identity"), 0.3 + 0.7 * np.eye(32)
    one, other = (fit_of(data, "y ~ x", error_correlation=(unit * errors).tolist()) for unit in (1, 1e-8))
    assert_same_predictions(one, data, other, data)


@pytest.mark.parametrize("terms", ["rare", "rare * arm", "rare * x"])
@pytest.mark.parametrize(("family", "link"), [pair for pair in UNITLESS if family_named(pair[0]).discrete])
def test_a_rare_level_without_events_is_uncertain_but_not_absurd(rng, family, link, terms):
    rare = 1 * (np.arange(2000) < 6)
    data = {"rare": rare, "arm": np.arange(2000) % 2, "x": rng.normal(size=2000)}
    data["y"] = (1 - rare) * (rng.random(2000) < 0.06)
    fitted = fit_of(data, f"y ~ {terms}", family=family, link=link)
    assert fitted.result.converged
    assert row_of(fitted, "rare")["upper"] > 0 or link == "probit"  # a probit's effects are smaller
    for row in fitted.result.parameters[1 : len(fitted.posterior.model.recipe.columns)]:
        assert -25 < row.lower < row.upper < 25, row.name


# Under a flat prior the inverse Gaussian's posterior is improper, and with four rows that shows.
@pytest.mark.parametrize(("family", "link"), [pair for pair in CONTINUOUS if pair[0] != "inverse_gaussian"])
def test_a_rare_level_of_an_amount_is_as_uncertain_as_its_few_rows(rng, family, link):
    rare = 1 * (np.arange(1000) < 4)
    data = {"rare": rare, "y": response(rng, family, link, 1.5 * rare)}
    assert_agrees_with_a_flat_prior(data, "y ~ rare", family=family, link=link)


@pytest.mark.parametrize("y", [[0.30, 0.33, 0.28], [0.3, 0.3, 0.3], [0.3]])
def test_studies_that_agree_are_as_uncertain_as_their_known_sds(y):
    se = np.array([0.2, 0.25, 0.3])[: len(y)]
    row = row_of(fit_of({"y": y, "se": se}, "y ~ 1", known_sd="se"), "Intercept")
    assert row["sd"] == pytest.approx(np.sum(se**-2) ** -0.5, rel=0.1)


def test_an_inverse_link_reaches_responses_far_below_their_mean(rng):
    small = 1 * (np.arange(300) < 15)
    data = {"small": small, "y": respond(rng, "gamma", np.where(small, 1.0, 1e-3), "inverse", a=8)}
    assert_agrees_with_maximum_likelihood(fit_of(data, "y ~ small", family="gamma", link="inverse"))


def test_one_number_spares_the_intercept_unless_it_is_alone_or_asked_for(rng):
    x = rng.uniform(0, 9, 100)
    data = {"x": x, "y": 250 + 20 * rng.normal(size=100)}
    spared, dragged = (fit_of(data, "y ~ x", priors=prior("normal", sd=5, textbook=t)) for t in (False, True))
    assert row_of(spared, "x")["lower"] < 0 < row_of(spared, "x")["upper"]
    assert spared.result.priors["coefficients"]["centred_intercept"]
    assert row_of(dragged, "Intercept")["mean"] < 100
    assert row_of(fit_of(data, "y ~ 1", priors=prior("normal", sd=0.01)), "Intercept")["mean"] < 1


def test_a_prior_by_name_is_on_the_users_own_coefficient(rng):
    data, terms, signal = calendar_years(rng, 200)
    data |= {"y": signal + rng.normal(size=200), "ward": np.arange(200) % 3}
    for formula, name in ((f"y ~ {terms}", "year:arm"), ("y ~ 0 + factor(ward)", "factor(ward)[1]")):
        fitted = fit_of(data, formula, priors=prior("normal", mean={name: 0.7}, sd={name: 1e-4}))
        assert stats.kstest(draws_of(fitted, name), stats.norm(0.7, 1e-4).cdf).pvalue > 1e-4

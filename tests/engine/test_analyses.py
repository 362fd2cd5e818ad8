"""Predictions, contrasts, checks, cross-validation and comparisons."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm
from engine_tools import RUN, codes, compared, draws_of, fit_of, predictors, prior, respond
from scipy import special, stats

from postfit_engine import admission
from postfit_engine.analyses.checks import check
from postfit_engine.analyses.comparison import stacking_weights
from postfit_engine.analyses.contrasts import contrast
from postfit_engine.analyses.cross_validation import cross_validate
from postfit_engine.analyses.predictions import predict
from postfit_engine.errors import ModelError
from postfit_engine.families.table import FAMILY_MODULES
from postfit_engine.spec.analyses import CheckSpec, ContrastSpec, CrossValidationSpec, PredictionSpec

NONINFORMATIVE = prior("flat") | {"residual": {"type": "jeffreys"}}


def predicted(fitted, data, **fields):
    return predict(fitted.posterior, pa.table(data), PredictionSpec(**fields), RUN)


def validated(fitted, data, **fields):
    return cross_validate(fitted.posterior.model, pa.table(data), CrossValidationSpec(**fields), RUN)


@pytest.mark.parametrize("family", FAMILY_MODULES)
def test_90_percent_intervals_cover_90_percent(rng, family):
    """Counts are large here, since an interval of whole numbers must cover a little more than asked."""

    def simulate(n):
        x = rng.normal(size=n)
        if family == "binomial":
            return {"x": x, "n": np.full(n, 4000), "y": rng.binomial(4000, special.expit(0.3 * x))}
        return {"x": x, "y": respond(rng, family, (1 if family == "inverse_gaussian" else 7) + 0.3 * x, a=5)}

    request = {"family": family, "trials": "n" if family == "binomial" else None, "sampler": {"draws": 500}}
    fits = (fit_of(simulate(60), "y ~ x", seed=seed, **request) for seed in range(25))
    coverage = [predicted(fitted, simulate(100), level=0.9).metrics.coverage for fitted in fits]
    assert abs(np.mean(coverage) - 0.9) < 3.5 * stats.sem(coverage) < 0.05


def test_predictions_are_the_t_intervals_with_weights_and_offsets_from_the_new_rows(rng):
    x, data = predictors(rng, 30, 1)
    data |= {"o": rng.normal(size=30), "w": rng.uniform(1, 3, 30)}
    data["y"] = x[:, 0] + data["o"] + rng.normal(size=30)
    fitted = fit_of(data, "y ~ x0 + offset(o)", weights="w", priors=NONINFORMATIVE, sampler={"draws": 10_000})
    new = {"x0": [2.0, None], "o": [100.0, 0.0], "w": [0.25, 1.0]}
    wls = (
        sm.WLS(data["y"] - data["o"], sm.add_constant(x), data["w"])
        .fit()
        .get_prediction([1, 2], weights=0.25)
    )
    for kind, (lower, upper) in {"mean": wls.conf_int()[0], "response": wls.conf_int(obs=True)[0]}.items():
        found = predicted(fitted, new, type=kind)
        assert (found.lower[0], found.upper[0]) == pytest.approx(
            (lower + 100, upper + 100), abs=0.02 * (upper - lower)
        )
        assert (found.mean[1], found.metrics) == (None, None)
    with pytest.raises(ModelError, match=r"'w'|`w`"):
        predicted(fitted, {"x0": [1.0], "o": [0.0]})


def test_each_type_of_prediction_names_its_scale(rng):
    data = {"y": rng.binomial(10, 0.3, 40), "n": np.full(40, 10)}
    fitted = fit_of(data, "y ~ 1", family="binomial", trials="n")
    link, mean = (predicted(fitted, {"n": [100]}, type=kind) for kind in ("link", "mean"))
    assert (link.scale, link.mean[0]) == (
        "logit(E[y] / trials)",
        pytest.approx(draws_of(fitted, "Intercept").mean()),
    )
    assert (mean.scale, mean.mean[0]) == (
        "E[y]",
        pytest.approx(100 * special.expit(draws_of(fitted, "Intercept")).mean()),
    )
    assert predicted(fitted, {"n": pa.array([None], pa.int64())}).mean == [None]


def test_a_new_group_gets_the_spread_between_groups_and_a_variance_of_its_own(rng):
    g, x = np.arange(400) % 20, rng.normal(size=400)
    effects = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 20)
    y = effects[g, 0] + effects[g, 1] * x + rng.lognormal(0, 0.3, 20)[g] * rng.normal(size=400)
    fitted = fit_of({"y": y, "x": x, "g": g}, "y ~ x + (x | g)", variance_by="g")
    names = ["Intercept", "x", "sd(Intercept|g)", "sd(x|g)", "cor(Intercept,x|g)", "sigma_scale", "sigma_nu"]
    intercept, slope, first, second, cor, scale, nu = (draws_of(fitted, name) for name in names)
    new = {"x": [2.0, 2.0], "g": [3, 99]}
    mean, response = (predicted(fitted, new, type=kind) for kind in ("mean", "response"))
    between = np.var(intercept + 2 * slope) + np.mean(first**2 + 4 * second**2 + 4 * cor * first * second)
    assert mean.sd[1] ** 2 == pytest.approx(between, rel=0.12)
    assert response.sd[1] ** 2 == pytest.approx(
        between + np.median(scale**2 * nu / np.maximum(nu - 2, 1)), rel=0.12
    )
    assert response.sd[0] ** 2 == pytest.approx(
        mean.sd[0] ** 2 + np.mean(draws_of(fitted, "sigma[3]") ** 2), rel=0.1
    )
    assert codes(mean) == ["new_groups"]


def test_contrasts_are_arithmetic_on_the_draws(rng):
    x, data = predictors(rng, 40, 2)
    fitted = fit_of(data | {"y": x[:, 0] + rng.normal(size=40)}, "y ~ x0 * x1")
    spec = ContrastSpec(expressions={"at 2": "x0 + 2 * `x0:x1`", "larger": "x0 > x1", "constant": "x0^0"})
    at_two, larger, constant = contrast(fitted.posterior, spec, RUN).contrasts
    assert at_two.mean == pytest.approx(np.mean(draws_of(fitted, "x0") + 2 * draws_of(fitted, "x0:x1")))
    assert larger.mean == np.mean(draws_of(fitted, "x0") > draws_of(fitted, "x1"))
    assert (constant.mean, constant.sd) == (1, 0)
    with pytest.raises(ModelError, match=r"typo.*sigma"):
        admission.check_contrasts(
            fitted.posterior.model, ContrastSpec(expressions={"typo": "sigm"}), RUN.limits
        )


def test_checks_pass_what_the_model_fits_and_fail_what_it_does_not(rng):
    data = {"y": rng.poisson(4, 300) * (rng.random(300) < 0.7)}
    found = check(
        fit_of(data, "y ~ 1", family="poisson").posterior, pa.table(data), CheckSpec(), RUN
    ).statistics
    assert found["mean"].p_value == pytest.approx(0.5, abs=0.05)
    assert found["zero_share"].p_value == found["sd"].p_value == 0
    assert found["min"].p_value == 0.5  # every replicate ties
    assert found["skewness"].observed == pytest.approx(stats.skew(data["y"]))
    assert found["kurtosis"].observed == pytest.approx(stats.kurtosis(data["y"], fisher=False))
    assert found["iqr_over_sd"].observed == pytest.approx(stats.iqr(data["y"]) / data["y"].std(ddof=1))


def test_checks_replicate_correlated_errors(rng):
    errors = 0.9 * np.ones((30, 30)) + 0.1 * np.eye(30)
    data = {"y": rng.multivariate_normal(np.zeros(30), errors)}
    fitted = fit_of(data, "y ~ 1", error_correlation=errors.tolist(), priors=NONINFORMATIVE)
    assert check(fitted.posterior, pa.table(data), CheckSpec(), RUN).statistics[
        "sd"
    ].p_value == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("correlation", [0, 0.7])
def test_one_fold_a_row_is_leave_one_out(rng, correlation):
    x, data = predictors(rng, 16, 1)
    data |= {"o": rng.normal(size=16), "w": rng.uniform(1, 3, 16)}
    data["y"] = pa.array(x[:, 0] + data["o"] + rng.normal(size=16), mask=np.arange(16) == 4)
    errors = (
        (correlation ** np.abs(np.subtract.outer(range(16), range(16)))).tolist() if correlation else None
    )
    fitted = fit_of(data, "y ~ x0 + offset(o)", weights="w", priors=NONINFORMATIVE, error_correlation=errors)
    assert validated(fitted, data, folds=15).elpd == pytest.approx(fitted.result.criteria.elpd_loo, abs=0.25)


def test_a_fold_learns_nothing_from_the_rows_it_holds_out(rng):
    x, data = predictors(rng, 40, 1)
    data |= {"y": x[:, 0] + rng.normal(size=40), "part": ["early"] * 20 + ["late"] * 20}
    formula = "y ~ ns(x0, 3)"
    first, _ = validated(fit_of(data, formula), data, fold_column="part").folds
    alone = fit_of({name: values[20:] for name, values in data.items()}, formula)
    metrics = predicted(alone, {name: values[:20] for name, values in data.items()}).metrics
    assert (first.fold, first.mse) == ("early", pytest.approx(metrics.rmse**2))


def test_folds_spread_a_rare_level_or_say_why_they_cannot(rng):
    data = {"y": rng.normal(size=40), "kind": ["rare"] * 2 + ["common"] * 38, "site": np.arange(40) // 4}
    fitted = fit_of(data, "y ~ kind")
    assert all(
        [fold.n_test for fold in validated(fitted, data, folds=2, seed=s).folds] == [20, 20] for s in range(8)
    )
    with pytest.raises(ModelError, match=r"'rare' of kind.*one group of 'site'"):
        validated(fitted, data, group_by="site")


def test_holding_out_whole_groups_is_harder_than_holding_out_rows(rng):
    g = np.arange(80) // 8
    data = {"y": 3 * rng.normal(size=10)[g] + rng.normal(size=80), "g": g}
    fitted = fit_of(data, "y ~ 1 + (1 | g)")
    rows, groups = validated(fitted, data, folds=5), validated(fitted, data, folds=5, group_by="g")
    assert rows.mse < 2 < 4 < groups.mse
    assert rows.elpd > groups.elpd > 80 * stats.norm.logpdf(1.5) - 80 * np.log(data["y"].std())


def test_stacking_finds_a_known_mixture_at_a_very_low_elpd(rng):
    y = np.where(rng.random(30_000) < 0.3, -2, 2) + rng.normal(size=30_000)
    weights = stacking_weights(
        np.array([stats.norm.logpdf(y, centre) - 8 for centre in (-2, 2, 60)]), np.ones(len(y))
    )
    np.testing.assert_allclose(weights, [0.3, 0.7, 0], atol=0.012)
    assert weights.sum() == pytest.approx(1, abs=1e-12)


def test_a_comparison_ranks_pairs_and_says_when_a_lead_could_be_chance(rng):
    x, data = predictors(rng, 80, 2)
    data["y"] = x[:, 0] + rng.normal(size=80)
    null, true, padded = (fit_of(data, formula) for formula in ("y ~ 1", "y ~ x0", "y ~ x0 + x1"))
    clear = compared(data, null, true)
    difference = null.pointwise["elpd_loo"].to_numpy() - true.pointwise["elpd_loo"].to_numpy()
    best, worst = clear.models
    assert (best.fit_id, codes(clear), best.probability) == ("1", [], pytest.approx(1))
    assert (worst.elpd_diff, worst.elpd_diff_se) == pytest.approx(
        (difference.sum(), 80 * stats.sem(difference))
    )
    assert worst.log_bayes_factor == pytest.approx(worst.log_evidence - best.log_evidence)
    assert codes(compared(data, true, padded)) == ["lead_could_be_chance"]
    assert "no_bayes_factor" in codes(compared(data, true, fit_of(data, "y ~ x0", priors=prior("g"))))


@pytest.mark.parametrize("kind", ["lasso", "horseshoe"])
def test_a_comparison_works_out_a_costly_evidence(rng, kind):
    x, data = predictors(rng, 15, 60)
    data |= {"y": x[:, 0] + rng.normal(size=15), "se": np.full(15, 1.5)}
    fields = {"shape": 20, "rate": 0.2} if kind == "lasso" else {"global_scale": 0.03}
    shrunk = fit_of(data, "y ~ 0 + .", known_sd="se", priors=prior(kind, **fields))
    assert shrunk.result.criteria.log_evidence is None
    [row] = [row for row in compared(data, shrunk, fit_of(data, "y ~ 1")).models if row.fit_id == "0"]
    size = (200_000, 60)
    if kind == "lasso":
        b = rng.laplace(size=size) / np.sqrt(rng.gamma(20, 5, (size[0], 1)))
    else:
        scales = 0.03 * rng.standard_cauchy((size[0], 1)) * rng.standard_cauchy(size)
        b = rng.normal(size=size) / np.sqrt(scales**-2 + 2.5**-2)
    unit = np.sqrt(data["y"].var(ddof=1) + 1.5**2 + data["y"].mean() ** 2) / np.sqrt(np.mean(x**2, axis=0))
    likelihood = np.exp(stats.norm.logpdf(data["y"], b * unit @ x.T, 1.5).sum(1))
    error = np.hypot(row.log_evidence_error, stats.sem(likelihood) / likelihood.mean())
    assert abs(row.log_evidence - np.log(likelihood.mean())) < 4.5 * error < 0.5


def test_the_evidence_of_group_variances_matches_simulation_from_the_prior(rng):
    g, size = np.arange(12) % 3, 400_000
    data = {"y": rng.normal(size=12) * (1 + g / 2), "g": g}
    priors = prior("normal", sd=1) | {"group_variances": {"shape": 2, "rate": 1, "nu_rate": 0, "nu_max": 6}}
    fits = fit_of(data, "y ~ 1", variance_by="g", priors=priors), fit_of(data, "y ~ 1")
    [row] = [row for row in compared(data, *fits).models if row.fit_id == "0"]
    nu = rng.integers(1, 7, (size, 1))
    sigmas = np.sqrt(rng.gamma(2, 1, (size, 1)) * nu / rng.chisquare(nu, (size, 3)))
    likelihood = stats.norm.pdf(data["y"], rng.normal(size=(size, 1)), sigmas[:, g]).prod(axis=1)
    error = np.hypot(row.log_evidence_error, stats.sem(likelihood) / likelihood.mean())
    assert abs(row.log_evidence - np.log(likelihood.mean())) < 4.5 * error < 0.3


def test_counts_and_amounts_are_not_compared(rng):
    data = {"y": rng.poisson(5, 30)}
    with pytest.raises(ModelError, match="discrete"):
        compared(data, fit_of(data, "y ~ 1"), fit_of(data, "y ~ 1", family="poisson"))


def test_g_priors_have_bayes_factors_only_under_one_link(rng):
    x = rng.normal(size=40)
    data = {"x": x, "y": respond(rng, "gamma", 0.3 * x, a=20)}
    fits = [
        fit_of(data, "y ~ x", family=name, priors=prior("g"))
        for name in ("gaussian", "gamma", "inverse_gaussian")
    ]
    found = compared(data, *fits)
    assert {row.fit_id for row in found.models if row.log_bayes_factor is not None} == {"1", "2"}
    assert "no_bayes_factor" in codes(found)


def test_fitted_values_of_many_small_groups_are_their_posterior_means(rng):
    g = np.arange(3600) % 900
    data = {"g": g, "y": rng.poisson(rng.lognormal(-0.5, 1, 900)[g])}
    fitted = fit_of(data, "y ~ 1 + (1 | g)", family="poisson", sampler={"draws": 400})
    np.testing.assert_allclose(
        fitted.pointwise["fitted"], predicted(fitted, data, type="mean").mean, rtol=1e-9
    )


def test_a_ratio_without_a_mean_has_only_a_median(rng):
    x, data = predictors(rng, 40, 2)
    fitted = fit_of(data | {"y": x[:, 0] + rng.normal(size=40)}, "y ~ x0 + x1")
    found = contrast(fitted.posterior, ContrastSpec(expressions={"wild": "x0 / x1", "tame": "x1 / x0"}), RUN)
    assert [row.mean is None for row in found.contrasts] == [True, False]
    assert codes(found) == ["no_stable_mean"]


def _as_stored_earlier(fitted):
    model = fitted.posterior.model.model_copy(update={"rules": 1})
    criteria = fitted.result.criteria.model_copy(update={"log_evidence": None})
    result = fitted.result.model_copy(update={"criteria": criteria})
    return replace(fitted, posterior=replace(fitted.posterior, model=model), result=result)


def test_a_fit_under_earlier_priors_is_never_refitted_in_silence(rng):
    data = {"y": rng.poisson(3, 30), "x": rng.normal(size=30), "n": np.full(30, 2)}
    earlier, today = _as_stored_earlier(fit_of(data, "y ~ x")), fit_of(data, "y ~ 1")
    assert codes(validated(earlier, data, folds=2)) == ["earlier_priors"]
    found = compared(data, earlier, today)
    assert "earlier_priors" in codes(found)
    assert [row.log_evidence for row in found.models if row.fit_id == "0"] == [None]
    tables = [fit_of(data, formula, family="poisson", weights="n") for formula in ("y ~ x", "y ~ 1")]
    with pytest.raises(ModelError, match="Send the same request again"):
        compared(data, _as_stored_earlier(tables[0]), tables[1])

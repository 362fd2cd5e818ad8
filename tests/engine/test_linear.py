"""Gaussian models without groups, against closed forms and dense quadrature."""

import numpy as np
import pytest
import statsmodels.api as sm
from engine_tools import assert_moments, codes, draws_of, fit_of, predictors, prior, row_of, spreads
from scipy import special, stats

JEFFREYS = {"residual": {"type": "jeffreys"}}


def _dense_posterior(y, mean, covariance_at, grid):
    """Weights on a grid, the evidence and each row's leave-one-out density, from the n × n covariance."""
    log_joint, left_out = [], []
    for covariance, log_prior in map(covariance_at, grid):
        precision = np.linalg.inv(covariance)
        pull, diagonal = precision @ (y - mean), np.diag(precision)
        log_joint.append(log_prior - (np.linalg.slogdet(2 * np.pi * covariance)[1] + pull @ (y - mean)) / 2)
        left_out.append(-(np.log(2 * np.pi / diagonal) + pull**2 / diagonal) / 2)
    log_weights = special.log_softmax(log_joint)
    elpd = -special.logsumexp(log_weights[:, None] - np.array(left_out), axis=0)
    return np.exp(log_weights), special.logsumexp(log_joint), elpd


def _assert_matches(fitted, name, values, weights):
    mean = weights @ values
    assert_moments(fitted, name, mean, np.sqrt(weights @ (values - mean) ** 2))


def test_flat_prior_gives_the_t_posterior_and_leave_one_out_on_12_rows(rng):
    x, data = predictors(rng, 12, 2)
    data |= {"y": x @ [1, -2] + rng.normal(size=12), "w": rng.uniform(0.5, 3, 12)}
    fitted = fit_of(data, "y ~ x0 + x1", weights="w", priors=prior("flat") | JEFFREYS)
    ols = sm.WLS(data["y"], sm.add_constant(x), data["w"]).fit()
    for name, estimate, se in zip(["Intercept", "x0", "x1"], ols.params, ols.bse, strict=True):
        assert_moments(fitted, name, estimate, se * np.sqrt(9 / 7))
    root = np.sqrt(data["w"])
    influence = sm.OLS(data["y"] * root, sm.add_constant(x) * root[:, None]).fit().get_influence()
    scale = np.sqrt(influence.sigma2_not_obsi / (1 - influence.hat_matrix_diag)) / root
    exact = stats.t.logpdf(influence.resid_studentized_external, 8) - np.log(scale)
    np.testing.assert_allclose(fitted.pointwise["elpd_loo"], exact, atol=1e-4)
    assert fitted.result.criteria.aic == pytest.approx(ols.aic + 2)
    assert fitted.result.criteria.log_evidence is None


def test_leave_one_out_is_right_for_a_wild_outlier(rng):
    y = np.append(rng.normal(size=29), 1e4)
    fitted = fit_of({"y": y}, "y ~ 1", priors=prior("flat") | JEFFREYS)
    exact = stats.t.logpdf(y[-1], 28, y[:-1].mean(), y[:-1].std(ddof=1) * np.sqrt(1 + 1 / 29))
    assert fitted.pointwise["elpd_loo"][-1].as_py() == pytest.approx(exact, abs=1e-3)
    assert codes(fitted.result) == ["influential_rows"]


@pytest.mark.parametrize("correlation", [0, 0.6])
def test_weak_prior_matches_quadrature(rng, correlation):
    x, data = predictors(rng, 14, 3)
    y = data["y"] = 50 + 4 * x[:, 0] + 3 * rng.normal(size=14)
    errors = correlation ** np.abs(np.subtract.outer(range(14), range(14)))
    fitted = fit_of(data, "y ~ .", error_correlation=errors.tolist() if correlation else None)
    standard, sd, t = (x - x.mean(axis=0)) / spreads(x), y.std(ddof=1), np.linspace(-3, 5, 400)

    def covariance_at(t):
        from_prior = (2.5 * sd) ** 2 * (1 + standard @ standard.T)
        return from_prior + np.exp(2 * t) * errors, stats.expon.logpdf(np.exp(t), scale=sd) + t

    weights, evidence, elpd = _dense_posterior(y, y.mean(), covariance_at, t)
    _assert_matches(fitted, "sigma", np.exp(t), weights)
    assert fitted.result.criteria.log_evidence == pytest.approx(evidence + np.log(t[1] - t[0]), abs=1e-4)
    np.testing.assert_allclose(fitted.pointwise["elpd_loo"], elpd, atol=1e-4)
    gls = sm.GLS(y, sm.add_constant(x), errors).fit()
    np.testing.assert_allclose([row.se for row in fitted.result.classical.coefficients], gls.bse)


@pytest.mark.parametrize("columns", [4, 30])
def test_ridge_matches_quadrature_with_weights_and_with_more_columns_than_rows(rng, columns):
    x, data = predictors(rng, 15, columns)
    y, w = 2 * x[:, 0] + rng.normal(size=15), rng.uniform(0.5, 2, 15)
    fitted = fit_of(data | {"y": y, "w": w}, "y ~ .", weights="w", priors=prior("ridge"))
    standard, sd, step = stats.zscore(x, ddof=1), y.std(ddof=1), 0.15
    unit = np.sqrt(w @ (y - np.average(y, weights=w)) ** 2 / 14)
    grid = np.mgrid[-11:3:step, -3:5:step].reshape(2, -1).T

    def covariance_at(point):
        sigma, penalty = np.exp(point)
        from_prior = sd**2 * (2.5**2 + standard @ standard.T / penalty**2)
        log_prior = np.log(sigma / unit * 0.02 * penalty**2) - sigma / unit - penalty**2 / 100
        return from_prior + np.diag(sigma**2 / w), log_prior

    weights, evidence, elpd = _dense_posterior(y, y.mean(), covariance_at, grid)
    _assert_matches(fitted, "sigma", np.exp(grid[:, 0]), weights)
    _assert_matches(fitted, "lambda", np.exp(grid[:, 1]), weights)
    assert fitted.result.criteria.log_evidence == pytest.approx(evidence + 2 * np.log(step), abs=2e-3)
    np.testing.assert_allclose(fitted.pointwise["elpd_loo"], elpd, atol=2e-3)


def test_g_prior_has_its_closed_form(rng):
    x, data = predictors(rng, 20, 2)
    y = data["y"] = 5 + x[:, 0] + rng.normal(size=20)
    fitted = fit_of(data, "y ~ .", priors=prior("g", g=4))
    ols = sm.OLS(y, sm.add_constant(x)).fit()
    squares = ols.scale + ols.centered_tss - 0.8 * ols.ess
    assert_moments(
        fitted, "x0", 0.8 * ols.params[1], np.sqrt(0.8 * squares / 18 * ols.normalized_cov_params[1, 1])
    )
    evidence = (
        special.gammaln(10) - special.gammaln(0.5) + np.log(ols.scale / 2) / 2 - 10 * np.log(squares / 2)
    )
    evidence -= 19 / 2 * np.log(2 * np.pi) + np.log(20) / 2 + np.log(5)
    assert fitted.result.criteria.log_evidence == pytest.approx(evidence, abs=1e-5)


def test_known_sds_give_the_normal_posterior(rng):
    y, sd = rng.normal(size=8), rng.uniform(1, 2, 8)
    fitted = fit_of({"y": y, "se": sd}, "y ~ 1", known_sd="se", priors=prior("normal", mean=2, sd=0.5))
    precision = 4 + np.sum(sd**-2)
    assert_moments(fitted, "Intercept", (8 + y @ sd**-2) / precision, precision**-0.5)
    evidence = stats.multivariate_normal.logpdf(y, np.full(8, 2), 0.25 + np.diag(sd**2))
    assert fitted.result.criteria.log_evidence == pytest.approx(evidence)
    assert fitted.posterior.model.names == ("Intercept",)


def test_a_normal_prior_by_name_leaves_the_rest_weak(rng):
    x, data = predictors(rng, 40, 2)
    data["y"] = 1000 + x @ [1, 1] + rng.normal(size=40)
    fitted = fit_of(data, "y ~ .", priors=prior("normal", mean={"x1": 3}, sd={"x1": 1e-4}))
    assert row_of(fitted, "x1")["mean"] == pytest.approx(3, abs=1e-4)
    rest = sm.OLS(data["y"] - 3 * x[:, 1], sm.add_constant(x[:, 0])).fit()
    assert row_of(fitted, "Intercept")["mean"] == pytest.approx(rest.params[0], abs=0.1 * rest.bse[0])
    assert fitted.result.priors["coefficients"]["sd"]["x0"] == pytest.approx(
        2.5 * data["y"].std(ddof=1) / spreads(x)[0]
    )


def test_longley_comes_out_right():
    data = sm.datasets.longley.load_pandas().data
    fitted = fit_of(data, "TOTEMP ~ .", priors=prior("flat") | JEFFREYS)
    estimates = {row.name: row.estimate for row in fitted.result.classical.coefficients}
    # NIST's certified values.
    assert estimates["Intercept"] == pytest.approx(-3482258.63459582, rel=1e-11)
    assert estimates["GNPDEFL"] == pytest.approx(15.0618722713733, rel=1e-10)
    assert_moments(fitted, "YEAR", 1829.15146461355, 455.478499142212 * np.sqrt(9 / 7))


@pytest.mark.parametrize("kind", ["weak", "g", "unit_information", "ridge", "lasso", "horseshoe"])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_defaults_are_free_of_units(rng, kind, unit):
    x, data = predictors(rng, 30, 2)
    data["y"] = x[:, 0] + rng.normal(size=30)
    plain = row_of(fit_of(data, "y ~ .", priors=prior(kind)), "x0")
    moved = data | {"y": unit * (data["y"] + 1e6), "x0": 1e-3 * data["x0"] + 50}
    scaled = row_of(fit_of(moved, "y ~ .", priors=prior(kind)), "x0")
    assert abs(scaled["mean"] / (1e3 * unit) - plain["mean"]) < 4.5 * np.sqrt(2) * plain["mcse_mean"]


def test_criteria_follow_their_definitions(rng):
    x, data = predictors(rng, 25, 1)
    y = data["y"] = x[:, 0] + rng.normal(size=25)
    fitted = fit_of(data, "y ~ .")
    mean, sigma = draws_of(fitted, "Intercept") + x * draws_of(fitted, "x0"), draws_of(fitted, "sigma")
    log_lik = stats.norm.logpdf(y[:, None], mean, sigma)
    at_mean = stats.norm.logpdf(y, mean.mean(axis=1), np.sqrt(np.mean(sigma**2))).sum()
    lppd, criteria = np.log(np.exp(log_lik).mean(axis=1)).sum(), fitted.result.criteria
    assert criteria.dic == pytest.approx(-2 * at_mean + 4 * (at_mean - log_lik.sum(axis=0).mean()))
    assert criteria.waic == pytest.approx(-2 * lppd + 2 * log_lik.var(axis=1, ddof=1).sum())
    assert criteria.waic1 == pytest.approx(-2 * lppd + 4 * (lppd - log_lik.mean(axis=1).sum()))
    assert criteria.bic == pytest.approx(-2 * at_mean + 3 * np.log(25))
    assert criteria.mse == pytest.approx(np.mean((y - mean.mean(axis=1)) ** 2))
    explained = mean.var(axis=0)
    assert criteria.r2 == pytest.approx(np.mean(explained / (explained + (y[:, None] - mean).var(axis=0))))
    np.testing.assert_allclose(np.ravel(fitted.diagnostics.log_likelihood), log_lik.sum(axis=0))


def test_a_large_fits_closed_form_criteria_match_its_draws(rng):
    x, data = predictors(rng, 1500, 1)
    y = data["y"] = x[:, 0] + rng.standard_t(6, 1500)
    fitted = fit_of(data, "y ~ .")
    mean = draws_of(fitted, "Intercept") + x * draws_of(fitted, "x0")
    batches = stats.norm.logpdf(y[:, None], mean, draws_of(fitted, "sigma")).reshape(1500, 20, 200)
    for ours, by_batch in [
        (fitted.result.criteria.p_waic, batches.var(axis=2, ddof=1).sum(axis=0)),
        (fitted.result.criteria.lppd, np.log(np.exp(batches).mean(axis=2)).sum(axis=0)),
    ]:
        assert abs(ours - by_batch.mean()) < 4.5 * stats.sem(by_batch)

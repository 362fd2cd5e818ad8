"""Other families without groups, against statsmodels and quadrature."""

import numpy as np
import pytest
import statsmodels.api as sm
from engine_tools import assert_moments, fit_of, predictors, prior, respond
from scipy import special, stats

families, links = sm.families, sm.families.links


@pytest.mark.filterwarnings("ignore:The InversePower link")
@pytest.mark.parametrize(
    ("family", "link", "theirs"),
    [
        ("binomial", "logit", families.Binomial),
        ("binomial", "probit", lambda: families.Binomial(links.Probit())),
        ("binomial", "cloglog", lambda: families.Binomial(links.CLogLog())),
        ("poisson", "log", families.Poisson),
        ("gamma", "log", lambda: families.Gamma(links.Log())),
        ("gamma", "inverse", families.Gamma),
        ("inverse_gaussian", "log", lambda: families.InverseGaussian(links.Log())),
    ],
)
def test_the_classical_fit_is_statsmodels(rng, family, link, theirs):
    x, data = predictors(rng, 200, 2)
    offset, weights = rng.uniform(0, 0.2, 200), rng.integers(1, 4, 200)
    y = respond(rng, family, 0.8 + 0.15 * x[:, 0] + offset, link, a=6)
    data |= {"y": y, "o": offset, "w": weights}
    found = fit_of(data, "y ~ x0 + x1 + offset(o)", family=family, link=link, weights="w").result.classical
    kind = "freq_weights" if family in ("binomial", "poisson") else "var_weights"
    expected = sm.GLM(y, sm.add_constant(x), theirs(), offset=offset, **{kind: weights}).fit(tol=1e-12)
    np.testing.assert_allclose([row.estimate for row in found.coefficients], expected.params, atol=1e-6)
    np.testing.assert_allclose([row.se for row in found.coefficients], expected.bse, rtol=1e-5)
    assert found.dispersion == pytest.approx(expected.pearson_chi2 / expected.df_resid, rel=1e-5)


def test_the_negative_binomials_classical_fit_is_statsmodels(rng):
    x, data = predictors(rng, 300, 1)
    y = data["y"] = respond(rng, "negative_binomial", 1 + x[:, 0])
    result = fit_of(data, "y ~ .", family="negative_binomial").result
    expected = sm.NegativeBinomial(y, sm.add_constant(x)).fit(disp=0, method="newton")
    np.testing.assert_allclose(
        [row.estimate for row in result.classical.coefficients], expected.params[:2], 1e-4
    )
    assert result.criteria.aic == pytest.approx(expected.aic, abs=1e-4)


def _assert_matches_grid(fitted, names, grid, log_lik, log_prior, cell):
    log_joint = log_lik.sum(axis=0) + log_prior
    weights = special.softmax(log_joint)
    for name, values in zip(names, grid, strict=True):
        assert_moments(fitted, name, weights @ values, np.sqrt(weights @ values**2 - (weights @ values) ** 2))
    criteria, evidence = fitted.result.criteria, special.logsumexp(log_joint)
    assert abs(criteria.log_evidence - evidence - np.log(cell)) < 4.5 * criteria.log_evidence_error < 0.3
    elpd = evidence - special.logsumexp(log_joint - log_lik, axis=1)
    assert criteria.elpd_loo == pytest.approx(elpd.sum(), abs=0.2)
    assert criteria.loo_unreliable == 0


@pytest.mark.parametrize("method", ["auto", "laplace", "gamerman", "nuts"])
def test_every_method_matches_quadrature_on_a_skewed_posterior(method):
    x, y = np.linspace(-1.5, 1.5, 14), np.array([0, 0, 0, 1, 0, 0, 0, 1, 0, 1, 1, 0, 1, 1])
    request = {
        "family": "binomial",
        "priors": prior("normal", sd=2, textbook=True),
        "sampler": {"method": method},
    }
    fitted = fit_of({"x": x, "y": y}, "y ~ x", **request)
    grid = np.mgrid[-9:9:0.1, -9:9:0.1].reshape(2, -1)
    log_lik = stats.bernoulli.logpmf(y[:, None], special.expit(grid[0] + x[:, None] * grid[1]))
    _assert_matches_grid(
        fitted, ["Intercept", "x"], grid, log_lik, stats.norm.logpdf(grid, 0, 2).sum(0), 0.01
    )


@pytest.mark.parametrize("method", ["auto", "laplace", "gamerman", "nuts"])
def test_every_method_matches_quadrature_with_an_unknown_shape(rng, method):
    y = rng.gamma(3, 1, 25)
    fitted = fit_of({"y": y}, "y ~ 1", family="gamma", sampler={"method": method})
    intercept, t = np.mgrid[-1:4:0.02, -2:4:0.04].reshape(2, -1)
    log_lik = stats.gamma.logpdf(y[:, None], np.exp(t), scale=np.exp(intercept - t))
    log_prior = stats.norm.logpdf(intercept, np.log(y.mean()), 2.5) - np.exp(-t / 2) - t / 2 - np.log(2)
    _assert_matches_grid(fitted, ["Intercept", "shape"], [intercept, np.exp(t)], log_lik, log_prior, 8e-4)


def test_separated_data_match_quadrature():
    x, y = np.arange(12.0), 1 * (np.arange(12) > 5)
    fitted = fit_of({"x": x - 5.5, "y": y}, "y ~ x", family="binomial")
    grid = np.mgrid[-13:13:0.1, -13:16:0.1].reshape(2, -1)
    log_lik = special.log_expit((2 * y[:, None] - 1) * (grid[0] + stats.zscore(x, ddof=1)[:, None] * grid[1]))
    raw = [grid[0], grid[1] / x.std(ddof=1)]
    _assert_matches_grid(
        fitted, ["Intercept", "x"], raw, log_lik, stats.norm.logpdf(grid, 0, 2.5).sum(0), 0.01
    )
    assert fitted.result.classical is None


def test_leave_one_out_repairs_a_row_with_a_level_to_itself(rng):
    y = np.append(rng.poisson(4, 20), 30)
    data = {"y": y, "alone": 1 * (np.arange(21) == 20)}
    fitted = fit_of(data, "y ~ alone", family="poisson", priors=prior("normal", sd=2, textbook=True))
    intercept, effect = np.mgrid[0:3:0.02, -10:10:0.02].reshape(2, -1)
    log_lik = stats.poisson.logpmf(y[:, None], np.exp(intercept + data["alone"][:, None] * effect))
    without = log_lik[:-1].sum(axis=0) - (intercept**2 + effect**2) / 8
    exact = special.logsumexp(without + log_lik[-1]) - special.logsumexp(without)
    assert fitted.result.criteria.loo_repaired >= 1
    assert fitted.pointwise["elpd_loo"][-1].as_py() == pytest.approx(exact, abs=0.25)


def test_leave_one_out_with_more_columns_than_rows_matches_importance_sampling_from_the_prior(rng):
    x, data = predictors(rng, 7, 70)
    y = data["y"] = np.array([1, 0, 1, 1, 0, 0, 1])
    fitted = fit_of(data, "y ~ .", family="binomial")
    standard = stats.zscore(x, ddof=1)
    eta = rng.multivariate_normal(np.zeros(7), 2.5**2 * (1 + standard @ standard.T), 500_000).T
    log_lik = special.log_expit((2 * y[:, None] - 1) * eta)
    total = log_lik.sum(axis=0)
    exact = special.logsumexp(total) - special.logsumexp(total - log_lik, axis=1)
    assert fitted.result.criteria.elpd_loo == pytest.approx(exact.sum(), abs=0.6)


@pytest.mark.parametrize(("rows", "columns", "intercept"), [(3000, 8, -6), (600, 200, 0), (30, 70, 0)])
def test_rare_events_and_many_columns_converge_by_default(rng, rows, columns, intercept):
    x, data = predictors(rng, rows, columns)
    data["y"] = respond(rng, "binomial", intercept + x[:, 0])
    assert fit_of(data, "y ~ .", family="binomial").result.converged


@pytest.mark.parametrize("kind", ["g", "unit_information"])
def test_information_priors_weigh_as_one_row(rng, kind):
    x, data = predictors(rng, 400, 2)
    data["y"] = respond(rng, "poisson", 1 + 0.2 * x[:, 0])
    result = fit_of(data, "y ~ .", family="poisson", priors=prior(kind)).result
    for posterior, classical in zip(result.parameters, result.classical.coefficients, strict=True):
        assert posterior.mean == pytest.approx(classical.estimate, abs=0.15 * classical.se)
        assert posterior.sd == pytest.approx(classical.se, rel=0.06)


def test_a_posterior_with_a_wall_matches_quadrature_though_trajectories_hit_it(rng):
    x = np.append(rng.normal(size=30), 1e5)
    y = np.append(rng.integers(0, 2, 30), 1)
    fitted = fit_of(
        {"x": x, "y": y}, "y ~ x", family="binomial", priors=prior("flat"), sampler={"method": "nuts"}
    )
    grid = np.mgrid[-2.5:2.5:0.05, -0.499:3:0.002].reshape(2, -1)
    weights = special.softmax(
        special.log_expit((2 * y[:, None] - 1) * (grid[0] + x[:, None] * grid[1])).sum(0)
    )
    assert fitted.result.converged and fitted.diagnostics.divergences > 100
    assert_moments(fitted, "x", weights @ grid[1], np.sqrt(np.cov(grid[1], aweights=weights)))

"""Posteriors with several modes, against quadrature that covers them all."""

import numpy as np
import pytest
from engine_tools import STANDARD_ERRORS, assert_moments, draws_of, fit_of, prior, row_of
from scipy import special, stats

from postfit_engine.diagnostics.convergence import convergence

FLAT = prior("flat")


def assert_share(fitted, inside, share):
    """`inside` marks the draws in one mode, whose true mass is `share`."""
    assert fitted.result.converged, fitted.diagnostics.verdict
    chains = fitted.posterior.draws.shape[1]
    effective = convergence(1.0 * inside.reshape(1, chains, -1))[3][0] if 0 < inside.mean() < 1 else 400
    assert abs(inside.mean() - share) < STANDARD_ERRORS * np.sqrt(share * (1 - share) / effective) + 1e-3


def _student_log_posterior(y, means, log_sigmas):
    """Of each row of `means`, under flat coefficients, with σ and ν summed out."""
    t = np.arange(-6, 5, 0.5)
    nus, total = 1 + np.exp(t), np.full(len(means), -np.inf)
    squares = (y - means) ** 2
    for log_sigma in log_sigmas:
        for nu, log_prior in zip(nus, stats.gamma.logpdf(nus - 1, 2, scale=10) + t, strict=True):
            log_lik = len(y) * (stats.t.logpdf(0, nu) - log_sigma)
            log_lik -= (nu + 1) / 2 * np.log1p(squares / (nu * np.exp(2 * log_sigma))).sum(axis=1)
            total = np.logaddexp(total, log_lik + log_prior + log_sigma - np.exp(log_sigma) / y.std(ddof=1))
    return total


def mistyped(rng, slope, typo=300.0):
    x, noise = stats.zscore(rng.normal(size=(2, 30)), axis=1)
    y = slope * x + noise
    x[0] = typo
    return x, y


def share_of_sloping_mode(x, y):
    # The level mode is as narrow as the mistyped value is large, so the slopes are dense near zero.
    t = np.arange(-9, 9, 0.08)
    intercepts, slopes = (axis.ravel() for axis in np.meshgrid(np.arange(-2, 2, 0.1), np.sinh(t) / x[0]))
    log_density = _student_log_posterior(
        y, intercepts[:, None] + slopes[:, None] * x, np.arange(-1.5, 1.6, 0.12)
    )
    weights = special.softmax(log_density + np.log(np.hypot(1, slopes * x[0])))
    return weights[slopes > 0.2].sum()


@pytest.mark.parametrize("slope", [1.0, 1.6, 2.0, 3.0])
def test_a_mistyped_predictor_gets_each_mode_in_its_share(rng, slope):
    x, y = mistyped(rng, slope)
    fitted = fit_of({"x": x, "y": y}, "y ~ x", family="student_t", priors=FLAT)
    assert_share(fitted, draws_of(fitted, "x") > 0.2, share_of_sloping_mode(x, y))


@pytest.mark.parametrize("method", ["laplace", "gamerman", "nuts"])
def test_a_method_that_keeps_to_one_mode_says_so(rng, method):
    x, y = mistyped(rng, 1.7)
    fitted = fit_of({"x": x, "y": y}, "y ~ x", family="student_t", sampler={"method": method, "draws": 400})
    assert not fitted.result.converged
    assert "several modes" in fitted.diagnostics.verdict
    assert "method to auto" in fitted.diagnostics.verdict


@pytest.mark.parametrize("wild", [1e7, -1e13])
def test_one_wild_response_is_written_off(rng, wild):
    x = rng.normal(size=60)
    y = np.append(wild, (2 * x + rng.normal(size=60))[1:])
    intercepts, slopes = np.mgrid[-1:1:0.04, 1:3.4:0.04].reshape(2, -1)
    means = intercepts[:, None] + slopes[:, None] * x
    weights = special.softmax(_student_log_posterior(y, means, np.arange(-1.5, 0.8, 0.1)))
    mean, sd = weights @ slopes, np.sqrt(np.cov(slopes, aweights=weights))
    assert_moments(fit_of({"x": x, "y": y}, "y ~ x", family="student_t"), "x", mean, sd)
    # These groups are not in the data, so they cost a little precision and no more.
    grouped = fit_of({"x": x, "y": y, "g": np.arange(60) % 10}, "y ~ x + (1 | g)", family="student_t")
    assert grouped.result.converged
    assert row_of(grouped, "x")["mean"] == pytest.approx(mean, abs=sd / 2)


def test_a_run_of_outliers_at_one_end_converges_to_the_line_of_the_rest(rng):
    """As when a series is recorded in other units for some years."""
    year = np.arange(24.0)
    y = 0.1 * year + 0.15 * rng.normal(size=24)
    y[14:20] += np.linspace(10, 19, 6)
    fitted = fit_of({"year": year, "y": y}, "y ~ year", family="student_t", priors=FLAT)
    intercepts, slopes = np.mgrid[-0.8:0.8:0.025, 0.04:0.17:0.002].reshape(2, -1)
    means = intercepts[:, None] + slopes[:, None] * year
    weights = special.softmax(_student_log_posterior(y, means, np.arange(-3.5, 0.5, 0.15)))
    assert fitted.result.converged
    median = slopes[np.argsort(slopes)][np.searchsorted(weights[np.argsort(slopes)].cumsum(), 0.5)]
    assert row_of(fitted, "year")["median"] == pytest.approx(median, abs=0.002)


def test_two_rows_that_disagree_about_their_cell_share_it_equally(rng):
    cell = np.repeat(np.arange(14), 2)
    y = 3 * rng.normal(size=14)[cell] + 0.1 * rng.normal(size=28)
    y[[0, 2]] += 8
    fitted = fit_of({"y": y, "cell": cell}, "y ~ 0 + factor(cell)", family="student_t", priors=FLAT)
    for k in (0, 1):
        assert_share(fitted, draws_of(fitted, f"factor(cell)[{k}]") > y[cell == k].mean(), 0.5)


def one_far_group(rng, distance, groups=30, size=8):
    g = np.repeat(np.arange(groups), size)
    return {"y": rng.normal(size=len(g)) + distance * (g == 0), "g": g}


def group_sd_by_quadrature(y, g, nu_max):
    """A grid of the group sd and its weights, for `y ~ 0 + (1 | g)` with `variance_by`."""
    counts = np.bincount(g)
    means = np.bincount(g, y) / counts
    within = np.bincount(g, (y - means[g]) ** 2)
    log_taus, log_sigmas, log_scales = np.arange(-7, 3.5, 0.1), np.arange(-3, 6, 0.04), np.arange(-1, 1, 0.04)
    variance = np.exp(2 * log_sigmas)
    # taus × groups × sigmas
    log_lik = stats.norm.logpdf(
        means[:, None], 0, np.sqrt(np.exp(2 * log_taus)[:, None, None] + variance / counts[:, None])
    )
    log_lik -= (counts[:, None] - 1) * log_sigmas + within[:, None] / variance / 2
    likelihood, total = np.exp(log_lik - log_lik.max(axis=(0, 2), keepdims=True)), []
    for nu in range(1, nu_max + 1):
        spread = stats.invgamma.pdf(variance[:, None], nu / 2, scale=nu * np.exp(2 * log_scales) / 2)
        by_scale = np.log(likelihood @ (spread * variance[:, None]) + 1e-300).sum(axis=1)
        total.append(special.logsumexp(by_scale + 2 * log_scales - np.exp(2 * log_scales), axis=1) - 0.1 * nu)
    return np.exp(log_taus), special.softmax(special.logsumexp(total, axis=0) + log_taus - np.exp(log_taus))


FAR_PRIORS = {"group_sd": {"type": "exponential", "rate": 1}, "group_variances": {"rate": 1, "nu_max": 30}}


@pytest.mark.parametrize("size", [10, 16, 20])
def test_a_group_is_far_or_noisy_in_its_right_share(rng, size):
    data = one_far_group(rng, 20, size=size)
    fitted = fit_of(data, "y ~ 0 + (1 | g)", variance_by="g", priors=FAR_PRIORS)
    taus, weights = group_sd_by_quadrature(data["y"], data["g"], 30)
    assert_share(fitted, draws_of(fitted, "sd(Intercept|g)") > 1.5, weights[taus > 1.5].sum())


def at_odds(rng, mean):
    """Groups near zero, and a prior that puts their mean far away. The group sd can bridge the gap."""
    g = np.repeat(np.arange(8), 6)
    data = {"y": 0.1 * rng.normal(size=8)[g] + 0.1 * rng.normal(size=48), "g": g}
    wide = {"type": "half_cauchy", "scale": 1}
    return data, prior("normal", mean=mean, sd=1) | {"group_sd": wide, "residual": wide}


def variances_by_quadrature(y, g, mean):
    sigma, tau = np.exp(np.mgrid[-4:4:0.03, -8:6:0.05].reshape(2, -1))
    means = np.bincount(g, y) / 6
    between = tau**2 + sigma**2 / 6
    log_joint = -40 * np.log(sigma) - np.sum((y - means[g]) ** 2) / (2 * sigma**2)
    log_joint -= 3.5 * np.log(between) + 4 * means.var() / between
    log_joint += stats.norm.logpdf(means.mean(), mean, np.sqrt(1 + between / 8))
    return tau, special.softmax(
        log_joint + (stats.halfcauchy.logpdf([sigma, tau]) + np.log([sigma, tau])).sum(0)
    )


@pytest.mark.parametrize("mean", [7.5, 8, 10])
def test_a_variance_is_tiny_or_large_in_its_right_share(rng, mean):
    data, priors = at_odds(rng, mean)
    fitted = fit_of(data, "y ~ 1 + (1 | g)", priors=priors)
    taus, weights = variances_by_quadrature(data["y"], data["g"], mean)
    assert_share(fitted, draws_of(fitted, "sd(Intercept|g)") > 1.5, weights[taus > 1.5].sum())


@pytest.mark.parametrize("group_sd", [None, {"type": "half_cauchy", "scale": 100}])
def test_slopes_on_a_column_far_from_zero_find_their_spread(rng, group_sd):
    g, x = np.repeat(np.arange(30), 7), np.tile(np.arange(440, 447), 30)
    slopes = 0.5 * rng.normal(size=30)
    y = rng.normal(size=30)[g] + slopes[g] * (x - 443) + rng.normal(size=210)
    fitted = fit_of({"y": y, "x": x, "g": g}, "y ~ x + (x | g)", priors={"group_sd": group_sd})
    row = row_of(fitted, "sd(x|g)")
    assert fitted.result.converged
    assert 0.2 < row["lower"] < slopes.std() < row["upper"]

"""The building blocks, against SciPy and arviz-stats."""

import numba
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import integrate, signal, special, stats

from postfit_engine.diagnostics.convergence import autocorrelation, convergence
from postfit_engine.diagnostics.summary import quantiles
from postfit_engine.families.base import family_named
from postfit_engine.families.kernels import Observed, log_lik_and_slopes
from postfit_engine.families.table import FAMILY_MODULES
from postfit_engine.model.sd_priors import sd_density
from postfit_engine.numerics import bridge, elementary
from postfit_engine.numerics.hyperprior import symmetric_beta
from postfit_engine.numerics.psis import pareto_smoothed
from postfit_engine.spec import priors

POSITIVE = np.exp(np.linspace(-600, 600, 4001))


@pytest.mark.parametrize(
    ("ours", "theirs", "points"),
    [
        (elementary.exp, np.exp, np.linspace(-700, 700, 4001)),
        (elementary.log, np.log, POSITIVE),
        (elementary.log1p, np.log1p, POSITIVE),
        (elementary.softplus, lambda x: np.logaddexp(0, x), np.linspace(-700, 700, 40001)),
        (elementary.log_gamma, special.gammaln, np.exp(np.linspace(-30, 30, 4001))),
    ],
)
def test_elementary_functions_match_the_library(ours, theirs, points):
    compiled = numba.vectorize(lambda x: ours(x))
    near_zero = 1e-12 if ours is elementary.log_gamma else 0
    np.testing.assert_allclose(compiled(points), theirs(points), rtol=2e-13, atol=near_zero)


def _chains(rng, kind):
    noise = rng.normal(size=(4, 600))
    return {
        "independent": noise,
        "sticky": signal.lfilter([1], [1, -0.95], noise),
        "antithetic": signal.lfilter([1], [1, 0.5], noise),
        "one chain off": noise + np.array([[0], [0], [0], [1]]),
        "one chain wider": noise * np.array([[1], [1], [1], [3]]),
        "ties": np.round(3 * noise),
        "heavy tails": noise / rng.normal(size=noise.shape),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["independent", "sticky", "antithetic", "one chain off", "one chain wider", "ties", "heavy tails"]
)
def test_diagnostics_agree_with_arviz(rng, kind):
    draws = _chains(rng, kind)
    expected = [
        array_stats.rhat(draws),
        array_stats.ess(draws, method="bulk"),
        array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
        array_stats.ess(draws, method="mean"),
    ]
    np.testing.assert_allclose(convergence(draws[None])[:, 0], np.ravel(expected), rtol=1e-6)
    np.testing.assert_allclose(
        autocorrelation(draws[None], 5)[0], array_stats.autocorr(draws).mean(axis=0)[:6]
    )


def test_psis_agrees_with_arviz(rng):
    log_lik = -0.5 * (rng.normal(size=(6, 4000)) * np.linspace(0.3, 1.3, 6)[:, None] + 1) ** 2
    log_weights, k = array_stats.psislw(log_lik.copy(), axis=-1)
    elpd, our_k = pareto_smoothed(log_lik)
    np.testing.assert_allclose(our_k, k, atol=1e-6)
    np.testing.assert_allclose(elpd, special.logsumexp(log_weights + log_lik, axis=1), atol=1e-6)


def test_quantiles_are_numpys(rng):
    values, probabilities = rng.normal(size=(3, 101)), [0.013, 0.5, 0.975]
    np.testing.assert_allclose(quantiles(values, probabilities), np.quantile(values, probabilities, axis=1))


def test_bridge_finds_a_known_ratio_within_its_stated_error(rng):
    def log_ratio(x):
        return 3 + stats.norm.logpdf(x) - stats.norm.logpdf(x, 1, 2)

    estimate, error = bridge.log_ratio(log_ratio(rng.normal(size=2000)), log_ratio(rng.normal(1, 2, 3000)))
    assert abs(estimate - 3) < 4 * error < 0.2


@pytest.mark.parametrize(
    ("density", "distribution"),
    [
        (sd_density(priors.Exponential(rate=2)), stats.expon(scale=0.5)),
        (sd_density(priors.HalfNormal(scale=3)), stats.halfnorm(scale=3)),
        (sd_density(priors.HalfCauchy(scale=3)), stats.halfcauchy(scale=3)),
        (sd_density(priors.InverseGamma(shape=2, scale=9)), stats.gengamma(2, -2, scale=3)),
    ],
)
def test_priors_on_an_sd_are_scipys(density, distribution):
    t = np.linspace(-2, 2, 9)
    np.testing.assert_allclose(density(t), distribution.logpdf(np.exp(t)) + t)


def test_the_prior_of_a_partial_correlation_integrates_to_one():
    t = np.linspace(-30, 30, 6001)
    assert integrate.trapezoid(np.exp(symmetric_beta(1.5)(t)), t) == pytest.approx(1)


def _scipy_distribution(name, mean, size, weight, a, b):
    return {
        "gaussian": lambda: stats.norm(mean, a / weight**0.5),
        "student_t": lambda: stats.t(b, mean, a / weight**0.5),
        "binomial": lambda: stats.binom(size, mean),
        "poisson": lambda: stats.poisson(mean),
        "negative_binomial": lambda: stats.nbinom(a, a / (a + mean)),
        "gamma": lambda: stats.gamma(a * weight, scale=mean / (a * weight)),
        "inverse_gaussian": lambda: stats.invgauss(mean / (a * weight), scale=a * weight),
    }[name]()


@pytest.mark.parametrize(
    ("name", "link"), [(name, link.name) for name in FAMILY_MODULES for link in family_named(name).links]
)
def test_a_family_has_scipys_density_and_matching_slope_information_and_draws(rng, name, link):
    family, n, a, b, weight = family_named(name, link), 40_000, 2.5, 9.0, 1.7
    size, eta = 5.0 if family.has_trials else 1.0, np.full(n, 0.4)
    mean = family.link.to_mean(eta)
    rows = Observed(np.zeros(n), np.full(n, size), np.full(n, weight))
    rows = rows._replace(y=family.draw(rng, mean, rows, a, b))
    truth = _scipy_distribution(name, mean[0], size, weight, a, b)
    log_density = weight * truth.logpmf(rows.y) if family.discrete else truth.logpdf(rows.y)

    def evaluate(at, slopes=None):
        slopes = np.empty(n) if slopes is None else slopes
        return log_lik_and_slopes(family.link.loops.across_rows, rows, at, a, b, slopes)

    slopes = np.empty(n)
    assert evaluate(eta, slopes) + family.constant(rows).sum() == pytest.approx(log_density.sum(), rel=1e-11)
    direction = rng.normal(size=n)
    difference = (evaluate(eta + 1e-4 * direction) - evaluate(eta - 1e-4 * direction)) / 2e-4
    assert difference == pytest.approx(slopes @ direction, rel=1e-5)
    assert abs(rows.y.mean() - truth.mean()) < 4.5 * truth.std() / n**0.5
    squares = slopes**2 / (weight if family.discrete else 1)
    excess = squares - family.information(eta, rows, a, b)
    assert abs(excess.mean()) < 4.5 * excess.std() / n**0.5

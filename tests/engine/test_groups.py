"""Models with groups, against quadrature and brute-force refits."""

import numpy as np
import pytest
from engine_tools import assert_moments, fit_of, predictors, prior, respond
from scipy import special, stats

FIXED = prior("normal", sd=2) | {"group_sd": {"type": "half_normal", "scale": 1}}
RESIDUAL = {"residual": {"type": "half_normal", "scale": 1}}


def _assert_matches(fitted, name, values, weights):
    assert_moments(fitted, name, weights @ values, np.sqrt(weights @ values**2 - (weights @ values) ** 2))


@pytest.mark.parametrize(
    ("groups", "size", "group_sd", "method"),
    [(40, 1, 1, "auto"), (6, 8, 0, "auto"), (6, 5, 2, "auto"), (6, 5, 2, "nuts")],
)
def test_group_means_match_quadrature_without_thinning(rng, groups, size, group_sd, method):
    g = np.repeat(np.arange(groups), size)
    y = group_sd * rng.normal(size=groups)[g] + rng.normal(size=len(g))
    fitted = fit_of({"y": y, "g": g}, "y ~ 1 + (1 | g)", priors=FIXED | RESIDUAL, sampler={"method": method})
    step = 0.04
    sigma, tau = np.mgrid[step / 2 : 3.5 : step, step / 2 : 5 : step].reshape(2, -1)
    same = g[:, None] == g
    covariance = 4 + sigma[:, None, None] ** 2 * np.eye(len(g)) + tau[:, None, None] ** 2 * same
    precision = np.linalg.inv(covariance)
    pull, diagonal = precision @ y, np.einsum("kii->ki", precision)
    log_joint = stats.halfnorm.logpdf([sigma, tau]).sum(axis=0)
    log_joint -= (np.linalg.slogdet(2 * np.pi * covariance)[1] + pull @ y) / 2
    weights, criteria = special.softmax(log_joint), fitted.result.criteria
    _assert_matches(fitted, "sigma", sigma, weights)
    _assert_matches(fitted, "sd(Intercept|g)", tau, weights)
    effect = tau**2 * (pull @ same[0])
    spread = tau**2 - tau**4 * (precision @ same[0] @ same[0])
    assert_moments(
        fitted,
        "Intercept|g[0]",
        weights @ effect,
        np.sqrt(weights @ (spread + effect**2) - (weights @ effect) ** 2),
    )
    left_out = stats.norm.logpdf(pull / diagonal, 0, diagonal**-0.5)
    assert criteria.elpd_loo == pytest.approx(
        np.sum(-special.logsumexp(special.log_softmax(log_joint)[:, None] - left_out, 0)), abs=0.35
    )
    evidence = special.logsumexp(log_joint) + 2 * np.log(step)
    assert abs(criteria.log_evidence - evidence) < 4.5 * criteria.log_evidence_error
    assert (fitted.result.converged, fitted.diagnostics.thin, criteria.loo_unreliable) == (True, 1, 0)


def test_leave_one_out_with_one_row_a_group_matches_quadrature(rng):
    y, se = 3 * rng.normal(size=8), rng.uniform(0.5, 1, 8)
    data, taus = {"y": y, "se": se, "g": np.arange(8)}, np.arange(0.01, 8, 0.02)

    def log_evidence(rows):
        covariances = (4 + np.diag(se[rows] ** 2 + tau**2) for tau in taus)
        log_lik = [stats.multivariate_normal.logpdf(y[rows], cov=covariance) for covariance in covariances]
        return special.logsumexp(log_lik + stats.halfnorm.logpdf(taus))

    exact = log_evidence(data["g"]) - np.array([log_evidence(np.delete(data["g"], i)) for i in range(8)])
    fits = (fit_of(data, "y ~ 1 + (1 | g)", known_sd="se", priors=FIXED, seed=seed) for seed in range(12))
    found = np.array([fitted.pointwise["elpd_loo"] for fitted in fits])
    np.testing.assert_array_less(np.abs(found.mean(axis=0) - exact), 4.5 * stats.sem(found))
    assert stats.sem(found).max() < 0.05


@pytest.mark.parametrize("size", [1, 3])
def test_poisson_groups_match_quadrature(rng, size):
    g = np.repeat(np.arange(12), size)
    y = rng.poisson(np.exp(2 + rng.normal(size=12)[g]))
    fitted = fit_of({"y": y, "g": g}, "y ~ 1 + (1 | g)", family="poisson", priors=FIXED)
    step, eta = 0.05, np.arange(-6, 8, 0.02)
    mean, tau = np.mgrid[-1:5:step, 0.1:4:step].reshape(2, -1)
    effects = stats.norm.pdf(eta[:, None], mean, tau) * 0.02
    log_lik = stats.poisson.logpmf(y[:, None], np.exp(eta))
    by_group = log_lik.reshape(12, size, -1).sum(axis=1)
    marginal = np.log(np.exp(by_group) @ effects + 1e-300)
    log_joint = marginal.sum(axis=0) + stats.norm.logpdf(mean, 0, 2) + stats.halfnorm.logpdf(tau)
    weights, criteria = special.softmax(log_joint), fitted.result.criteria
    _assert_matches(fitted, "Intercept", mean, weights)
    _assert_matches(fitted, "sd(Intercept|g)", tau, weights)
    without = np.log(np.exp(by_group[g] - log_lik) @ effects + 1e-300) - marginal[g]
    assert criteria.elpd_loo == pytest.approx(
        -special.logsumexp(without + special.log_softmax(log_joint), 1).sum(), abs=0.5
    )
    evidence = special.logsumexp(log_joint) + 2 * np.log(step)
    assert abs(criteria.log_evidence - evidence) < 4.5 * criteria.log_evidence_error


def _shape(rng, n):
    inner = np.arange(n) % 60
    crossing = rng.integers(0, 70, n)
    return predictors(rng, n, 2)[1] | {
        "a": inner // 5,
        "b": inner,
        "c": crossing,
        "d": rng.integers(0, 130, n),
    }


@pytest.mark.parametrize(
    "terms", ["(1 | a/b)", "(x0 || a) + (1 | c)", "(1 | c) + (1 | d)", "(x0 + x1 | a) + (x0 | b)"]
)
def test_effects_have_their_exact_conditional_distribution(rng, terms):
    """Given a draw's variances, its effects are normal, with moments that dense algebra gives."""
    n = 1200
    data = _shape(rng, n)
    data["y"] = rng.normal(size=n) + sum(rng.normal(size=130)[data[name]] for name in "abcd")
    fitted = fit_of(data, f"y ~ 1 + {terms}", priors=FIXED, sampler={"draws": 500})
    model, columns, blocks = fitted.posterior.model, [np.ones((n, 1))], fitted.posterior.model.blocks
    for block in blocks:
        labels = [
            ":".join(map(str, row))
            for row in zip(*(data[part] for part in block.grouping.split(":")), strict=True)
        ]
        columns.append(
            (np.array(labels)[:, None] == block.levels)
            * np.reshape(data.get(block.name.split("|")[0], 1), (-1, 1))
        )
    design, draws = np.hstack(columns), fitted.posterior.draws.reshape(len(model.names), -1)
    squares = []
    for draw in draws.T[::100]:
        value = dict(zip(model.names, draw, strict=True))

        def between(one, other, value=value):
            pair = f"{one.name.split('|')[0]},{other.name}", f"{other.name.split('|')[0]},{one.name}"
            cor = 1 if one is other else value.get(f"cor({pair[0]})", value.get(f"cor({pair[1]})", 0))
            scale = (
                cor * (one.grouping == other.grouping) * value[f"sd({one.name})"] * value[f"sd({other.name})"]
            )
            return scale * np.eye(len(one.levels), len(other.levels))

        precision = design.T @ design / value["sigma"] ** 2
        precision[0, 0] += 1 / 4
        precision[1:, 1:] += np.linalg.inv(
            np.block([[between(one, other) for other in blocks] for one in blocks])
        )
        away = (
            np.append(draw[0], draw[blocks[0].start :])
            - np.linalg.solve(precision, design.T @ data["y"]) / value["sigma"] ** 2
        )
        squares.append(away @ precision @ away)
    freedom = len(squares) * design.shape[1]
    assert abs(sum(squares) - freedom) < 4.5 * np.sqrt(2 * freedom)


@pytest.mark.parametrize("family", ["binomial", "poisson", "student_t"])
@pytest.mark.parametrize(("groups", "size", "group_sd"), [(3, 300, 1), (60, 2, 1), (6, 8, 0)])
def test_few_tiny_and_huge_groups_converge_untuned(rng, family, groups, size, group_sd):
    g = np.repeat(np.arange(groups), size)
    y = respond(rng, family, group_sd * rng.normal(size=groups)[g], a=1)
    assert fit_of({"y": y, "g": g}, "y ~ 1 + (1 | g)", family=family).result.converged

"""Simulation-based calibration (Talts et al. 2018).

Parameters are drawn from the prior, and data from them, by NumPy alone. If the sampler is right, the
truth then has a uniform rank among its draws. The default priors depend on the data, so these give all
theirs as numbers. This shows a bias of 0.18 sd; `joint_density.py` shows smaller ones.
"""

import numpy as np
import pytest
from engine_tools import RUN, model_of, prior, respond
from scipy import stats

from postfit_engine.families.base import shape_parameter
from postfit_engine.parameters import name_parameters, reported_draws
from postfit_engine.run import quiet_numerics
from postfit_engine.samplers.choice import choose

REPLICATES, DRAWS = 500, 60
HALF_NORMAL = {"type": "half_normal", "scale": 1}
NORMAL = prior("normal", sd=1, textbook=True)


def _extras(rng, family):
    """The family's own parameters, and the priors that they need."""
    if family in ("gamma", "negative_binomial", "inverse_gaussian"):
        return {"shape": rng.exponential() ** -2}, {}
    if family in ("gaussian", "student_t"):
        nu = {"nu": 1 + rng.gamma(2, 10)} if family == "student_t" else {}
        return {"sigma": abs(rng.normal())} | nu, {"residual": HALF_NORMAL}
    return {}, {}


def _respond(rng, family, eta, truth):
    return respond(rng, family, eta, a=truth.get("shape", truth.get("sigma")), nu=truth.get("nu"))


def regression(rng, family):
    x, (truth, priors) = rng.normal(size=20), _extras(rng, family)
    truth |= {"Intercept": rng.normal(), "x": rng.normal()}
    y = _respond(rng, family, truth["Intercept"] + truth["x"] * x, truth)
    return truth, {"y": y, "x": x}, "y ~ x", {"priors": NORMAL | priors}


def penalised(rng, family, kind, columns):
    x, (truth, priors) = rng.normal(size=(12, columns)), _extras(rng, family)
    truth["lambda"] = np.sqrt(rng.gamma(3, 1))
    beta = (rng.laplace if kind == "lasso" else rng.normal)(0, 1 / truth["lambda"], columns)
    data = {"y": _respond(rng, family, x @ beta, truth)} | {f"x{j}": x[:, j] for j in range(columns)}
    chosen = prior(kind, textbook=True, shape=3, rate=1)
    return truth | {"x0": beta[0], "x1": beta[1]}, data, "y ~ 0 + .", {"priors": chosen | priors}


def horseshoe(rng, family, columns):
    x, tau = rng.choice([-1.0, 1.0], (40, columns)), 0.1 * abs(rng.standard_cauchy())
    beta = rng.normal(size=columns) / np.sqrt((tau * rng.standard_cauchy(columns)) ** -2 + 1)
    data = {"y": respond(rng, family, x @ beta)} | {f"x{j}": x[:, j] for j in range(columns)}
    chosen = prior("horseshoe", global_scale=0.1, slab_scale=1)
    return {"tau": tau, "x0": beta[0], "x1": beta[1]}, data, "y ~ 0 + .", {"priors": chosen}


def grouped(rng, family, slopes):
    g, h, x = np.arange(30) % 6, np.arange(30) // 6, rng.normal(size=(30, slopes))
    (truth, priors), names = _extras(rng, family), ["Intercept", "x0", "x1"][: slopes + 1]
    sds, crossed = np.abs(rng.normal(size=slopes + 1)), abs(rng.normal())
    # A Wishart matrix with one more degree of freedom than its order has LKJ(1) correlations.
    root = rng.normal(size=(slopes + 1, slopes + 2))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    effects = rng.normal(size=(6, slopes + 2)) @ root.T * sds
    truth |= {"Intercept": rng.normal(), "sd(Intercept|h)": crossed, f"{names[-1]}|g[2]": effects[2, -1]}
    truth |= {f"sd({name}|g)": sd for name, sd in zip(names, sds, strict=True)}
    truth |= {f"cor({names[j]},{names[i]}|g)": root[i] @ root[j] for i in range(slopes + 1) for j in range(i)}
    eta = (
        truth["Intercept"]
        + effects[g, 0]
        + np.sum(effects[g, 1:] * x, axis=1)
        + crossed * rng.normal(size=5)[h]
    )
    data = {"y": _respond(rng, family, eta, truth), "g": g, "h": h} | dict(zip(names[1:], x.T, strict=True))
    formula = f"y ~ 1 + ({' + '.join(['1', *names[1:]])} | g) + (1 | h)"
    return truth, data, formula, {"priors": NORMAL | priors | {"group_sd": HALF_NORMAL}}


def group_variances(rng, _family):
    g, nus = np.arange(32) % 8, np.arange(1, 11)
    nu, scale = rng.choice(nus, p=np.exp(-0.2 * nus) / np.exp(-0.2 * nus).sum()), np.sqrt(rng.gamma(2, 0.5))
    sigmas, intercept, sd = scale * np.sqrt(nu / rng.chisquare(nu, 8)), rng.normal(), abs(rng.normal())
    y = intercept + sd * rng.normal(size=8)[g] + sigmas[g] * rng.normal(size=32)
    truth = {
        "Intercept": intercept,
        "sd(Intercept|g)": sd,
        "sigma_nu": nu,
        "sigma_scale": scale,
        "sigma[3]": sigmas[3],
    }
    priors = NORMAL | {
        "group_sd": HALF_NORMAL,
        "group_variances": {"shape": 2, "rate": 2, "nu_rate": 0.2, "nu_max": 10},
    }
    return truth, {"y": y, "g": g}, "y ~ 1 + (1 | g)", {"priors": priors, "variance_by": "g"}


@pytest.mark.parametrize(
    ("simulate", "family", "arguments", "method", "thin"),
    [
        (regression, "gaussian", (), "auto", 1),
        (regression, "binomial", (), "laplace", 3),
        (regression, "poisson", (), "gamerman", 3),
        (regression, "negative_binomial", (), "nuts", 3),
        (regression, "student_t", (), "auto", 5),
        (regression, "gamma", (), "auto", 4),
        (regression, "inverse_gaussian", (), "auto", 5),
        (penalised, "gaussian", ("ridge", 20), "auto", 1),
        (penalised, "gaussian", ("lasso", 4), "auto", 5),
        (penalised, "gaussian", ("lasso", 66), "auto", 3),
        (penalised, "binomial", ("lasso", 4), "auto", 4),
        (horseshoe, "binomial", (10,), "auto", 6),
        (grouped, "gaussian", (2,), "auto", 4),
        (grouped, "binomial", (1,), "auto", 3),
        (grouped, "negative_binomial", (0,), "auto", 4),
        (grouped, "student_t", (1,), "auto", 4),
        (group_variances, "gaussian", (), "auto", 6),
    ],
)
def test_the_truth_has_a_uniform_rank(rng, simulate, family, arguments, method, thin):
    ranks = []
    for _ in range(REPLICATES):
        truth, data, formula, request = simulate(rng, family, *arguments)
        sampler = {"chains": 1, "draws": DRAWS, "method": method, "warmup": 30}
        model, spec = model_of(data, formula, family=family, sampler=sampler, **request)
        if family == "inverse_gaussian":  # the one prior that takes its unit from the data and has no field
            model.data.extras = (shape_parameter(),)
        with quiet_numerics():
            sample = choose(model, spec.sampler, rng, RUN).draw(thin, RUN)
        draws = dict(zip(name_parameters(model).all, reported_draws(model, sample, 1)[:, 0], strict=True))
        below = [(np.sum(draws[name] < value), np.sum(draws[name] == value)) for name, value in truth.items()]
        ranks.append([(less + rng.random() * (equal + 1)) / (DRAWS + 1) for less, equal in below])
    for name, uniform in zip(truth, np.transpose(ranks), strict=True):
        scores = stats.norm.ppf(uniform)
        assert abs(scores.mean()) < 4 / np.sqrt(REPLICATES), f"{name} is biased"
        assert abs(scores.var() - 1) < 4 * np.sqrt(2 / REPLICATES), f"{name} has the wrong spread"
        assert stats.kstest(uniform, "uniform").pvalue > 1e-4, name

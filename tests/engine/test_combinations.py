"""Every family with every prior, with and without groups; and what holds for all fits."""

import sys

import numpy as np
import pyarrow as pa
import pytest
from engine_tools import RUN, codes, fit_of, predictors, prior, respond
from joint_density import Joint, assert_follows
from numba.core.dispatcher import Dispatcher

from postfit_engine.analyses.predictions import predict
from postfit_engine.families.table import FAMILY_MODULES
from postfit_engine.run import Run
from postfit_engine.spec.analyses import PredictionSpec

PRIORS = ["weak", "normal", "flat", "diffuse", "unit_information", "g", "ridge", "lasso", "horseshoe"]
# Enough to move the posterior, so that a sampler which ignored them would show.
STRONG = {"normal": {"sd": 0.2}, "g": {"g": 2}, "horseshoe": {"global_scale": 0.05}}


def _data(rng, family, n=72):
    x, data = predictors(rng, n, 3)
    g = np.arange(n) % 8
    return data | {"y": respond(rng, family, 0.5 + 0.5 * x[:, 0] + 0.3 * rng.normal(size=8)[g], a=6), "g": g}


def _compiled():
    modules = [module for name, module in sys.modules.items() if name.startswith("postfit_engine")]
    return {
        value: len(value.signatures)
        for m in modules
        for value in vars(m).values()
        if isinstance(value, Dispatcher)
    }


@pytest.fixture(autouse=True)
def _nothing_compiles_inside_a_job():
    before = _compiled()
    yield
    assert _compiled() == before


@pytest.mark.parametrize("groups", ["", " + (1 | g)"])
@pytest.mark.parametrize("kind", PRIORS)
@pytest.mark.parametrize("family", FAMILY_MODULES)
def test_it_draws_from_the_right_density_and_predicts(rng, family, kind, groups):
    data = _data(rng, family)
    chosen = prior(kind, **STRONG.get(kind, {}))
    fitted = fit_of(data, "y ~ x0 + x1 + x2" + groups, family=family, priors=chosen)
    assert fitted.result.converged, fitted.diagnostics.verdict
    assert_follows(fitted, Joint(data, family, chosen["coefficients"]))
    metrics = predict(fitted.posterior, pa.table(data), PredictionSpec(), RUN).metrics
    assert metrics.coverage > 0.85
    assert metrics.rmse**2 == pytest.approx(fitted.result.criteria.mse, rel=0.05)


@pytest.mark.parametrize(
    ("family", "formula", "rows", "request_"),
    [
        ("gaussian", "y ~ x0", 30_000, {}),
        ("poisson", "y ~ x0", 9000, {}),
        ("binomial", "y ~ x0 + (x1 | g)", 200, {}),
        (
            "gaussian",
            "y ~ x0 + (1 | g)",
            1500,
            {"variance_by": "g", "priors": {"group_variances": {"nu_max": 1}}},
        ),
        ("gaussian", "y ~ 0 + (1 | g)", 40, {"error_correlation": (0.2 + 0.8 * np.eye(40)).tolist()}),
    ],
)
def test_a_seed_gives_the_same_fit_on_any_number_of_threads(rng, family, formula, rows, request_):
    data = _data(rng, family, rows)
    one, three = (fit_of(data, formula, Run(threads=count), family=family, **request_) for count in (1, 3))
    np.testing.assert_array_equal(one.posterior.draws, three.posterior.draws)
    assert one.result.criteria == three.result.criteria
    assert one.result.converged


@pytest.mark.parametrize("formula", ["y ~ x0", "y ~ x0 + (1 | g)"])
def test_progress_spans_the_job_and_can_stop_it(rng, formula):
    data, seen = _data(rng, "poisson"), []
    fit_of(data, formula, Run(progress=seen.append), family="poisson")
    assert 0 <= min(seen) < 0.15 < 0.85 < max(seen) <= 1

    def stop(fraction):
        if fraction > 0.3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        fit_of(data, formula, Run(progress=stop, threads=2), family="poisson")


def test_too_few_draws_are_not_called_converged(rng):
    fitted = fit_of(_data(rng, "gaussian"), "y ~ x0", sampler={"draws": 21, "chains": 2})
    assert (fitted.result.converged, codes(fitted.result)[0]) == (False, "not_converged")
    assert "sampler.draws" in fitted.diagnostics.verdict
    assert (
        predict(fitted.posterior, pa.table({"x0": [0.0]}), PredictionSpec(), RUN).warnings[0].code
        == "not_converged"
    )


def test_a_run_that_falls_short_goes_on_with_the_same_number_of_draws(rng):
    fitted = fit_of(
        _data(rng, "negative_binomial"),
        "y ~ x0 + (x1 | g)",
        family="negative_binomial",
        sampler={"draws": 200},
    )
    assert fitted.result.converged
    assert fitted.diagnostics.thin > 1
    assert fitted.posterior.draws.shape[1:] == (4, 200)

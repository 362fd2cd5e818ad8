"""For counts, a weight repeats its row: every number is that of the table with its rows written out."""

import numpy as np
import pyarrow as pa
import pytest
from engine_tools import RUN, codes, compared, fit_of, prior, respond

from postfit_engine.analyses.checks import check, replicate
from postfit_engine.analyses.cross_validation import cross_validate
from postfit_engine.analyses.predictions import predict
from postfit_engine.spec.analyses import CheckSpec, CrossValidationSpec, PredictionSpec

FAMILIES = ["binomial", "poisson", "negative_binomial"]


def both_forms(rng, family, n=400):
    x, g = rng.choice([0, 1, 2, 7], n, p=[0.4, 0.3, 0.25, 0.05]), rng.integers(0, 4, n)
    y = respond(rng, family, 0.15 * x + 0.2 * g - 0.6)
    cells, counts = np.unique([x, g, y], axis=1, return_counts=True)
    return dict(zip("xgy", cells, strict=True)) | {"n": counts}, {"x": x, "g": g, "y": y}


@pytest.mark.parametrize("kind", ["weak", "g", "unit_information", "horseshoe"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_priors_are_those_of_the_rows(rng, family, kind):
    table, rows = both_forms(rng, family)
    request = {"family": family, "priors": prior(kind)}
    short, long = fit_of(table, "y ~ x * g", weights="n", **request), fit_of(rows, "y ~ x * g", **request)
    for name, value in long.result.priors["coefficients"].items():
        if name != "type":
            assert short.result.priors["coefficients"][name] == pytest.approx(value, rel=1e-3), name
    assert short.result.classical.dispersion == pytest.approx(long.result.classical.dispersion, rel=1e-3)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | g)"])
@pytest.mark.parametrize("family", FAMILIES)
def test_criteria_checks_and_scores_are_those_of_the_rows(rng, family, formula):
    forms, request = both_forms(rng, family), {"family": family, "sampler": {"draws": 2500}}
    short, long = fit_of(forms[0], formula, weights="n", **request), fit_of(forms[1], formula, **request)
    within = dict.fromkeys(["lppd", "elpd_loo", "elpd_loo_se", "p_loo", "p_waic", "p_dic"], 0.25)
    within |= {"bic": 0.3, "waic": 0.5, "log_evidence": 0.2, "r2": 0.004, "mse": 0.002}
    for name, error in within.items():
        found, wanted = (getattr(fitted.result.criteria, name) for fitted in (short, long))
        assert None in (found, wanted) or found == pytest.approx(wanted, abs=error), name
    assert sum(short.pointwise["elpd_loo"].to_pylist()) == pytest.approx(short.result.criteria.elpd_loo)
    assert set(codes(short.result)) - {"no_stable_mean"} == set(codes(long.result)) - {"no_stable_mean"}
    pairs = [(fitted.posterior, pa.table(data)) for fitted, data in zip((short, long), forms, strict=True)]
    found, wanted = (check(*pair, CheckSpec(), RUN).statistics for pair in pairs)
    for name, statistic in wanted.items():
        assert found[name].observed == pytest.approx(statistic.observed), name
        assert found[name].p_value == pytest.approx(statistic.p_value, abs=0.04), name
    found, wanted = (predict(*pair, PredictionSpec(), RUN).metrics for pair in pairs)
    assert (found.n, found.rmse) == (400, pytest.approx(wanted.rmse, abs=0.002))
    assert np.array_equal(*(np.sort(replicate(*pair, 2, 1000)[0]) for pair in pairs))


@pytest.mark.parametrize("family", FAMILIES)
def test_folds_share_out_the_copies(rng, family):
    table, _ = both_forms(rng, family)
    fitted = fit_of(table, "y ~ x", family=family, weights="n")
    found = cross_validate(fitted.posterior.model, pa.table(table), CrossValidationSpec(folds=20), RUN)
    assert sum(fold.n_test for fold in found.folds) == 400
    assert found.elpd == pytest.approx(fitted.result.criteria.elpd_loo, abs=2)
    assert found.elpd_se == pytest.approx(fitted.result.criteria.elpd_loo_se, rel=0.05)


def test_a_census_is_checked_and_cross_validated_without_being_written_out():
    table = {"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [6e8, 2e8, 3e8, 3e8]}
    fitted = fit_of(table, "y ~ x", family="binomial", weights="n")
    mean = check(fitted.posterior, pa.table(table), CheckSpec(), RUN).statistics["mean"]
    assert (mean.observed, mean.p_value) == (pytest.approx(5 / 14), pytest.approx(0.5, abs=0.05))
    # Once from the posterior, and once from the replicate's own noise.
    assert mean.sd == pytest.approx(np.sqrt(2 * (8e8 * 3 / 16 + 6e8 / 4)) / 14e8, rel=0.06)
    found = cross_validate(fitted.posterior.model, pa.table(table), CrossValidationSpec(), RUN)
    assert found.elpd == pytest.approx(fitted.result.criteria.elpd_loo, abs=6)


def test_a_comparison_ranks_as_it_does_on_the_rows(rng):
    table, rows = both_forms(rng, "poisson")
    short, long = (
        compared(data, *(fit_of(data, formula, family="poisson", **more) for formula in ("y ~ 1", "y ~ x")))
        for data, more in ((table, {"weights": "n"}), (rows, {}))
    )
    assert short.models[0].formula == "y ~ x"
    for name in ("elpd_diff", "elpd_diff_se", "stacking_weight"):
        assert getattr(short.models[1], name) == pytest.approx(getattr(long.models[1], name), abs=0.2), name


def test_a_repaired_row_leaves_out_one_copy_only(rng):
    y = np.append(rng.poisson(4, 20), [60, 60, 2])
    rows = {"y": y, "apart": 1 * (np.arange(23) >= 20)}
    table = {name: np.delete(values, 20) for name, values in rows.items()} | {"n": [1] * 20 + [2, 1]}
    short, long = (
        fit_of(table, "y ~ apart", family="poisson", weights="n"),
        fit_of(rows, "y ~ apart", family="poisson"),
    )
    assert short.result.criteria.loo_repaired >= 2
    np.testing.assert_allclose(
        short.pointwise["elpd_loo"].to_numpy()[-2:] / [2, 1],
        long.pointwise["elpd_loo"].to_numpy()[-2:],
        atol=0.3,
    )


def test_overdispersion_counts_the_copies():
    table = {"y": [0, 1, 2, 3, 9], "n": [140, 110, 40, 10, 1]}
    assert not fit_of(table, "y ~ 1", family="poisson", weights="n").result.warnings[1:]
    table["n"] = [300, 40, 40, 40, 40]
    assert codes(fit_of(table, "y ~ 1", family="poisson", weights="n").result) == ["overdispersion"]

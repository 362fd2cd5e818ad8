"""What the report says, and how it is served."""

import subprocess
import sys

import numpy as np
import pytest

from postfit_api.report.numbers import percent, precise
from postfit_engine.families.table import FAMILY_MODULES

RANDOM = np.random.default_rng(0)
DATA = {
    "y": (1 + RANDOM.poisson(3, 48)).tolist(),
    "event": RANDOM.choice(["no", "yes"], 48).tolist(),
    "x": RANDOM.normal(size=48).tolist(),
    "n": [20] * 48,
    "g": list("abcdef") * 8,
}


@pytest.fixture
def report(http, job):
    def fetch(formula, data=DATA, **fields):
        fit = job("/fits", **{"data": data, "formula": formula, "sampler": {"seed": 1}} | fields)
        response = http.get(f"/fits/{fit['id']}/report")
        assert response.status_code == 200, response.text
        return response.text

    return fetch


@pytest.mark.parametrize("family", FAMILY_MODULES)
def test_every_family_has_a_report(report, family):
    page = report("y ~ x + (1 | g)", family=family, trials="n" if family == "binomial" else None)
    assert "Shrinkage by g" in page
    assert page.count("<img") == 7


@pytest.mark.parametrize(
    ("formula", "fields", "words"),
    [
        ("y ~ 1", {}, "Forest plot"),
        ("event ~ x", {"family": "binomial"}, "pooled by fitted probability"),
        ("I(y < 0) ~ x", {"family": "binomial"}, "pooled by fitted probability"),
        ("y ~ 0 + (1 | g)", {"known_sd": "n"}, "Shrinkage by g"),
        ("y ~ x", {"variance_by": "g", "weights": "n"}, "<h3>sigma</h3>"),
        ("y ~ x + g", {"priors": {"coefficients": {"type": "lasso", "rate": 0.25}}}, "rate 0.25"),
        ("I(1e12 + y) ~ I(x / 1e9)", {}, "1,000,000,000,00"),
    ],
)
def test_unusual_models(report, formula, fields, words):
    assert words in report(formula, **fields)


def test_dropped_rows_are_left_out_and_mentioned(report):
    page = report("y ~ x + (1 | g)", data=DATA | {"y": [None, *DATA["y"][1:]], "x": [*DATA["x"][:-1], None]})
    assert '<p class="warning">' in page
    assert "<dt>rows</dt><dd>46</dd>" in page


def test_a_fit_that_did_not_converge_draws_no_conclusions(report):
    page = report("y ~ x", sampler={"seed": 1, "draws": 10})
    assert "Do not rely on this fit" in page
    assert "The model accounts for" not in page


def test_only_comparisons_among_analyses_have_reports(http, job):
    fit = job("/fits", data=DATA, formula="y ~ x")
    contrast = job(f"/fits/{fit['id']}/contrasts", expressions={"twice": "2 * x"})
    response = http.get(f"/analyses/{contrast['id']}/report")
    assert response.status_code == 404
    assert "only a comparison" in response.json()["detail"]


def test_reports_go_on_after_the_renderer_dies(report, embedded):
    report("y ~ 1")
    ours = embedded.api.family()
    [renderer] = [p for p in ours if p.status() != "zombie" and "--multiprocessing-fork" in p.cmdline()]
    renderer.kill()
    assert "The fit converged" in report("y ~ 1")


def test_the_api_loads_no_plotting_or_hdf5_library():
    program = "import sys, postfit_api.app; print(sorted({'matplotlib', 'h5py'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("value", "sd", "text"),
    [
        (1234.5678, 0.5, "1,234.57"),
        (1234.5678, 250, "1,235"),
        (-0.0001, 0.5, "0.00"),
        (-1.23456e-9, 2e-11, "−1.235e−09"),
        (3.0, 0.0, "3"),
        (None, 1.0, "–"),
    ],
)
def test_numbers_are_as_precise_as_their_uncertainty(value, sd, text):
    assert precise(value, sd) == text


def test_no_probability_is_shown_as_certain():
    assert [percent(share) for share in (0.0, 0.006, 0.5, 0.994, 1.0)] == ["<1%", "1%", "50%", "99%", ">99%"]

"""Every format holds the same draws as the JSON, and the tools that people use can read it."""

import csv
import io

import arviz
import numpy as np
import pyarrow.parquet
import pytest

SUBJECTS = ["Åsa", "b, c", "d/e", 'f"', "=g", "h"]
AWKWARD = ["=1+1", "+x", "-x", "@x", "chain", "a/b", "a∕b", 'say "hi", twice', "x" * 300]


def fit(http, data, formula, **sampler):
    body = {"data": data, "formula": formula, "sampler": {"seed": 1, "chains": 3, "draws": 50} | sampler}
    job = http.post("/fits", json=body, headers={"Prefer": "wait=100"}).json()
    assert job["status"] == "succeeded", job
    return job


def export(http, job, **query):
    return http.get(f"/fits/{job['id']}/draws", params=query).raise_for_status()


def draws_of(http, job, **query):
    return {name: np.array(chains) for name, chains in export(http, job, **query).json()["draws"].items()}


def as_table(http, job, format, **query):
    content = export(http, job, format=format, **query).content
    if format == "parquet":
        return pyarrow.parquet.read_table(io.BytesIO(content)).to_pydict()
    header, *rows = csv.reader(io.StringIO(content.decode()))
    return dict(zip(header, np.array(rows, float).T, strict=True))


@pytest.fixture
def as_arviz(http, tmp_path):
    def load(job, **query):
        path = tmp_path / "draws.nc"
        path.write_bytes(export(http, job, format="netcdf", **query).content)
        return arviz.from_netcdf(path)

    return load


@pytest.fixture(scope="module")
def grouped(http):
    random = np.random.default_rng(0)
    data = {"y": random.normal(size=60).tolist(), "x": random.normal(size=60).tolist(), "who": SUBJECTS * 10}
    return fit(http, data, "y ~ x + (x | who)")


@pytest.fixture(scope="module")
def awkward(http):
    random = np.random.default_rng(0)
    return fit(http, {name: random.normal(size=40).tolist() for name in ["y", *AWKWARD]}, "y ~ .")


@pytest.fixture(scope="module")
def large(http):
    """Too large for one batch, along the parameters and along the draws."""
    random = np.random.default_rng(0)
    data = {"y": random.normal(size=900).tolist(), "g": list(range(300)) * 3}
    return fit(http, data, "y ~ (1 | g)", draws=1200)


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize("which", ["grouped", "large"])
def test_tables_hold_the_draws_exactly(http, request, which, format):
    job = request.getfixturevalue(which)
    draws, table = draws_of(http, job), as_table(http, job, format)
    assert list(table) == ["chain", "draw", *draws]
    chain, draw = np.indices(draws["sigma"].shape)
    for name, values in ({"chain": chain, "draw": draw} | draws).items():
        np.testing.assert_array_equal(table[name], values.ravel())


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_chosen_parameters_come_in_the_order_asked(http, grouped, format):
    table = as_table(http, grouped, format, parameters="sigma,Intercept")
    assert list(table) == ["chain", "draw", "sigma", "Intercept"]
    np.testing.assert_array_equal(table["sigma"], draws_of(http, grouped)["sigma"].ravel())


@pytest.mark.parametrize(("format", "suffix"), [("csv", "csv"), ("parquet", "parquet"), ("netcdf", "nc")])
def test_files_are_streamed_and_named(http, grouped, format, suffix):
    headers = export(http, grouped, format=format).headers
    assert headers["transfer-encoding"] == "chunked"
    assert headers["content-disposition"] == f'attachment; filename="draws-{grouped["id"]}.{suffix}"'


def test_no_name_is_a_spreadsheet_formula(http, awkward):
    header = list(as_table(http, awkward, "csv"))
    assert len(header) == len(AWKWARD) + 4
    assert {"'=1+1", "'+x", "'-x", "'@x", "`chain`", 'say "hi", twice'} <= set(header)
    assert not any(name.startswith(tuple("=+-@")) for name in header)


def test_arviz_sees_chains_draws_and_groups(http, grouped, as_arviz):
    draws, posterior = draws_of(http, grouped), as_arviz(grouped).posterior
    assert dict(posterior.sizes) == {"chain": 3, "draw": 50, "who": 6}
    assert list(posterior["who"].values) == sorted(SUBJECTS)
    np.testing.assert_array_equal(posterior["sd(x|who)"], draws["sd(x|who)"])
    for subject in SUBJECTS:
        np.testing.assert_array_equal(posterior["x|who"].sel(who=subject), draws[f"x|who[{subject}]"])


def test_arviz_agrees_with_the_summary(grouped, as_arviz):
    summary = arviz.summary(as_arviz(grouped), round_to="none")
    for estimate in grouped["result"]["parameters"]:
        assert summary.loc[estimate["name"], "mean"] == pytest.approx(estimate["mean"])


def test_netcdf_joins_its_batches(http, large, as_arviz):
    draws, effects = draws_of(http, large), as_arviz(large).posterior["Intercept|g"]
    expected = [draws[f"Intercept|g[{level}]"] for level in effects["g"].values]
    assert len(expected) == 300
    np.testing.assert_array_equal(effects, np.stack(expected, axis=-1))


def test_netcdf_keeps_the_labels_of_chosen_levels(http, grouped, as_arviz):
    posterior = as_arviz(grouped, parameters=["Intercept|who", "x|who[h]"]).posterior
    slopes = posterior["x|who"]
    assert posterior["Intercept|who"].shape == (3, 50, 6)
    assert list(slopes[slopes.dims[-1]].values) == ["h"]
    np.testing.assert_array_equal(slopes[..., 0], draws_of(http, grouped)["x|who[h]"])


def test_netcdf_keeps_names_that_it_cannot_use(http, awkward, as_arviz):
    variables = as_arviz(awkward).posterior.data_vars.values()
    np.testing.assert_equal({v.attrs["long_name"]: v.values for v in variables}, draws_of(http, awkward))


def test_netcdf_gathers_many_coefficients(http, as_arviz):
    data = {"y": np.random.default_rng(0).normal(size=500).tolist(), "f": list(range(250)) * 2}
    job = fit(http, data, "y ~ factor(f)")
    posterior = as_arviz(job).posterior
    assert set(posterior.data_vars) == {"coefficients", "sigma"}
    chosen = posterior["coefficients"].sel(coefficient="factor(f)[77]")
    np.testing.assert_array_equal(chosen, draws_of(http, job)["factor(f)[77]"])

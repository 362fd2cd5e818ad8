"""The client against a real service."""

import signal
import subprocess
import sys
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from postfit import Client, ConvergenceWarning, JobFailed, PostfitError
from postfit.client import results

rng = np.random.default_rng(1)
X = rng.normal(size=60)
GROUP = np.repeat(list("abcdef"), 10)
DATA = {"y": 1 + 2 * X + np.repeat(rng.normal(size=6), 10) + 0.3 * rng.normal(size=60), "x": X, "g": GROUP}
ENDLESS = {"family": "student_t", "method": "nuts", "thin": 10_000}


@pytest.fixture(scope="module")
def client(service_url):
    with Client(service_url) as client:
        yield client


@pytest.fixture(scope="module")
def line(client):
    return client.fit("y ~ x", DATA, seed=1, name="line")


@pytest.fixture(scope="module")
def grouped(client):
    return client.fit("y ~ x + (1 | g)", DATA, seed=1)


def test_importing_it_loads_no_server_engine_or_frame_code():
    code = "from postfit import Client; import sys; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {name for name in loaded if name.startswith("postfit")} == {"postfit"}
    assert not loaded & {"fastapi", "celery", "sqlalchemy", "numba", "numpy", "pandas", "pyarrow"}


def test_a_fit_finds_the_slope_and_prints_it(line):
    slope = np.polyfit(X, DATA["y"], 1)[0]
    assert line["x"].mean == pytest.approx(slope, abs=0.1 * line["x"].sd)
    assert f"{line['x'].mean:.4f}" in next(row for row in str(line).splitlines() if row.split()[:1] == ["x"])


@pytest.mark.parametrize("form", ["pandas", "polars", "rows", "file", "dataset"])
def test_every_form_of_data_gives_the_same_draws(client, line, tmp_path, form):
    frame = pd.DataFrame(DATA)
    frame.to_csv(tmp_path / "data.csv")
    data = {
        "pandas": lambda: frame.astype({"g": "category"}),
        "polars": lambda: pl.DataFrame(DATA).with_columns(pl.col("g").cast(pl.Categorical)),
        "rows": lambda: frame.to_dict("records"),
        "file": lambda: tmp_path / "data.csv",
        "dataset": lambda: client.upload(frame),
    }[form]()
    assert client.fit("y ~ x", data, seed=1).parameters == line.parameters


@pytest.mark.parametrize("copies", [1, 200])
def test_awkward_columns_mean_the_same_in_a_small_frame_and_a_large_one(client, copies):
    frame = pd.DataFrame(
        {
            "y": [np.nan, *DATA["y"][1:]],
            "n": pd.array([1, None, *range(58)], dtype="Int64"),
            "cyl": pd.Categorical([4, 6, 8] * 20),
            "case": ["a", "A"] * 30,
            "mixed": [1.5, "oops", None] * 20,
            "lists": [[1, 2]] * 60,
        }
    )
    fit = client.fit("y ~ n + cyl + case", pd.concat([frame] * copies), seed=1)
    assert list(fit.parameters) == ["Intercept", "n", "cyl[6]", "cyl[8]", "case[a]", "sigma"]
    assert fit.result.n_dropped == 2 * copies
    fit.delete()
    with pytest.raises(PostfitError, match="no dataset"):
        client.get_dataset(fit.request["dataset_id"])


ORDER = {"text": ["control", "case"], "integers": [30, 4], "floats": [0.5, 0.1], "truth": [True, False]}


@pytest.mark.parametrize("kind", ORDER)
def test_declared_categories_keep_their_order(client, kind):
    first, second = ORDER[kind]
    frame = pd.DataFrame({"y": [1.0, 1.2, 5.0, 5.3, 9.0], "g": [first, first, second, second, None]})
    frame["g"] = pd.Categorical(frame["g"], ORDER[kind], ordered=True)
    fit = client.fit("y ~ g", frame)
    assert fit.result.classical["coefficients"][1]["estimate"] == pytest.approx(4.05)
    assert fit.predict({"g": [second]}).mean == fit.predict(frame.iloc[2]).mean
    assert client.upload(frame).columns[1].categories == "ordered"


def test_polars_types(client):
    words = ["z", "z", "b", "b", "a", "a"]
    frame = pl.DataFrame(
        {
            "y": [1.0, 1.2, 5.0, 5.3, 2.0, 2.1],
            "enum": pl.Series(words, dtype=pl.Enum(["b", "z", "a"])),
            "plain": pl.Series(words, dtype=pl.Categorical),
            "id": pl.Series([2**100 + ord(word) for word in words], dtype=pl.Int128),
            "wide": pl.Series(range(6), dtype=pl.Int128),
            "dose": pl.Series([0.1, 0.7] * 3, dtype=pl.Float32),
        }
    )
    for term, names in [
        ("enum", ["enum[z]", "enum[a]"]),
        ("plain", ["plain[b]", "plain[z]"]),
        ("factor(id)", [f"factor(id)[{2**100 + ord(word)}]" for word in "bz"]),
        ("wide + factor(dose)", ["wide", "factor(dose)[0.7]"]),
    ]:
        assert list(client.fit(f"y ~ {term}", frame).parameters)[1:-1] == names


def test_a_row_or_a_column_of_a_frame_is_new_data(line):
    frame = pd.DataFrame(DATA)
    expected = line.predict(frame, type="mean").mean
    assert line.predict(frame.iloc[3], type="mean").mean == pytest.approx(expected[3:4])
    assert line.predict(frame["x"], type="mean").mean == expected


def test_what_an_upload_assumed_reaches_the_fit_and_the_prediction(client, line):
    fit = client.fit("y ~ town", "y,town\n1,Málaga\n2,Málaga\n4,León\n6,León\n".encode("cp1252"))
    assert "encoding" in [notice.code for notice in fit.result.warnings]
    found = line.predict(b"Title\n\nx,z\n0,5\n,\n1,7\n", type="mean")
    assert found.mean == line.predict({"x": [0, None, 1]}, type="mean").mean
    assert "title_skipped" in [notice.code for notice in found.warnings]


def test_typed_and_declared_columns_serve_every_analysis(client, tmp_path):
    frame = pd.DataFrame(DATA).assign(plot=["1.1", "1.10", "2.5"] * 20, fold=[0.5, 1.5] * 30)
    frame["g"] = pd.Categorical(frame["g"], list("fedcba"))
    for data in (frame.to_csv(index=False).encode(), frame):
        fit = client.fit("y ~ x + g + (1 | plot)", data)
        assert [fold.n_test for fold in fit.cross_validate(group_by="plot").folds] == [20] * 3
        assert [fold.fold for fold in fit.cross_validate(fold_column="fold").folds] == ["0.5", "1.5"]
        assert fit.check("mean")["mean"].observed == pytest.approx(DATA["y"].mean())
        assert "Intercept|plot[1.10]" in fit.summary()
        assert "g[b]" in fit.save_report(tmp_path / "report.html").read_text()


def test_dates_keep_their_meaning(client):
    days = [date(2024, 1, 1) + timedelta(day) for day in range(60)]
    fit = client.fit("y ~ days(d)", {"y": DATA["y"] + 3 * np.arange(60), "d": days})
    assert fit["days(d)"].mean == pytest.approx(3, abs=0.1)


def test_durations_are_days_and_intervals_are_levels(client):
    frame = pd.DataFrame(
        {"y": DATA["y"], "wait": pd.to_timedelta(24 * X, "h"), "band": pd.cut([1, 3] * 30, [0, 2, 4])}
    )
    fit = client.fit("y ~ wait + band", frame)
    assert list(fit.parameters) == ["Intercept", "wait", "band[(2, 4]]", "sigma"]
    assert fit["wait"].mean == pytest.approx(2, abs=0.3)


def test_predictions(client, line):
    found = client.predict(line.id, pl.DataFrame({"x": [2.0, None]}), type="mean")
    assert found.mean[0] == pytest.approx(line["Intercept"].mean + 2 * line["x"].mean, abs=0.02)
    assert pd.DataFrame(found.columns).iloc[1].isna().all()


def test_the_other_analyses(client, line, grouped):
    assert line.contrasts({"twice": "2 * x"})["twice"].mean == pytest.approx(2 * line["x"].mean)
    assert line.check("mean")["mean"].observed == pytest.approx(DATA["y"].mean())
    assert [fold.n_test for fold in line.cross_validate(group_by="g").folds] == [10] * 6
    comparison = client.compare([line, grouped.id])
    assert [model.fit_id for model in comparison.models] == [grouped.id, line.id]
    assert "y ~ x + (1 | g)" in str(comparison)


def test_results_beyond_the_first_answer(grouped, tmp_path):
    draws = np.array(grouped.draws("Intercept|g[c]")["Intercept|g[c]"])
    assert grouped["Intercept|g[c]"].mean == pytest.approx(draws.mean())
    assert grouped.summary(level=0.5)["x"].lower > grouped["x"].lower
    assert grouped.diagnostics().converged
    assert sum(grouped.pointwise()["elpd_loo"]) == pytest.approx(grouped.criteria["elpd_loo"])
    assert len(pd.read_csv(grouped.save_draws(tmp_path / "draws.csv", "x"))) == draws.size
    np.testing.assert_array_equal(grouped.to_arviz()["posterior"]["Intercept|g"].sel(g="c"), draws)


def test_errors_carry_the_services_message(client):
    with pytest.raises(PostfitError, match="Did you mean x") as refusal:
        client.fit("y ~ xx", DATA)
    assert refusal.value.status == 422
    with pytest.raises(JobFailed, match=r"log\(x\)") as failure:
        client.fit("y ~ log(x)", DATA)
    with pytest.raises(JobFailed, match=r"log\(x\)"):
        client.get_fit(failure.value.job_id)


def test_a_refused_fit_leaves_no_upload_behind(client, tmp_path):
    (file := tmp_path / "left-behind.csv").write_text("y,x\n1,2\n3,4\n")
    with pytest.raises(PostfitError, match="nothing"):
        client.fit("y ~ nothing", file)
    assert file.name not in [dataset.name for dataset in client.datasets()]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"y": [1, 2], "x": [1]}, "'x' has 1"),
        ({"y": 1.5}, "list"),
        (pd.DataFrame([[1, 2]], columns=["y", "y"]), "two"),
    ],
)
def test_data_that_is_no_table_is_refused_here(client, data, words):
    with pytest.raises((TypeError, ValueError), match=words):
        client.fit("y ~ x", data)


def test_a_fit_that_did_not_converge_warns(client):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert not client.fit("y ~ x", DATA, chains=2, draws=10).converged


def test_a_long_fit_can_be_left_and_cancelled(client):
    pending = client.submit("y ~ x", DATA, **ENDLESS)
    with pytest.raises(TimeoutError):
        pending.wait(timeout=0)
    pending.cancel()
    with pytest.raises(JobFailed, match="cancelled"):
        pending.wait()


@pytest.mark.parametrize("seconds", [0.5, 1.5])
def test_ctrl_c_cancels_the_fit(client, http, seconds):
    name = f"interrupted after {seconds}"
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        with pytest.raises(KeyboardInterrupt):
            client.fit("y ~ x", DATA, name=name, **ENDLESS)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
    jobs = http.get("/fits").json()["fits"]
    assert [job["status"] for job in jobs if job["request"]["name"] == name] == ["cancelled"]


def test_the_typed_answers_match_the_services_schema(http):
    schemas = http.get("/openapi.json").json()["components"]["schemas"]
    for model in results.Answer.__subclasses__():
        assert set(model.model_fields) - {"id"} <= set(schemas[model.__name__]["properties"]), model


def test_a_dict_of_polars_or_sparse_columns(client):
    arm = pl.Series(["case", "control"] * 10, dtype=pl.Enum(["control", "case"]))
    dose = pd.Series(pd.arrays.SparseArray(np.arange(20) % 5 / 2))
    data = {"y": np.random.default_rng(0).normal(size=20), "arm": arm, "dose": dose}
    assert {"arm[case]", "dose"} <= set(client.fit("y ~ arm + dose", data).parameters)

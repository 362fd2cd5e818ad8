"""Every family, prior, analysis, export, upload and report, ranked by distance from a floor."""

import io
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import get_args

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import sqlalchemy as sa
from threadpoolctl import threadpool_limits

from benchmarks.data import simulate
from benchmarks.machine import note
from benchmarks.service import POSTFIT, Json, Refused, Service, columns, median_seconds, serving
from benchmarks.tables import Options, Table, duration, times
from benchmarks.workloads import CHAINS, DRAWS
from postfit import Client
from postfit_core.database import Database
from postfit_core.settings import Settings
from postfit_core.tables import jobs, new_id
from postfit_engine.families.table import FAMILY_MODULES
from postfit_engine.spec.priors import CoefficientPrior

PRIORS = [prior.model_fields["type"].default for prior in get_args(get_args(CoefficientPrior)[0])]
KEPT = CHAINS * DRAWS
JOB_SECONDS = 60  # a slower case is reported as out of time
GROUPED = "y ~ . + (1 | g)"
STORED_FITS = 100_000

timed = partial(median_seconds, budget=0.3, most=7)


@dataclass(frozen=True)
class Case:
    title: str
    seconds: float
    floor: float
    remark: str = ""


@cache
def _health(service: Service) -> float:
    return median_seconds(lambda: service.call("GET", "/health"), most=50)


@cache
def _least_job(service: Service) -> float:
    return service.fit_seconds(
        {"data": columns(simulate(10, 1)), "formula": "y ~ 1", "sampler": {"draws": 200}}
    )


@cache
def _pass_seconds(width: int) -> tuple[float, float]:
    """NumPy's time to take one row's linear predictor through exp at every draw, and to sort the draws."""
    random = np.random.default_rng(0)
    x, draws, eta = random.random((32, width)) / width, random.random((width, KEPT)), np.empty((32, KEPT))
    with threadpool_limits(1):
        block = timed(lambda: np.exp(np.matmul(x, draws, out=eta), out=eta))
    return block / 32, timed(lambda: np.sort(draws[0]))


def _job_floor(service: Service, rows: int, width: int, parameters: int = 0) -> float:
    a_row, a_parameter = _pass_seconds(width)
    return _least_job(service) + rows * a_row + parameters * a_parameter


def _fit(service: Service, title: str, table: pd.DataFrame, formula: str = "y ~ .", **fields: object) -> Case:
    title = f"fit: {title}, {len(table):,} rows"
    try:
        fits = service.fits({"dataset_id": service.store(table), "formula": formula, **fields}, 0.3, 5)
    except Refused as error:
        return Case(title, float("inf"), 1, str(error))
    fit = min(fits, key=lambda fit: fit.seconds)
    width = len(fit.result["parameters"])
    step, spent = max(fit.result["timings"].items(), key=lambda item: item[1])
    remark = f"`{fit.result['method']}`, {spent / fit.seconds:.0%} in {step}"
    floor = _job_floor(service, len(table), width, width + (table["g"].nunique() if "|" in formula else 0))
    return Case(
        title, fit.seconds, floor, remark + ("" if fit.result["converged"] else ", **not converged**")
    )


def families(service: Service) -> Iterator[Case]:
    for family in FAMILY_MODULES:
        for rows, groups in ((200, 10), (10_000, 200)):
            yield _fit(service, family, simulate(rows, 8, family), family=family)
            table = simulate(rows, 3, family, groups=groups)
            yield _fit(service, f"{family} in {groups} groups", table, GROUPED, family=family)


def priors(service: Service) -> Iterator[Case]:
    for name in PRIORS:
        chosen = {"coefficients": {"type": name} | ({"sd": 1} if name == "normal" else {})}
        for family in ("gaussian", "binomial"):
            for rows, width in ((200, 8), (3000, 60)):
                table = simulate(rows, width, family, nonzero=4)
                yield _fit(
                    service, f"{family}, {name} prior, {width} columns", table, family=family, priors=chosen
                )


def shapes(service: Service) -> Iterator[Case]:
    fit = partial(_fit, service)
    for family in ("gaussian", "binomial"):
        yield fit(f"{family}, 300 columns", simulate(2000, 300, family), family=family)
        yield fit(f"{family}, 300 columns", simulate(100, 300, family), family=family)
        table = simulate(5000, 2, family, groups=300)
        yield fit(f"{family}, a factor of 300 levels", table, "y ~ x1 + factor(g)", family=family)
        table = simulate(5000, 2, family, groups=300, unbalanced=True)
        yield fit(f"{family}, 300 unbalanced groups", table, GROUPED, family=family)
        table = simulate(3000, 2, family, groups=60).assign(h=np.arange(3000) % 25)
        yield fit(f"{family}, correlated slopes", table, "y ~ x1 + x2 + (x1 | g)", family=family)
        yield fit(f"{family}, crossed groups", table, "y ~ x1 + (1 | g) + (1 | h)", family=family)
        yield fit(f"{family}, splines", table, "y ~ ns(x1, 8) * bs(x2, 4)", family=family)
    yield fit("binomial, rare events", simulate(20_000, 8, "binomial", intercept=-7), family="binomial")
    for link in ("probit", "cloglog"):
        yield fit(f"binomial, {link}", simulate(10_000, 8, "binomial"), family="binomial", link=link)
    yield fit("a variance for each of 100 groups", simulate(3000, 2, groups=100), GROUPED, variance_by="g")
    table = simulate(500, 2).assign(g=np.arange(500), se=0.5)
    yield fit("meta-analysis", table, "y ~ x1 + (1 | g)", known_sd="se")
    lags = np.abs(np.subtract.outer(np.arange(500), np.arange(500)))
    yield fit("correlated errors", simulate(500, 3), error_correlation=(0.6**lags).tolist())


@cache
def _examples(service: Service) -> list[tuple[str, Json, pd.DataFrame, str]]:
    """Finished fits to analyse: a title, the request, its table and the fit's id."""
    found = []
    for family in ("gaussian", "binomial"):
        for rows, groups in ((200, 0), (20_000, 0), (2000, 100)):
            table = simulate(rows, 8, family, groups=groups)
            body = {
                "dataset_id": service.store(table),
                "formula": GROUPED if groups else "y ~ .",
                "family": family,
            }
            title = f"{family}, {rows:,} rows" + (f" in {groups} groups" if groups else "")
            found.append((title, body, table, service.fit(body).id))
    return found


def analyses(service: Service) -> Iterator[Case]:
    for title, body, table, fit_id in _examples(service):
        rival = service.fit(body | {"formula": f"{body['formula']} - x1"})
        one_pass, here = _job_floor(service, len(table), 9), f"/fits/{fit_id}"
        new = {"dataset_id": body["dataset_id"]}
        for name, path, request, floor in (
            *(
                (f"predict {kind}", f"{here}/predictions", new | {"type": kind}, one_pass)
                for kind in ("response", "mean")
            ),
            (
                "contrast",
                f"{here}/contrasts",
                {"expressions": {"ratio": "exp(x1 - x2)"}},
                _least_job(service),
            ),
            ("check", f"{here}/checks", {}, one_pass),
            ("cross-validate", f"{here}/cross-validations", {"folds": 5}, 5 * rival.seconds),
            ("compare", "/comparisons", {"fits": [fit_id, rival.id]}, 2 * one_pass),
        ):
            yield Case(f"{name}: {title}", timed(partial(service.job, path, request)), floor)


def _draws_as_arrow(parameters: int) -> pa.Table:
    return pa.table(
        list(np.random.default_rng(0).random((parameters, KEPT))), [f"p{j}" for j in range(parameters)]
    )


def exports(service: Service) -> Iterator[Case]:
    for title, table, formula, parameters in (
        ("10 parameters", simulate(200, 8), "y ~ .", 10),
        ("500 coefficients", simulate(1000, 498), "y ~ .", 500),
        ("2,000 groups", simulate(20_000, 1, groups=2000), GROUPED, 2004),
    ):
        here = f"/fits/{service.fit({'dataset_id': service.store(table), 'formula': formula}).id}"
        values = _draws_as_arrow(parameters)
        arrays = [column.to_numpy() for column in values.columns]
        as_parquet = partial(pyarrow.parquet.write_table, values, use_dictionary=False, compression=None)
        for name, write in (
            ("json", lambda _, arrays=arrays: orjson.dumps(arrays, option=orjson.OPT_SERIALIZE_NUMPY)),
            ("csv", partial(pyarrow.csv.write_csv, values)),
            ("parquet", as_parquet),
            ("netcdf", as_parquet),
        ):
            floor = _health(service) + timed(lambda write=write: write(io.BytesIO()))
            yield Case(
                f"draws as {name}: {title}",
                timed(partial(service.download, f"{here}/draws?format={name}")),
                floor,
            )
        sorts = min(parameters, 1000) * _pass_seconds(9)[1]
        for path, work in (
            ("summary?limit=1000", 0),
            ("summary?limit=1000&level=0.8", sorts),
            ("diagnostics", 0),
        ):
            seconds = timed(partial(service.download, f"{here}/{path}"))
            yield Case(f"{path}: {title}", seconds, _health(service) + parameters * 1e-6 + work)
        yield Case(f"report: {title}", _report_seconds(service, here), _plotting_floor())


def _report_seconds(service: Service, path: str) -> float:
    service.download(f"{path}/report")  # the first of all starts the renderer
    return timed(partial(service.download, f"{path}/report"))


@cache
def _plotting_floor() -> float:
    from matplotlib.figure import Figure

    def draw_empty_panels() -> None:
        figure = Figure()
        figure.subplots(4, 4)
        figure.savefig(io.BytesIO(), format="svg")

    return median_seconds(draw_empty_panels, budget=2, most=3)


def reports(service: Service) -> Iterator[Case]:
    for title, _, _, fit_id in _examples(service):
        yield Case(f"report: {title}", _report_seconds(service, f"/fits/{fit_id}"), _plotting_floor())
    first = _examples(service)[0]
    comparison = service.job(
        "/comparisons", {"fits": [first[3], service.fit(first[1] | {"formula": "y ~ 1"}).id]}
    )
    yield Case(
        "report: a comparison",
        _report_seconds(service, f"/analyses/{comparison['id']}"),
        _plotting_floor() / 16,
    )


def uploads(service: Service) -> Iterator[Case]:
    read_csv = pyarrow.csv.read_csv
    formats: dict[
        str, tuple[Callable[[pd.DataFrame, io.BytesIO], object], Callable[[io.BytesIO], object]]
    ] = {
        "CSV": (partial(pd.DataFrame.to_csv, index=False), read_csv),
        "CSV with decimal commas": (
            partial(pd.DataFrame.to_csv, index=False, sep=";", decimal=","),
            partial(
                read_csv,
                parse_options=pyarrow.csv.ParseOptions(delimiter=";"),
                convert_options=pyarrow.csv.ConvertOptions(decimal_point=","),
            ),
        ),
        "TSV in UTF-16": (
            partial(pd.DataFrame.to_csv, index=False, sep="\t", encoding="utf-16"),
            partial(
                read_csv,
                read_options=pyarrow.csv.ReadOptions(encoding="utf-16"),
                parse_options=pyarrow.csv.ParseOptions(delimiter="\t"),
            ),
        ),
        "aligned text": (
            lambda table, file: file.write(table.to_string(index=False).encode()),
            partial(pd.read_csv, sep=r"\s+"),
        ),
        "xlsx": (partial(pd.DataFrame.to_excel, index=False), partial(pd.read_excel, engine="calamine")),
        "Parquet": (pd.DataFrame.to_parquet, pyarrow.parquet.read_table),
        "JSON": (partial(pd.DataFrame.to_json, orient="records"), lambda file: orjson.loads(file.read())),
    }
    for rows, width in ((100, 8), (30_000, 8), (100, 2000)):
        table = simulate(rows, width, groups=20)
        table["g"] = "site_" + table["g"].astype(str)
        for name, (write, read) in formats.items():
            write(table, file := io.BytesIO())
            content = file.getvalue()
            floor = 2 * _health(service) + timed(lambda read=read, content=content: read(io.BytesIO(content)))
            yield Case(
                f"upload {name}: {rows:,} × {width + 2:,}", timed(partial(service.upload, content)), floor
            )


def callers(service: Service) -> Iterator[Case]:
    client = Client(service.url, progress=False)
    python_starts = timed(partial(subprocess.run, [sys.executable, "-c", "import httpx, typer, rich.table"]))
    engine_loads = timed(
        partial(subprocess.run, [sys.executable, "-c", "import numba, pyarrow, scipy.linalg"])
    )
    for rows in (200, 100_000):
        table, file = simulate(rows, 8), service.directory / "table.csv"
        table.to_csv(file, index=False)
        stored = {"dataset_id": service.store(table)}
        bare = timed(partial(service.store, table)) + service.fit_seconds(stored | {"formula": "y ~ ."}, 0.3)
        fit = client.fit("y ~ .", table)
        predict = timed(partial(service.job, f"/fits/{fit.id}/predictions", stored))
        yield Case(f"client fit: {rows:,} rows", timed(partial(client.fit, "y ~ .", table)), bare)
        yield Case(f"client predict: {rows:,} rows", timed(partial(fit.predict, table)), predict)
        netcdf = timed(partial(service.download, f"/fits/{fit.id}/draws?format=netcdf"))
        fit.to_arviz()  # imports ArviZ
        yield Case(f"client to_arviz: {rows:,} rows", timed(fit.to_arviz), netcdf)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("POSTFIT_")}
        for how, options, floor in (("--url", ["--url", service.url], 0), ("by itself", [], engine_loads)):
            command = [POSTFIT, "fit", file, "y ~ .", *options]
            seconds = timed(
                partial(subprocess.run, command, check=True, capture_output=True, env=environment)
            )
            yield Case(f"command {how}: {rows:,} rows", seconds, python_starts + floor + bare)


def listing(service: Service) -> Iterator[Case]:
    body = {"data": columns(simulate(50, 2)), "formula": "y ~ ."}
    original = [service.fit(body).id for _ in range(50)][-1]
    actions = {
        "list fits": partial(service.download, "/fits?limit=50"),
        "list failed fits": partial(service.download, "/fits?status=failed"),
        "metrics": partial(service.download, "/metrics"),
        "fit": partial(service.job, "/fits", body),
    }
    before = {name: timed(action) for name, action in actions.items()}
    # Copies of one fit's row, since making that many real ones would take half an hour.
    with Database(Settings(data_dir=service.directory, database_url=None)).transaction() as connection:
        row = connection.execute(sa.select(jobs).where(jobs.c.id == original)).one()._asdict()
        connection.execute(jobs.insert(), [row | {"id": new_id()} for _ in range(STORED_FITS)])
    for name, action in actions.items():
        yield Case(f"{name}: {STORED_FITS:,} fits stored", median_seconds(action, most=30), before[name])


PARTS = {
    part.__name__: part
    for part in (families, priors, shapes, analyses, exports, reports, uploads, callers, listing)
}
NAMES = list(PARTS)
SHOWN = 25


def run(options: Options) -> list[Table | str]:
    cases = []
    with serving(limits__job_seconds=JOB_SECONDS) as service:
        for name in filter(options.wants, PARTS):
            try:
                for case in PARTS[name](service):
                    note(f"  {' · '.join(_cells(case))}")
                    cases.append(case)
            except Refused as error:
                cases.append(Case(name, float("inf"), 1, str(error)))
    cases.sort(key=lambda case: -case.seconds / case.floor)
    header, rows = ["Case", "Time", "Floor", "Ratio", ""], [_cells(case) for case in cases]
    middle = cases[len(cases) // 2]
    parts = [
        f"The median of {len(cases)} cases is {times(middle.seconds / middle.floor)} its floor.",
        Table(header, rows[:SHOWN]),
    ]
    if rest := rows[SHOWN:]:
        parts.append(
            f"<details><summary>The other {len(rest)}</summary>\n\n{Table(header, rest)}\n\n</details>"
        )
    return parts


def _cells(case: Case) -> list[str]:
    if case.seconds == float("inf"):
        return [case.title, "**failed**", "", "", case.remark]
    return [
        case.title,
        duration(case.seconds),
        duration(case.floor),
        times(case.seconds / case.floor),
        case.remark,
    ]

"""Large inputs, growth, memory, cores and latency, each against its target."""

import io
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks import data
from benchmarks.machine import CORES, note
from benchmarks.peers.run import race, time_lmer
from benchmarks.sections.peers import answer_text
from benchmarks.service import Fitted, Json, Refused, Service, columns, median_seconds, serving
from benchmarks.tables import Options, Table, duration, megabytes, times, verdict
from benchmarks.workloads import CHAINS, DRAWS, HEADLINE, LARGE, Workload

GIGABYTE = 1e9
JOB_SECONDS = 120  # past every target
PATIENCE_SECONDS = 30
MILLION = 1_000_000
Row = tuple[str, str, str, str, str]  # the measure, Postfit, what it is set against, the target, the verdict
Measure = Callable[[Service, Options], Iterator[Row]]


def _at_most(title: str, seconds: float, floor: float, what: str, target: float, sound: bool = True) -> Row:
    ratio = seconds / floor
    against = f"{times(ratio)} {what} ({duration(floor)})"
    return title, duration(seconds), against, f"≤ {times(target)}", _verdict(ratio <= target, sound)


def _under(title: str, peak: int, limit: float) -> Row:
    return f"{title}: worker's memory", megabytes(peak), "", f"≤ {megabytes(limit)}", verdict(peak <= limit)


def _verdict(met: bool, converged: bool) -> str:
    return verdict(met) if converged else "**did not converge**"


def _stored(service: Service, table: pd.DataFrame, formula: str = "y ~ .", **fields: object) -> Json:
    return {"dataset_id": service.store(table), "formula": formula, **fields}


def _fit_watched(service: Service, body: Json) -> tuple[Fitted, int]:
    fits, peak = service.peak_memory(lambda: service.fits(body, budget=2, most=7))
    return sorted(fits, key=lambda fit: fit.seconds)[len(fits) // 2], peak


def _matrices(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return table.assign(y=1.0).to_numpy(), table["y"].to_numpy()


def _memory_allowance(rows: int, columns: int, parameters: int, draws: int = DRAWS) -> float:
    return 4 * 8 * (rows * columns + CHAINS * draws * parameters) + 0.5 * GIGABYTE


def linear(service: Service, _: Options) -> Iterator[Row]:
    title, table = "linear, 1,000,000 × 50", data.simulate(MILLION, 49)
    x, y = _matrices(table)
    floor = median_seconds(lambda: np.linalg.lstsq(x, y), budget=4, most=3)
    fit, peak = _fit_watched(service, _stored(service, table))
    yield _at_most(title, fit.seconds, floor, "`lstsq`", 10, fit.result["converged"])
    yield _under(title, peak, _memory_allowance(MILLION, 50, 51))


def logistic(service: Service, _: Options) -> Iterator[Row]:
    from statsmodels.api import Logit

    title, table = "logistic, 1,000,000 × 20", data.simulate(MILLION, 19, "binomial")
    x, y = _matrices(table)
    floor = median_seconds(lambda: Logit(y, x).fit(disp=False), budget=4, most=3)
    fit, peak = _fit_watched(service, _stored(service, table, family="binomial"))
    yield _at_most(title, fit.seconds, floor, "statsmodels' `Logit`", 30, fit.result["converged"])
    yield _under(title, peak, _memory_allowance(MILLION, 20, 20))


def insteval(service: Service, options: Options) -> Iterator[Row]:
    title, formula = "InstEval, 73,421 rows in 2,972 × 1,128 groups", "y ~ service + (1 | s) + (1 | d)"
    fit, peak = _fit_watched(service, _stored(service, data.from_r("lme4", "InstEval"), formula))
    if options.postfit_only:
        yield title, duration(fit.seconds), "", "converges", verdict(fit.result["converged"])
    else:
        yield _at_most(
            title, fit.seconds, time_lmer(formula, "InstEval"), "`lmer`", 10, fit.result["converged"]
        )
    yield _under("InstEval", peak, _memory_allowance(73_421, 4, 4105))


def _tenfold(service: Service, title: str, small: Json, large: Json, allowance: float) -> Iterator[Row]:
    before = service.fit_seconds(small)
    fit, peak = _fit_watched(service, large)
    yield _at_most(title, fit.seconds, before, "the smaller", 12, fit.result["converged"])
    yield _under(title, peak, allowance)


def rows(service: Service, _: Options) -> Iterator[Row]:
    for name, family, size in (("linear", "gaussian", 100_000), ("logistic", "binomial", 10_000)):
        small, large = (
            _stored(service, data.simulate(n, 19, family), family=family) for n in (size, 10 * size)
        )
        title = f"{name}, 20 columns, {size:,} → {10 * size:,} rows"
        yield from _tenfold(service, title, small, large, _memory_allowance(10 * size, 20, 21))


def groups(service: Service, _: Options) -> Iterator[Row]:
    small, large = (
        _stored(service, data.simulate(10 * count, 1, groups=count), "y ~ x1 + (1 | g)")
        for count in (500, 5000)
    )
    yield from _tenfold(service, "500 → 5,000 groups of 10", small, large, _memory_allowance(50_000, 3, 5004))


def draws(service: Service, _: Options) -> Iterator[Row]:
    small = _stored(service, data.simulate(5000, 19, "binomial"), family="binomial")
    large = small | {"sampler": {"draws": 10 * DRAWS}}
    allowance = _memory_allowance(5000, 20, 20, 10 * DRAWS)
    yield from _tenfold(service, "logistic, 4,000 → 40,000 draws", small, large, allowance)


def _large_model(workload: Workload) -> Measure:
    def measure(service: Service, options: Options) -> Iterator[Row]:
        fit, peak = _fit_watched(service, workload.request | {"dataset_id": service.store(workload.table)})
        peers = [] if options.postfit_only else race(workload, options.patience or PATIENCE_SECONDS)
        against = "; ".join(f"{peer.tool}, one core: {answer_text(peer)}" for peer in peers)
        yield workload.title, duration(fit.seconds), against, "converges", verdict(fit.result["converged"])
        yield _under(workload.title, peak, 3 * GIGABYTE)

    return measure


def analyses(service: Service, _: Options) -> Iterator[Row]:
    table = data.simulate(100_000, 9)
    fit = service.fit(_stored(service, table))
    one_row = {"data": columns(table.drop(columns="y").head(1))}
    health = median_seconds(lambda: service.call("GET", "/health"), most=200)
    predict = median_seconds(lambda: service.job(f"/fits/{fit.id}/predictions", one_row), most=200)
    yield _at_most("predicting one row", predict, health, "`GET /health`", 10)
    for title, kind, body in (
        (
            "predicting 1,000,000 rows",
            "predictions",
            {"dataset_id": service.store(data.simulate(MILLION, 9))},
        ),
        ("checking a fit of 100,000 rows", "checks", {}),
    ):
        start = time.perf_counter()
        _, peak = service.peak_memory(
            lambda kind=kind, body=body: service.job(f"/fits/{fit.id}/{kind}", body)
        )
        yield _under(f"{title}, in {duration(time.perf_counter() - start)}", peak, 2 * GIGABYTE)


def upload(service: Service, _: Options) -> Iterator[Row]:
    file = io.BytesIO()
    pyarrow.csv.write_csv(pa.Table.from_pandas(data.simulate(530_000, 19)), file)
    content = file.getvalue()
    floor = median_seconds(lambda: pyarrow.csv.read_csv(pa.BufferReader(content)), budget=2, most=5)
    seconds = median_seconds(lambda: service.upload(content), budget=4, most=5)
    yield _at_most(f"uploading a CSV of {megabytes(len(content))}", seconds, floor, "Arrow's reader", 3)
    with ThreadPoolExecutor(1) as pool:
        uploading, waits = pool.submit(service.upload, content), []
        while not uploading.done():
            waits.append(median_seconds(lambda: service.call("GET", "/health"), most=1))
            time.sleep(0.005)
        uploading.result()
    longest = max(waits)
    yield "slowest `GET /health` meanwhile", duration(longest), "", "≤ 250 ms", verdict(longest <= 0.25)


def cores(_: Service, __: Options) -> Iterator[Row]:
    if len(CORES) < 2:
        return
    mid, large = data.simulate(10_000, 19, "binomial"), data.simulate(100_000, 19, "binomial")

    def queue(service: Service) -> float:
        body = _stored(service, mid, family="binomial")
        service.fit(body)
        return median_seconds(
            lambda: [
                service.finish(job) for job in [service.submit("/fits", body, wait=False) for _ in range(16)]
            ],
            budget=4,
        )

    def alone(service: Service) -> float:
        return service.fit_seconds(_stored(service, large, family="binomial"), budget=4)

    # With one thread a job and no quick lane, the count of workers is all that differs.
    with serving(workers=1, threads=1, quick_seconds=0) as service:
        one_worker, one_thread = queue(service), alone(service)
    with serving(workers=2, threads=1, quick_seconds=0) as service:
        two_workers = queue(service)
    with serving() as service:
        all_threads = alone(service)
    for title, seconds, before, what, target in (
        ("16 queued fits on two workers", two_workers, one_worker, "one worker", 1.7),
        (f"one large fit on {len(CORES)} idle cores", all_threads, one_thread, "one thread", 1.2),
    ):
        against = f"{times(before / seconds)} as fast as {what} ({duration(before)})"
        yield title, duration(seconds), against, f"≥ {times(target)}", verdict(before / seconds >= target)


def restart(_: Service, __: Options) -> Iterator[Row]:
    for workload in (workload for workload in HEADLINE if workload.name in ("boston", "wells", "cbpp")):
        body = workload.request | {"data": columns(workload.table)}
        with serving() as service:
            first, *warm = (service.fit(body).seconds for _ in range(10))
        yield _at_most(f"first fit after a start: {workload.title}", first, median(warm), "a warm one", 3)


MEASURES: dict[str, Measure] = {
    "million-linear": linear,
    "million-logistic": logistic,
    **{
        measure.__name__: measure
        for measure in (insteval, rows, groups, draws, analyses, upload, cores, restart)
    },
    **{workload.name: _large_model(workload) for workload in LARGE},
}
NAMES = list(MEASURES)


def run(options: Options) -> list[Table]:
    table = Table(["Measure", "Postfit", "Beside", "Target", ""])
    with serving(limits__job_seconds=JOB_SECONDS) as service:
        for name in filter(options.wants, MEASURES):
            start = time.monotonic()
            try:
                for row in MEASURES[name](service, options):
                    table.add(*row)
            except Refused as error:
                table.add(name, str(error), "", "", "**failed**")
            note(f"{name} took {time.monotonic() - start:.0f} s")
    return [table]

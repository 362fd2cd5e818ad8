"""Estimates of time and memory beside what jobs take, on one core."""

import ctypes
import multiprocessing
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pydantic_core
from threadpoolctl import threadpool_limits

from benchmarks.data import simulate
from benchmarks.tables import Options, Table, duration, megabytes, times
from postfit_core.chunks import table_from_bytes, table_to_bytes
from postfit_core.fits import fit_parts
from postfit_engine import cost
from postfit_engine.admission import DEFAULT_FOLDS, check_fit
from postfit_engine.analyses.checks import check
from postfit_engine.analyses.contrasts import contrast
from postfit_engine.analyses.cross_validation import cross_validate
from postfit_engine.analyses.predictions import predict
from postfit_engine.design.size import UnreadTable, measure
from postfit_engine.fitted import Posterior
from postfit_engine.fitting import fit
from postfit_engine.precompile import compile_kernels
from postfit_engine.run import Run
from postfit_engine.spec.analyses import CheckSpec, ContrastSpec, CrossValidationSpec, PredictionSpec
from postfit_engine.spec.model import ModelSpec

RUN = Run()
_NOTABLE_BYTES = 50e6  # below this, a ratio says nothing that matters


class Usage(NamedTuple):
    seconds: float  # of the processor
    memory_bytes: int  # the rise of the resident set's high-water mark


@dataclass(frozen=True)
class Case:
    name: str
    rows: int
    predictors: int
    formula: str = "y ~ ."
    family: str = "gaussian"
    levels: dict[str, int] = field(default_factory=dict)  # of the text columns, which are crossed at random
    prior: str = "weak"
    sampler: dict = field(default_factory=dict)
    variance_by: str | None = None
    correlated_errors: bool = False
    analyses: tuple[str, ...] = ()
    new_rows: int = 20_000

    def table(self, rows: int) -> pa.Table:
        first = next(iter(self.levels.values()), 0)
        frame = simulate(rows, self.predictors, self.family, groups=first, nonzero=min(self.predictors, 20))
        random = np.random.default_rng(0)
        codes = {name: random.integers(count, size=rows) for name, count in self.levels.items()}
        codes |= {next(iter(codes)): frame.pop("g").to_numpy()} if codes else {}
        if self.family == "gaussian" and "h" in codes:
            frame["y"] += random.normal(0, 0.7, self.levels["h"])[codes["h"]]
        columns = {name: frame[name].to_numpy() for name in frame}
        return pa.table(columns | {name: pa.array(code).cast(pa.string()) for name, code in codes.items()})

    def spec(self) -> ModelSpec:
        lags = np.abs(np.subtract.outer(*[np.arange(self.rows * self.correlated_errors)] * 2))
        return ModelSpec(
            formula=self.formula,
            family=self.family,
            priors={"coefficients": {"type": self.prior}},
            sampler={"seed": 1} | self.sampler,
            variance_by=self.variance_by,
            error_correlation=(0.6**lags).tolist() or None,
        )


ALL = ("prediction", "contrast", "check", "cross-validation")
FACTOR, GROUPS, CROSSED = "y ~ factor(g)", "y ~ x1 + (1 | g)", "y ~ x1 + (1 | g) + (1 | h)"
CASES = (
    Case("linear_small", 200, 3, analyses=ALL, new_rows=1),
    Case("linear_medium", 20_000, 30, analyses=ALL),
    Case("linear_million", 1_000_000, 50),
    Case("linear_long", 2_000_000, 2, analyses=("prediction",), new_rows=500_000),
    Case("linear_wide", 300, 3000),
    Case("linear_many_draws", 8, 1, sampler={"chains": 16, "draws": 1_000_000}, analyses=ALL[:3], new_rows=5),
    Case("linear_many_values", 200, 60, sampler={"draws": 100_000}),
    Case("ridge", 50_000, 100, prior="ridge"),
    Case("factor_200", 500_000, 1, FACTOR, levels={"g": 200}),
    Case("factor_by_number", 200_000, 1, "y ~ factor(g) * x1", levels={"g": 100}),
    Case("factor_without_intercept", 200_000, 1, "y ~ 0 + factor(g)", levels={"g": 200}),
    Case("factor_1500", 6000, 1, FACTOR, levels={"g": 1500}),
    Case("correlated_errors", 2000, 3, correlated_errors=True, analyses=("check",)),
    Case("logistic_small", 200, 3, family="binomial"),
    Case("logistic_medium", 20_000, 30, family="binomial", analyses=ALL),
    Case("logistic_long", 400_000, 20, family="binomial"),
    Case("logistic_many_draws", 100, 3, family="binomial", sampler={"draws": 500_000}),
    Case("logistic_thinned", 2000, 5, family="binomial", sampler={"thin": 100}),
    Case("logistic_wide", 2000, 300, family="binomial"),
    Case("logistic_factor", 10_000, 1, FACTOR, "binomial", {"g": 200}),
    Case("logistic_nuts", 20_000, 30, family="binomial", sampler={"method": "nuts"}),
    Case("logistic_gamerman", 3000, 5, family="binomial", sampler={"method": "gamerman"}),
    Case("poisson_gamerman", 10_000, 30, family="poisson", sampler={"method": "gamerman", "draws": 300}),
    Case("student", 50_000, 5, family="student_t"),
    Case("negative_binomial", 50_000, 5, family="negative_binomial"),
    Case("groups_small", 200, 1, GROUPS, levels={"g": 10}),
    Case("groups_10000", 200_000, 1, GROUPS, levels={"g": 10_000}, analyses=ALL[:3]),
    Case("groups_long", 500_000, 10, "y ~ . - g + (1 | g)", levels={"g": 100}),
    Case("groups_thinned", 2000, 1, GROUPS, levels={"g": 100}, sampler={"thin": 200}),
    Case("slopes", 20_000, 2, "y ~ x1 + x2 + (x1 + x2 | g)", levels={"g": 500}),
    Case("nested", 50_000, 1, "y ~ x1 + (1 | g/h)", levels={"g": 1000, "h": 4}),
    Case("crossed_small", 3000, 1, CROSSED, levels={"g": 100, "h": 50}),
    Case("crossed", 50_000, 1, CROSSED, levels={"g": 2000, "h": 500}),
    Case("variances", 20_000, 1, GROUPS, levels={"g": 500}, variance_by="g"),
    Case("logistic_groups_small", 200, 1, GROUPS, "binomial", {"g": 10}),
    Case("logistic_groups", 50_000, 1, GROUPS, "binomial", {"g": 1000}),
    Case("poisson_crossed", 5000, 1, CROSSED, "poisson", {"g": 300, "h": 200}),
    Case("gamma_groups", 10_000, 1, GROUPS, "gamma", {"g": 200}),
    Case("student_groups", 10_000, 1, GROUPS, "student_t", {"g": 200}),
    Case("lasso_thinned", 60, 30, prior="lasso", sampler={"thin": 100}),
    Case("lasso", 3000, 200, prior="lasso"),
    Case("horseshoe_wide", 100, 600, prior="horseshoe"),
    Case("logistic_horseshoe", 3000, 60, family="binomial", prior="horseshoe"),
)
NAMES = [case.name for case in CASES]


def run(options: Options) -> list[Table]:
    table = Table(["Job", "Time", "Estimate", "Ratio", "Memory", "Estimate", "Ratio"])
    compile_kernels()
    with threadpool_limits(1):
        for case in (case for case in CASES if options.wants(case.name)):
            for title, expected, used in _jobs(case):
                table.add(
                    title,
                    duration(used.seconds),
                    duration(expected.seconds),
                    times(expected.seconds / used.seconds),
                    megabytes(used.memory_bytes),
                    megabytes(expected.memory_bytes),
                    times(expected.memory_bytes / used.memory_bytes)
                    if used.memory_bytes > _NOTABLE_BYTES
                    else "",
                )
    return [table]


def _jobs(case: Case) -> Iterator[tuple[str, cost.Cost, Usage]]:
    """Each does what a worker would, from the stored bytes to the result's."""
    table, new_rows = case.table(case.rows), case.table(max(case.new_rows, 2)).slice(0, case.new_rows)
    stored, stored_rows = table_to_bytes(table), table_to_bytes(new_rows)
    spec, sketch = check_fit(case.spec(), table.schema, case.rows, RUN.limits)
    size, request = measure(sketch.draft, sketch.n_terms, UnreadTable.of(table)), spec.model_dump_json()

    def fit_and_store() -> Posterior | None:
        fitted = fit(ModelSpec.model_validate_json(request), _loaded(stored), RUN)
        fit_parts(fitted), pydantic_core.to_json(fitted.result)
        return fitted.posterior if case.analyses else None

    usage, posterior = _in_a_fork(fit_and_store)
    yield case.name, cost.of_fit(spec, size, RUN.threads), usage
    if posterior is None:
        return

    def loaded() -> Posterior:
        return Posterior(model, posterior.draws.copy())

    model, expressions = posterior.model, {"at 2": "Intercept + 2 * x1"}
    analyses = {
        "prediction": (
            cost.of_prediction(model, case.new_rows, len(stored_rows), RUN.threads),
            lambda: predict(loaded(), _loaded(stored_rows), PredictionSpec(), RUN),
        ),
        "contrast": (
            cost.of_contrasts(model, list(expressions.values()), RUN.threads),
            lambda: contrast(loaded(), ContrastSpec(expressions=expressions), RUN),
        ),
        "check": (
            cost.of_check(model, len(stored), RUN.threads),
            lambda: check(loaded(), _loaded(stored), CheckSpec(), RUN),
        ),
        "cross-validation": (
            cost.of_cross_validation(spec, size, DEFAULT_FOLDS, RUN.threads),
            lambda: cross_validate(model, _loaded(stored), CrossValidationSpec(), RUN),
        ),
    }
    for name in case.analyses:
        expected, analyse = analyses[name]
        usage, _ = _in_a_fork(lambda analyse=analyse: len(pydantic_core.to_json(analyse())))
        yield f"{case.name}: {name}", expected, usage


def _loaded(stored: memoryview) -> pa.Table:
    return table_from_bytes(np.array(stored).data)


def _in_a_fork(work: Callable[[], object]) -> tuple[Usage, object]:
    def measured() -> None:
        fit(ModelSpec(formula="y ~ x1", sampler={"seed": 1}), CASES[0].table(50), RUN)  # as a worker warms up
        ctypes.CDLL(None).malloc_trim(0)  # or memory that the parent has freed would be used unseen
        Path("/proc/self/clear_refs").write_text("5")
        resident, start = _status_bytes("VmRSS"), time.process_time()
        outcome = work()
        sender.send((Usage(time.process_time() - start, _status_bytes("VmHWM") - resident), outcome))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=measured)
    process.start()
    sender.close()
    found = receiver.recv()
    process.join()
    return found


def _status_bytes(name: str) -> int:
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

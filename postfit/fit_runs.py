"""The two ways that `postfit fit` gets its answer, which give the same draws."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from postfit.client.client import Client
from postfit.client.errors import ConvergenceWarning, JobFailed, PostfitError
from postfit.client.progress import progress_bar


@dataclass(frozen=True)
class Order:
    content: bytes
    read_options: dict[str, list[str]]
    body: dict[str, Any]  # of POST /fits, less the data
    with_groups: bool


@dataclass(frozen=True)
class Outcome:
    job: dict[str, Any]  # with at least `status`, `request` and `result`
    summary: list[dict[str, Any]]  # of every parameter, if the order was `with_groups`
    save_report: Callable[[Path], object]


def run_on_service(order: Order, url: str) -> Outcome:
    client = Client(url)
    dataset = client.upload(order.content, **order.read_options | {"temporary": True})
    try:
        # The table says so itself.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit = client.fit(data=dataset, **order.body)
    except PostfitError as error:
        if error.status == 422 and not isinstance(error, JobFailed):
            client.delete_dataset(dataset)
        raise
    summary = [estimate.model_dump() for estimate in fit.summary().values()] if order.with_groups else []
    return Outcome(fit.job, summary, fit.save_report)


def run_here(order: Order) -> Outcome:
    from postfit_core.problems import ServiceError

    try:
        with progress_bar("fit") as advance:
            return _fit_in_process(order, advance)
    except ServiceError as error:
        raise PostfitError(str(error)) from None
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}." for fault in error.errors())
        raise PostfitError(" ".join(faults)) from None


def _fit_in_process(order: Order, advance: Callable[[float], None]) -> Outcome:
    from postfit_api.uploads.memory import Reservation
    from postfit_api.uploads.options import REPEATABLE, ReadOptions
    from postfit_api.uploads.reading import read_table
    from postfit_api.uploads.upload import Upload
    from postfit_core.settings import Settings
    from postfit_engine.design.outline import outline
    from postfit_engine.design.table_notes import with_notices
    from postfit_engine.spec.model import ModelSpec

    settings, spec = Settings(), ModelSpec.model_validate(order.body)
    options = {name: given if name in REPEATABLE else given[-1] for name, given in order.read_options.items()}
    with Reservation(settings.limits) as memory:
        upload = Upload(ReadOptions.model_validate(options), settings.limits, memory)
        table = with_notices(read_table(order.content, upload), upload.notices)
    outline(spec, table.schema, settings.limits)

    # Only now, so that a mistake in the file or the formula does not wait for the samplers to load.
    from threadpoolctl import threadpool_limits

    from postfit_engine.admission import check_fit
    from postfit_engine.fitting import fit
    from postfit_engine.run import Run

    spec = check_fit(spec, table.schema, table.num_rows, settings.limits).spec
    with threadpool_limits(1):
        fitted = fit(spec, table, Run(settings.limits, advance, settings.threads))

    def save_report(path: Path) -> None:
        from postfit_api.report.fit_page import fit_page

        path.write_text(fit_page(fitted, table, settings.limits), encoding="utf-8")

    job = {
        "status": "succeeded",
        "request": spec.model_dump(mode="json"),
        "result": fitted.result.model_dump(mode="json"),
    }
    summary = fitted.summary.to_pylist() if order.with_groups else []
    return Outcome(job, summary, save_report)

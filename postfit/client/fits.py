"""A fit on the service, and all that can be asked of it."""

import tempfile
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from postfit.client.connection import Connection, Json, job_path, path_of
from postfit.client.errors import ConvergenceWarning
from postfit.client.results import (
    CheckedStatistic,
    CrossValidation,
    Diagnostics,
    Estimate,
    FitResult,
    Number,
    Predictions,
)
from postfit.client.sending import Data, submit_with_data

PredictionType = Literal["response", "mean", "link"]
# Most jobs end within this many seconds, and so take one request and show no progress bar.
FIRST_WAIT = 1


class Fit:
    """A fit that has succeeded. `fit["age"]` is one parameter's estimate, and printing it gives the table."""

    def __init__(self, connection: Connection, job: Json) -> None:
        self._connection = connection
        self._path = job_path(job)
        self.job = job  # as the service sent it
        self.id: str = job["id"]
        self.request: Json = job["request"]
        self.result = FitResult.model_validate(job["result"])

    @property
    def converged(self) -> bool:
        return self.result.converged

    @property
    def criteria(self) -> dict[str, Number]:
        return self.result.criteria

    @cached_property
    def parameters(self) -> dict[str, Estimate]:
        """By name, without the per-group values, which `summary` has."""
        return {estimate.name: estimate for estimate in self.result.parameters}

    @cached_property
    def _all_parameters(self) -> dict[str, Estimate]:
        return self.summary()

    def __getitem__(self, name: str) -> Estimate:
        if estimate := self.parameters.get(name) or self._all_parameters.get(name):
            return estimate
        raise KeyError(
            f"There is no parameter {name!r}. The first are: {', '.join(list(self.parameters)[:20])}."
        )

    def __repr__(self) -> str:
        from postfit.client.display import fit_view

        return fit_view(self.request, self.result, self.result.parameters).plain

    def summary(self, level: float = 0.95) -> dict[str, Estimate]:
        """Every parameter, per-group values too, with central intervals of this level."""
        return _by_name(self._connection.pages(f"{self._path}/summary", "parameters", level=level))

    def diagnostics(self) -> Diagnostics:
        return Diagnostics.model_validate(self._connection.get(f"{self._path}/diagnostics"))

    def pointwise(self) -> dict[str, list[Number]]:
        """Columns with an entry for each fitted row: its fitted value, leave-one-out density and so on."""
        return dict(self._connection.get(f"{self._path}/criteria", pointwise=True)["pointwise"])

    def draws(self, *parameters: str) -> dict[str, list[list[float]]]:
        """By parameter, a list for each chain. By default, all parameters."""
        return dict(self._connection.get(f"{self._path}/draws", parameters=parameters or None)["draws"])

    def predict(self, data: Data, *, type: PredictionType = "response", level: float = 0.95) -> Predictions:
        """`response` is a new observation with its noise, `mean` its expected value, `link` the predictor."""
        body = {"type": type, "level": level}
        job = submit_with_data(self._connection, f"{self._path}/predictions", body, data, FIRST_WAIT)
        return Predictions.model_validate(self._connection.finish(job)["result"])

    def contrasts(self, expressions: Mapping[str, str], *, level: float = 0.95) -> dict[str, Estimate]:
        """By label, the posterior of arithmetic on the parameters, such as `{"odds": "exp(dose)"}`."""
        return _by_name(self._analyse("contrasts", expressions=expressions, level=level)["contrasts"])

    def check(self, *statistics: str) -> dict[str, CheckedStatistic]:
        """Posterior predictive checks. By default, of every statistic."""
        found = self._analyse("checks", statistics=statistics or None)["statistics"]
        return {name: CheckedStatistic.model_validate(statistic) for name, statistic in found.items()}

    def cross_validate(
        self,
        folds: int | None = None,
        *,
        fold_column: str | None = None,
        group_by: str | None = None,
        seed: int | None = None,
    ) -> CrossValidation:
        body = {"folds": folds, "fold_column": fold_column, "group_by": group_by, "seed": seed}
        return CrossValidation.model_validate(self._analyse("cross-validations", **body))

    def to_arviz(self, *parameters: str) -> Any:
        """The draws as ArviZ's own object, with a coordinate for each grouping. Needs `arviz` installed."""
        import arviz

        with tempfile.TemporaryDirectory() as folder:
            file = self.save_draws(Path(folder, "draws.nc"), *parameters)
            posterior = arviz.from_netcdf(file)  # type: ignore[no-untyped-call, unused-ignore]
            # ArviZ reads lazily, and the file is about to go.
            posterior["posterior"].load()
            posterior["posterior"].close()
            return posterior

    def save_draws(self, path: str | PathLike[str], *parameters: str) -> Path:
        """The suffix chooses the format: .csv, .parquet, .nc or .json."""
        formats = {".csv": "csv", ".parquet": "parquet", ".nc": "netcdf", ".json": "json"}
        if (suffix := Path(path).suffix.lower()) not in formats:
            raise ValueError(f"The file's name must end in one of {', '.join(formats)}.")
        query = {"format": formats[suffix], "parameters": parameters or None}
        return _save(path, self._connection.call("GET", f"{self._path}/draws", query).content)

    def save_report(self, path: str | PathLike[str]) -> Path:
        """One self-contained HTML page with plots."""
        return _save(path, self._connection.call("GET", f"{self._path}/report").content)

    def delete(self) -> None:
        self._connection.call("DELETE", self._path)

    def _analyse(self, kind: str, **body: Any) -> Json:
        job = self._connection.submit(f"{self._path}/{kind}", body, FIRST_WAIT)
        return dict(self._connection.finish(job)["result"])


class PendingFit:
    """A fit that was accepted, and goes on whether or not anyone waits for it."""

    def __init__(self, connection: Connection, fit_id: str) -> None:
        self._connection = connection
        self._path = path_of("fits", fit_id)
        self.id = fit_id

    def status(self) -> Literal["queued", "running", "succeeded", "failed", "cancelled"]:
        return self._connection.get(self._path)["status"]  # type: ignore[no-any-return]

    def wait(self, timeout: float | None = None) -> Fit:
        """Raises `TimeoutError` after about `timeout` seconds, and leaves the fit running."""
        job = self._connection.finish(self._connection.get(self._path), timeout, own=False)
        return checked_fit(self._connection, job)

    def cancel(self) -> None:
        self._connection.call("POST", f"{self._path}/cancel")


def checked_fit(connection: Connection, job: Json) -> Fit:
    """A program that never reads `converged` is still told."""
    fit = Fit(connection, job)
    if not fit.converged:
        details = " ".join(notice.detail for notice in fit.result.warnings)
        warnings.warn(f"The fit {fit.id} did not converge. {details}", ConvergenceWarning, stacklevel=3)
    return fit


def _by_name(estimates: Iterable[Json]) -> dict[str, Estimate]:
    return {estimate["name"]: Estimate.model_validate(estimate) for estimate in estimates}


def _save(path: str | PathLike[str], content: bytes) -> Path:
    Path(path).write_bytes(content)
    return Path(path)

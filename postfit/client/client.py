"""The way in to a Postfit service."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Self, TypedDict, Unpack

from postfit.client import sending
from postfit.client.connection import Connection, Json, path_of
from postfit.client.fits import FIRST_WAIT, Fit, PendingFit, PredictionType, checked_fit
from postfit.client.results import Comparison, Dataset, Predictions
from postfit.client.sending import Data

DEFAULT_URL = "http://127.0.0.1:8000"
_SAMPLER_OPTIONS = ("chains", "draws", "warmup", "thin", "seed", "method")


class FitOptions(TypedDict, total=False):
    """The fields of `POST /fits`. Those of `sampler` may be given directly, and `prior` is short for one."""

    family: str
    link: str
    prior: str  # as `priors={"coefficients": {"type": prior}}`
    priors: Mapping[str, Any]
    weights: str
    trials: str
    known_sd: str
    variance_by: str
    error_correlation: Any  # a matrix, as nested lists or an array
    name: str
    sampler: Mapping[str, Any]
    chains: int
    draws: int
    warmup: int
    thin: int
    seed: int
    method: Literal["auto", "laplace", "gamerman", "nuts"]


class Client:
    """Safe to share between threads.

    `url` and `api_key` default to `POSTFIT_URL` and `POSTFIT_API_KEY`. A call that meets an outage
    or a full queue is retried for up to `retry_seconds`.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        retry_seconds: float = 60,
        progress: bool = True,
    ) -> None:
        self._connection = Connection(
            url or os.environ.get("POSTFIT_URL") or DEFAULT_URL,
            api_key or os.environ.get("POSTFIT_API_KEY"),
            retry_seconds,
            progress,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self._connection.url!r})"

    def close(self) -> None:
        self._connection.close()

    def fit(self, formula: str, data: Data, **options: Unpack[FitOptions]) -> Fit:
        """Fit a model and wait for it. Ctrl-C cancels it."""
        job = sending.submit_with_data(
            self._connection, "/fits", fit_body(formula, options), data, FIRST_WAIT
        )
        return checked_fit(self._connection, self._connection.finish(job))

    def submit(self, formula: str, data: Data, **options: Unpack[FitOptions]) -> PendingFit:
        """Start a fit and return at once, so that several can run side by side."""
        job = sending.submit_with_data(self._connection, "/fits", fit_body(formula, options), data, wait=0)
        return PendingFit(self._connection, job["id"])

    def get_fit(self, fit_id: str) -> Fit:
        """A stored fit, once it has ended."""
        return PendingFit(self._connection, fit_id).wait()

    def fits(self) -> Iterator[Fit]:
        """The fits that have succeeded, newest first."""
        return (
            Fit(self._connection, job) for job in self._connection.pages("/fits", "fits", status="succeeded")
        )

    def predict(
        self, fit: Fit | str, data: Data, *, type: PredictionType = "response", level: float = 0.95
    ) -> Predictions:
        """`Fit.predict`, for a fit or its id."""
        return self._open(fit).predict(data, type=type, level=level)

    def to_arviz(self, fit: Fit | str, *parameters: str) -> Any:
        """`Fit.to_arviz`, for a fit or its id."""
        return self._open(fit).to_arviz(*parameters)

    def compare(self, *fits: Fit | str | Iterable[Fit | str]) -> Comparison:
        """Rank fits of the same response, given one by one or as a list."""
        each = [one for given in fits for one in ([given] if isinstance(given, Fit | str) else given)]
        body = {"fits": [fit if isinstance(fit, str) else fit.id for fit in each]}
        job = self._connection.finish(self._connection.submit("/comparisons", body, FIRST_WAIT))
        return Comparison.model_validate(job["result"] | {"id": job["id"]})

    def upload(self, data: Data, **options: Any) -> Dataset:
        """Store a file or a frame once, to use in many fits. The options are those of `POST /datasets`."""
        return sending.upload(self._connection, data, options)

    def get_dataset(self, dataset_id: str) -> Dataset:
        return Dataset.model_validate(self._connection.get(path_of("datasets", dataset_id)))

    def datasets(self) -> Iterator[Dataset]:
        """Newest first."""
        return map(Dataset.model_validate, self._connection.pages("/datasets", "datasets"))

    def delete_dataset(self, dataset: Dataset | str) -> None:
        self._connection.call(
            "DELETE", path_of("datasets", dataset if isinstance(dataset, str) else dataset.id)
        )

    def _open(self, fit: Fit | str) -> Fit:
        return self.get_fit(fit) if isinstance(fit, str) else fit


def fit_body(formula: str, options: Mapping[str, Any]) -> Json:
    """The request for a fit, less its data."""
    if not isinstance(formula, str):
        raise TypeError('The formula comes first, and then the data: fit("y ~ x", data).')
    body = {name: value for name, value in options.items() if value is not None}
    sampler = {name: body.pop(name) for name in _SAMPLER_OPTIONS if name in body}
    body["sampler"] = {**body.get("sampler", {}), **sampler}
    if prior := body.pop("prior", None):
        if "coefficients" in (priors := body.get("priors", {})):
            raise ValueError("Give the coefficients' prior once: as `prior`, or inside `priors`.")
        body["priors"] = {**priors, "coefficients": {"type": prior}}
    return body | {"formula": formula}

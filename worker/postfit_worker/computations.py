"""What each kind of job asks of the engine."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import orjson
from cachetools import TTLCache

from postfit_core import jobs
from postfit_core.chunks import Bytes
from postfit_core.database import Database
from postfit_core.datasets import load_table
from postfit_core.fits import StoredFit, fit_parts, open_fit
from postfit_core.job_states import Kind
from postfit_core.leases import Claim
from postfit_core.limits import MEGABYTE
from postfit_engine.analyses.checks import check
from postfit_engine.analyses.comparison import Candidate, compare
from postfit_engine.analyses.contrasts import contrast
from postfit_engine.analyses.cross_validation import cross_validate
from postfit_engine.analyses.predictions import predict
from postfit_engine.fitted import Posterior
from postfit_engine.fitting import fit
from postfit_engine.results.base import Result
from postfit_engine.run import Run
from postfit_engine.spec.analyses import CheckSpec, ContrastSpec, CrossValidationSpec, PredictionSpec
from postfit_engine.spec.base import Spec
from postfit_engine.spec.model import ModelSpec

S = TypeVar("S", bound=Spec)

# Callers tend to ask one fit many small questions, and a finished fit never changes.
_posteriors: TTLCache[str, Posterior] = TTLCache(
    128 * MEGABYTE, ttl=60, getsizeof=lambda posterior: max(posterior.draws.nbytes, MEGABYTE)
)


@dataclass(frozen=True)
class Outcome:
    result: Result
    parts: Mapping[str, Bytes] = field(default_factory=dict)


def compute(db: Database, job: Claim, run: Run) -> Outcome:
    return _COMPUTATIONS[Kind(job.kind)](db, job, run)


def _fit(db: Database, job: Claim, run: Run) -> Outcome:
    assert job.dataset_id is not None
    fitted = fit(_model_spec(db, job), load_table(db, job.dataset_id), run)
    return Outcome(fitted.result, fit_parts(fitted))


def _predict(db: Database, job: Claim, run: Run) -> Outcome:
    assert job.dataset_id is not None
    return Outcome(
        predict(_posterior(db, job), load_table(db, job.dataset_id), _spec(PredictionSpec, job), run)
    )


def _contrast(db: Database, job: Claim, run: Run) -> Outcome:
    return Outcome(contrast(_posterior(db, job), _spec(ContrastSpec, job), run))


def _check(db: Database, job: Claim, run: Run) -> Outcome:
    table = _stored_fit(db, job).training_table()
    return Outcome(check(_posterior(db, job), table, _spec(CheckSpec, job), run))


def _cross_validate(db: Database, job: Claim, run: Run) -> Outcome:
    stored = _stored_fit(db, job)
    return Outcome(
        cross_validate(stored.model, stored.training_table(), _spec(CrossValidationSpec, job), run)
    )


def _compare(db: Database, job: Claim, run: Run) -> Outcome:
    fits = (open_fit(db, job.owner, fit_id) for fit_id in orjson.loads(job.request)["fits"])
    candidates = [
        Candidate(
            fit_id=stored.id,
            name=stored.name(),
            model=stored.model,
            result=stored.result(),
            elpd_loo=stored.pointwise()["elpd_loo"].to_numpy().copy(),
            load_table=stored.training_table,
        )
        for stored in fits
    ]
    return Outcome(compare(candidates, run))


_COMPUTATIONS: dict[Kind, Callable[[Database, Claim, Run], Outcome]] = {
    Kind.FIT: _fit,
    Kind.PREDICTION: _predict,
    Kind.CONTRAST: _contrast,
    Kind.CHECK: _check,
    Kind.CROSS_VALIDATION: _cross_validate,
    Kind.COMPARISON: _compare,
}


def _model_spec(db: Database, job: Claim) -> ModelSpec:
    request = orjson.loads(job.request)
    if request["error_correlation"] is not None:
        request["error_correlation"] = orjson.loads(jobs.error_correlation(db, job.owner, job.id))
    return _share_of(request, ModelSpec)


def _spec(spec: type[S], job: Claim) -> S:
    return _share_of(orjson.loads(job.request), spec)


def _share_of(request: Mapping[str, object], spec: type[S]) -> S:
    """The engine's share of a request, which also holds such things as a name and a dataset's id."""
    return spec.model_validate({name: request[name] for name in spec.model_fields if name in request})


def _stored_fit(db: Database, job: Claim) -> StoredFit:
    assert job.fit_id is not None
    return open_fit(db, job.owner, job.fit_id)


def _posterior(db: Database, job: Claim) -> Posterior:
    assert job.fit_id is not None
    if (posterior := _posteriors.get(job.fit_id)) is None:
        posterior = _stored_fit(db, job).posterior()
        with suppress(ValueError):  # Larger than the whole cache.
            _posteriors[job.fit_id] = posterior
    return posterior

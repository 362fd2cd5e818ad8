"""How a finished fit is stored, and read back a piece at a time.

| Part          | Format                                                          |
|---------------|-----------------------------------------------------------------|
| `manifest`    | JSON: `Manifest`, which carries the version of this layout      |
| `draws`       | little-endian float64, parameters × chains × draws, in C order  |
| `diagnostics` | JSON: `Diagnostics`                                             |
| `summary`     | Arrow IPC stream, a row for every parameter                     |
| `pointwise`   | Arrow IPC stream, a row for every row fitted                    |

The `FitResult` is the job's own result.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import orjson
import pyarrow as pa
from cachetools import TTLCache, cached
from pydantic import BaseModel

from postfit_core import jobs
from postfit_core.chunks import CHUNK_BYTES, JOB_CHUNKS, Bytes, table_from_bytes, table_to_bytes
from postfit_core.database import Database
from postfit_core.datasets import load_table
from postfit_core.job_states import FITS
from postfit_core.limits import MEGABYTE
from postfit_engine.arrays import Floats
from postfit_engine.fitted import Fit, FittedModel, Posterior
from postfit_engine.results.fit import Diagnostics, FitResult

_DRAW = np.dtype("<f8")


class Manifest(BaseModel):
    format: Literal[1]
    chains: int
    draws: int
    model: FittedModel
    # The matrix can be 100 MB of JSON, which the job's request already holds.
    lacks_error_correlation: bool = False


def _with_error_correlation(model: FittedModel, matrix: list[list[float]] | None) -> FittedModel:
    return model.model_copy(update={"spec": model.spec.model_copy(update={"error_correlation": matrix})})


def fit_parts(fit: Fit) -> dict[str, Bytes]:
    draws = np.ascontiguousarray(fit.posterior.draws, _DRAW)
    manifest = Manifest(
        format=1,
        chains=draws.shape[1],
        draws=draws.shape[2],
        model=_with_error_correlation(fit.posterior.model, None),
        lacks_error_correlation=fit.posterior.model.spec.error_correlation is not None,
    )
    return {
        "manifest": manifest.model_dump_json().encode(),
        "draws": draws.data.cast("B"),
        "diagnostics": fit.diagnostics.model_dump_json().encode(),
        "summary": table_to_bytes(fit.summary),
        "pointwise": table_to_bytes(fit.pointwise),
    }


@dataclass(frozen=True)
class StoredFit:
    """A fit that has succeeded. Each method reads the database, so call it off the event loop."""

    db: Database
    owner: str
    id: str
    dataset_id: str
    manifest: Manifest

    @property
    def chains(self) -> int:
        return self.manifest.chains

    @property
    def draws_per_chain(self) -> int:
        return self.manifest.draws

    @property
    def brief_model(self) -> FittedModel:
        """Enough to name the parameters. It may lack the `error_correlation`, so compute from `model`."""
        return self.manifest.model

    @cached_property
    def model(self) -> FittedModel:
        if not self.manifest.lacks_error_correlation:
            return self.manifest.model
        matrix = orjson.loads(jobs.error_correlation(self.db, self.owner, self.id))
        return _with_error_correlation(self.manifest.model, matrix)

    def job(self) -> jobs.Job:
        return jobs.get(self.db, self.owner, self.id, FITS)

    def name(self) -> str | None:
        name: str | None = orjson.loads(self.job().request)["name"]
        return name

    def result(self) -> FitResult:
        return FitResult.model_validate_json(self.job().result or b"")

    def diagnostics(self) -> Diagnostics:
        return Diagnostics.model_validate_json(bytes(self._read("diagnostics")))

    def summary(self) -> pa.Table:
        return table_from_bytes(self._read("summary"))

    def pointwise(self) -> pa.Table:
        return table_from_bytes(self._read("pointwise"))

    def training_table(self) -> pa.Table:
        return load_table(self.db, self.dataset_id)

    def posterior(self) -> Posterior:
        return Posterior(self.model, self._read_parameters(0, len(self.model.names)))

    def draws(self, positions: Sequence[int]) -> Floats:
        """Parameters × chains × draws, for these positions in `model.names`, in the order given."""
        wanted = np.asarray(positions, np.int64)
        found = np.empty((len(wanted), self.chains, self.draws_per_chain))
        # Parameters that begin in the same chunk are fetched together.
        chunk = wanted * self._parameter_bytes // CHUNK_BYTES
        for number in np.unique(chunk):
            here = chunk == number
            first, last = int(wanted[here].min()), int(wanted[here].max())
            found[here] = self._read_parameters(first, last + 1)[wanted[here] - first]
        return found

    def draws_in_batches(self, positions: Sequence[int]) -> Iterator[tuple[Sequence[int], Floats]]:
        """The same as `draws`, about a megabyte at a time, each with its positions."""
        step = max(1, CHUNK_BYTES // self._parameter_bytes)
        for first in range(0, len(positions), step):
            batch = positions[first : first + step]
            yield batch, self.draws(batch)

    @property
    def _parameter_bytes(self) -> int:
        return self.chains * self.draws_per_chain * _DRAW.itemsize

    def _read_parameters(self, start: int, stop: int) -> Floats:
        content = self._read("draws", start * self._parameter_bytes, stop * self._parameter_bytes)
        return np.frombuffer(content, _DRAW).reshape(-1, self.chains, self.draws_per_chain)

    def _read(self, part: str, *byte_range: int) -> memoryview:
        with self.db.connect() as connection:
            return JOB_CHUNKS.read(connection, self.id, part, *byte_range)


def open_fit(db: Database, owner: str, fit_id: str) -> StoredFit:
    """Raises `NotFound` for someone else's fit, and `Conflict` for one that has no results."""
    dataset_id = jobs.require_succeeded(db, owner, fit_id, FITS)
    assert dataset_id is not None
    manifest, _ = _load_manifest(db, fit_id)
    return StoredFit(db, owner, fit_id, dataset_id, manifest)


# A finished fit never changes. The bound is on the JSON, which grows about tenfold when parsed.
@cached(TTLCache(2 * MEGABYTE, ttl=60, getsizeof=lambda entry: entry[1]), lock=threading.Lock())
def _load_manifest(db: Database, fit_id: str) -> tuple[Manifest, int]:
    with db.connect() as connection:
        content = bytes(JOB_CHUNKS.read(connection, fit_id, "manifest"))
    return Manifest.model_validate_json(content), len(content)

"""The `Idempotency-Key` header, which makes a POST safe to repeat."""

import hashlib
from dataclasses import dataclass
from typing import Any

import orjson
import pyarrow as pa
import pydantic_core
from fastapi import Request
from pydantic import BaseModel

from postfit_core import jobs
from postfit_core.chunks import table_to_bytes
from postfit_core.database import Database
from postfit_core.datasets import get_shape
from postfit_core.job_states import Kind
from postfit_core.problems import Invalid

_LONGEST_KEY = 255

IDEMPOTENCY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat of the request with the same key gets what the first made, and makes no second.",
    "schema": {"type": "string", "minLength": 1, "maxLength": _LONGEST_KEY},
}


def idempotency_key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= _LONGEST_KEY:
        raise Invalid(f"An Idempotency-Key must have from 1 to {_LONGEST_KEY} characters.")
    return key


@dataclass(frozen=True)
class JobRequest:
    """All that two POSTs must share for one to be a repeat of the other."""

    owner: str
    kind: Kind
    fit_id: str | None
    body: BaseModel
    data: pa.Table | None

    def digest(self) -> str:
        return self._digest(self.body.model_dump(), self.data)

    def first_job(self, db: Database, key: str) -> jobs.Job | None:
        """The job that the key has already made, which must be of this same request."""
        if (found := jobs.find_by_key(db, self.owner, key)) is None:
            return None
        first, first_digest = found
        # A JSON object has no order, so a client may write its columns or a map's keys in another.
        fields, data = _ordered_like(orjson.loads(first.request), self.body.model_dump()), self.data
        if data is not None and first.dataset_id is not None:
            names = get_shape(db, self.owner, first.dataset_id).schema.names
            data = data.select(list(_ordered_like(dict.fromkeys(names), dict.fromkeys(data.column_names))))
        if self._digest(fields, data) != first_digest:
            raise Invalid(
                f"This Idempotency-Key was first used for a different request, which made {first.kind} "
                f"{first.id}. Use a new key for a new request."
            )
        return first

    def _digest(self, fields: dict[str, Any], data: pa.Table | None) -> str:
        digest = hashlib.sha256(pydantic_core.to_json([self.kind, self.fit_id, fields]))
        if data is not None:
            digest.update(table_to_bytes(data))
        return digest.hexdigest()


def _ordered_like(pattern: Any, value: Any) -> Any:
    """The value, with each object that has the same keys as its counterpart put in that one's order."""
    if isinstance(pattern, dict) and isinstance(value, dict) and pattern.keys() == value.keys():
        return {key: _ordered_like(pattern[key], value[key]) for key in pattern}
    return value

"""Getting data to the service, for an upload or along with a job."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from postfit.client.connection import Connection, Json, path_of
from postfit.client.errors import PostfitError
from postfit.client.results import Dataset


class Frame(Protocol):
    """A pandas or Polars frame, or an Arrow table."""

    @property
    def columns(self) -> Any: ...


File = str | PathLike[str] | bytes  # a path, or the content
Data = Frame | Mapping[str, Any] | Sequence[Mapping[str, Any]] | File | Dataset
# A frame is taken as it is, whether it travels as JSON or as a file.
_FRAME_OPTIONS = {"letter_case": "keep", "row_names": "keep"}


def upload(connection: Connection, data: Data, options: Mapping[str, Any]) -> Dataset:
    if isinstance(data, str | PathLike):
        content, defaults = Path(data).read_bytes(), {"name": Path(data).name[:200]}
    elif isinstance(data, bytes):
        content, defaults = data, {}
    else:
        from postfit.client.tables import as_parquet  # Arrow is slow to import

        content, defaults = as_parquet(data), _FRAME_OPTIONS
    # Every retry carries the same key, so there is never a second dataset.
    headers = {"Content-Type": "application/octet-stream", "Idempotency-Key": uuid.uuid4().hex}
    answer = connection.call("POST", "/datasets", {**defaults, **options}, content, headers)
    return Dataset.model_validate_json(answer.content)


def submit_with_data(connection: Connection, path: str, body: Json, data: Data, wait: int) -> Json:
    """Data that has to be uploaded is deleted along with the job, as inline data is."""
    if isinstance(data, Dataset):
        return connection.submit(path, body | {"dataset_id": data.id}, wait)
    options: dict[str, Any] = {"temporary": True}
    if not isinstance(data, str | PathLike | bytes):
        from postfit.client.tables import encode

        encoded = encode(data)
        if isinstance(encoded, dict):
            return connection.submit(path, body | {"data": encoded}, wait)
        data, options = encoded, options | _FRAME_OPTIONS
    dataset = upload(connection, data, options)
    try:
        return connection.submit(path, body | {"dataset_id": dataset.id}, wait)
    except PostfitError as error:
        if error.status is not None:  # refused, so no job will ever take the data with it
            with suppress(PostfitError):
                connection.call("DELETE", path_of("datasets", dataset.id))
        raise

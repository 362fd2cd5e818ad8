"""POST /datasets."""

import hashlib
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Field, ValidationError
from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile

from postfit_api.context import Caller
from postfit_api.idempotency import IDEMPOTENCY_HEADER, idempotency_key
from postfit_api.uploads.memory import Reservation
from postfit_api.uploads.options import REPEATABLE, ReadOptions
from postfit_api.uploads.reading import read_table
from postfit_api.uploads.receiving import READERS, receive_body
from postfit_api.uploads.upload import Upload
from postfit_core.chunks import table_to_bytes
from postfit_core.datasets import Dataset, Idempotency, store_dataset
from postfit_core.problems import Invalid

router = APIRouter(tags=["Datasets"])

_LONGEST_NAME = 200
_FILE = {"type": "string", "format": "binary"}
_BODY = {
    "required": True,
    "description": "The file. Its format is told from its content.",
    "content": {
        "text/csv": {"schema": {"type": "string"}, "example": "dose,growth\n0,4.1\n1,6.2\n2,7.9\n3,8.4\n"},
        "application/octet-stream": {"schema": _FILE},
        "multipart/form-data": {
            "schema": {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}
        },
    },
}


class UploadOptions(ReadOptions):
    name: str | None = Field(
        None, max_length=_LONGEST_NAME, description="A label; by default a multipart file's own name."
    )
    temporary: bool = Field(
        False, description="Delete it with the last job that uses it, like data that is sent inline."
    )


@router.post(
    "/datasets", status_code=201, openapi_extra={"requestBody": _BODY, "parameters": [IDEMPOTENCY_HEADER]}
)
async def create_dataset(
    request: Request, response: Response, call: Caller, options: Annotated[UploadOptions, Query()]
) -> Dataset:
    """Upload CSV, TSV, aligned text, xlsx, Parquet or JSON, gzipped or not.

    Check the columns' types and the warnings in the answer. Most files need no option; where one
    is ambiguous, the error names the option that settles it.
    """
    key = idempotency_key(request)
    with Reservation(call.settings.limits) as memory:
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            content, options = await _receive_form(request, options, memory)
        else:
            content = await receive_body(request, memory)

        def read_and_store() -> Dataset:
            upload = Upload(options, call.settings.limits, memory)
            table = read_table(content, upload)
            idempotency = None
            if key is not None:
                # A JSON object has no order, so a client that tries again may write its columns in another.
                sent = table_to_bytes(table.select(sorted(table.column_names))) if upload.is_json else content
                digest = hashlib.sha256(options.model_dump_json(exclude_defaults=True).encode())
                digest.update(sent)
                idempotency = Idempotency(key, digest.hexdigest())
            return store_dataset(
                call.db,
                call.owner,
                table,
                inline=options.temporary,
                name=options.name,
                warnings=upload.notices,
                idempotency=idempotency,
            )

        dataset = await to_thread.run_sync(read_and_store, limiter=READERS)
    response.headers["Location"] = f"{request.scope['root_path']}/datasets/{dataset.id}"
    return dataset


async def _receive_form(
    request: Request, options: UploadOptions, memory: Reservation
) -> tuple[bytes, UploadOptions]:
    """The form's one file, and the options with the form's other fields laid over them."""
    try:
        form = await request.form(max_files=1, max_fields=100)
    except FormParserError as error:  # which Starlette lets through before 1.8
        raise Invalid(f"The body is not the multipart form that its Content-Type says: {error}.") from None
    async with request.form():  # closes the file
        parts = form.multi_items()
        if not (file := next((part for _, part in parts if isinstance(part, UploadFile)), None)):
            raise Invalid("The form holds no file. Send it as curl -F file=@data.csv does.")
        settings = options.model_dump()
        settings["name"] = options.name or (file.filename or "")[:_LONGEST_NAME] or None
        for key, part in parts:
            if isinstance(part, str):
                settings[key] = form.getlist(key) if key in REPEATABLE else part
        memory.reserve("body", file.size or 0, wait=False)
        try:
            return await file.read(), UploadOptions.model_validate(settings)
        except ValidationError as error:
            faults = [{**fault, "loc": ("body", *fault["loc"])} for fault in error.errors()]
            raise RequestValidationError(faults) from None

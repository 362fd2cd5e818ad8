"""Spreadsheets. A sheet is turned into CSV, and then read like any other."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import orjson

from postfit_api.uploads.columns import Column
from postfit_api.uploads.delimited import Sheet, read_delimited
from postfit_api.uploads.numbers import MARKS
from postfit_api.uploads.upload import Upload
from postfit_core.limits import MEGABYTE
from postfit_core.problems import Invalid, TooLarge, UnsupportedMediaType
from postfit_engine.errors import listed
from postfit_engine.formula.wording import quoted

_CONVERTER = Path(__file__).with_name("sheet_to_csv.py")
# Generous for any honest workbook of a given unpacked size.
_BASE_MEMORY, _MEMORY_PER_BYTE = 512 * MEGABYTE, 20
_LEAST_MEMORY, _LEAST_MEMORY_PER_BYTE = 128 * MEGABYTE, 8
_BASE_SECONDS, _BYTES_PER_SECOND = 60, MEGABYTE


def read_workbook(content: bytes, upload: Upload) -> list[Column]:
    size = _unpacked_size(content)
    upload.check_unpacked(size)
    options = upload.options
    least = _LEAST_MEMORY + _LEAST_MEMORY_PER_BYTE * size
    memory = max(least, min(_BASE_MEMORY + _MEMORY_PER_BYTE * size, upload.memory.room // 2))
    upload.memory.reserve("sheet", memory)
    # The text is held twice as it is collected, and the converter has the rest.
    most_bytes = min(upload.limits.body_bytes, memory // 8)
    request = {
        "sheet": options.sheet,
        "decimal_mark": MARKS[options.decimal or "point"],
        "memory": memory - 2 * most_bytes,
        "most_bytes": most_bytes,
    }
    try:
        done = subprocess.run(
            [sys.executable, "-P", _CONVERTER, orjson.dumps(request)],
            input=content,
            capture_output=True,
            timeout=_BASE_SECONDS + size / _BYTES_PER_SECOND,
            check=True,
        )
    except subprocess.SubprocessError:
        raise _too_large() from None
    upload.check_unpacked(len(done.stdout))
    if len(done.stdout) > most_bytes:
        raise _too_large()
    upload.memory.reserve("sheet", 2 * len(done.stdout))
    last_line = done.stdout.rfind(b"\n") + 1
    text, answer = done.stdout[:last_line], orjson.loads(done.stdout[last_line:])
    if "error" in answer:
        raise Invalid(f"The workbook is damaged, or protected by a password: {quoted(answer['error'])}.")
    sheets = listed([quoted(name) for name in answer["sheets"]], 20)
    if answer["read"] is None:
        cause = (
            "has several sheets with a table"
            if options.sheet is None
            else f"has no sheet {quoted(options.sheet)}"
        )
        raise Invalid(f"The workbook {cause}. Pass sheet=NAME, with one of: {sheets}.")
    if options.sheet is None and len(answer["sheets"]) > 1:
        upload.note(
            "sheet", f"Read the sheet {quoted(answer['read'])}. For another of {sheets}, pass sheet=NAME."
        )
    if "above" in answer["summaries"] and options.skip_last is None:
        row, function = answer["summaries"]["above"]
        raise Invalid(
            f"Row {row} has the {function} of cells above it, so it may be a summary. "
            "Pass skip_last=N to leave out the last N rows, or skip_last=0 if it is data."
        )
    return read_delimited(text, upload, Sheet(answer["doubted_columns"], answer["summaries"].get("below")))


def _too_large() -> TooLarge:
    return TooLarge(
        "The workbook takes far more memory or time than its size suggests, as when a stray cell lies far "
        "from the table. Clear everything outside the table, or save the sheet as CSV."
    )


def _unpacked_size(content: bytes) -> int:
    if not content.startswith(b"PK"):  # the older xls format, which is not packed
        return len(content)
    try:
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise Invalid("The file starts like an xlsx workbook, but is damaged or cut short.") from None
    if not any(member.filename in ("[Content_Types].xml", "content.xml") for member in members):
        raise UnsupportedMediaType(
            "The file is a zip archive. Send the table inside it, as it is or gzipped."
        )
    return sum(member.file_size for member in members)

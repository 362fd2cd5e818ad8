"""From a file's bytes to a table. The content decides the format, since names and media types often lie."""

import codecs
import gzip
import io
import math
import re
import zlib

import charset_normalizer
import pyarrow as pa

from postfit_api.json_body import documents
from postfit_api.uploads.delimited import read_delimited
from postfit_api.uploads.parquet import read_parquet
from postfit_api.uploads.tidy import tidy
from postfit_api.uploads.upload import Upload
from postfit_api.uploads.workbook import read_workbook
from postfit_core.limits import MEGABYTE
from postfit_core.problems import Invalid, UnsupportedMediaType

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*[\[\]{])')
_BETWEEN_JSON_LINES = re.compile(rb"\}[ \t]*[\r\n]\s*\{")  # cannot occur in a single document
_CONTROL_CHARACTERS = re.compile(rb"[\x00-\x08\x0e-\x19]")


def read_table(content: bytes, upload: Upload) -> pa.Table:
    """Raises a `ServiceError` that names the cause, and adds what was noticed to `upload.notices`."""
    if content.startswith(_GZIP):
        content = _gunzip(content, upload)
    if content.startswith(_PARQUET) and content.endswith(_PARQUET):
        table = read_parquet(content, upload)
    elif content.startswith(_WORKBOOKS):
        table = read_workbook(content, upload)
    else:
        content = _to_utf8(content, upload)
        table = _read_json(content, upload) if _JSON.match(content) else read_delimited(content, upload)
    return tidy(table, upload)


def _read_json(content: bytes, upload: Upload) -> pa.Table:
    if _BETWEEN_JSON_LINES.search(content) and content.lstrip().startswith(b"{"):
        content = b"[" + _BETWEEN_JSON_LINES.sub(b"},\n{", content) + b"]"
    return documents.read_table(content, upload.limits)


def _gunzip(content: bytes, upload: Upload) -> bytes:
    try:
        # Measured before it is kept, so that a small file cannot claim much memory just to be refused.
        with gzip.open(io.BytesIO(content)) as stream:
            while stream.read(MEGABYTE):
                upload.check_unpacked(stream.tell())
            stream.seek(0)
            return stream.read()
    except (OSError, EOFError, zlib.error) as error:
        raise Invalid(f"The gzip file is damaged or cut short: {error}.") from None


def _to_utf8(content: bytes, upload: Upload) -> bytes:
    if encoding := upload.options.encoding:
        try:
            return content.decode(encoding).removeprefix("\ufeff").encode()
        except (LookupError, ValueError) as error:
            raise Invalid(f"The file cannot be read with encoding={encoding!r}: {error}.") from None
    if _is_utf8(content):
        return content.removeprefix(codecs.BOM_UTF8)
    match = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_16", "cp1252"], threshold=math.inf, preemptive_behaviour=False
    ).best()
    if match is None or len(_CONTROL_CHARACTERS.findall(text := str(match).encode(), 0, 2000)) > 10:
        raise UnsupportedMediaType(
            "The file is not CSV, TSV, aligned text, xlsx, Parquet or JSON, or it is cut short. "
            "If it is text "
            "in another encoding than UTF-8, UTF-16 or Windows-1252, pass encoding=NAME."
        )
    if match.encoding == "cp1252":
        upload.note(
            "encoding", "The file was read as Windows-1252. If its letters look wrong, pass encoding=NAME."
        )
    return text


def _is_utf8(content: bytes) -> bool:
    """Arrow checks in place. Decoding a large file and encoding it again takes as long as parsing it."""
    ends = pa.array([0, len(content)], pa.int64()).buffers()[1]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, ends, pa.py_buffer(content)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True

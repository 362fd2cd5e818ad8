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
from postfit_api.uploads.columns import Column
from postfit_api.uploads.delimited import read_delimited
from postfit_api.uploads.parquet import read_parquet
from postfit_api.uploads.tidy import tidy
from postfit_api.uploads.upload import Upload
from postfit_api.uploads.workbook import read_workbook
from postfit_core.limits import MEGABYTE
from postfit_core.problems import Invalid, UnsupportedMediaType

_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Also below a comment or a code fence, so that the advice about those is not for CSV.
_JSON = re.compile(
    rb'(?:\s|(?:```|//|#)[^\n]*+|/\*(?s:.){0,10000}?\*/)*+(\{\s*+(["}]|//|/\*)|\[\s*+([\[\]{]|//|/\*))'
)
_BETWEEN_JSON_LINES = re.compile(rb"\}[ \t]*[\r\n]\s*\{")  # cannot occur in a single document
_ONE_JSON_LINE = re.compile(rb"\s*+\{[^][{}]++\}\s*+")
_CONTROL_CHARACTERS = re.compile(rb"[\x00-\x08\x0e-\x19]")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits


def read_table(content: bytes, upload: Upload) -> pa.Table:
    """Raises a `ServiceError` that names the cause, and adds what was noticed to `upload.notices`."""
    if content.startswith(documents.GZIP):
        content = _gunzip(content, upload)
    if content.startswith(_PARQUET) and content.endswith(_PARQUET):
        columns = read_parquet(content, upload)
    elif content.startswith(_WORKBOOKS):
        columns = read_workbook(content, upload)
    else:
        content = _to_utf8(content, upload)
        upload.is_json = bool(_JSON.match(content, 0, MEGABYTE))
        columns = _read_json(content, upload) if upload.is_json else read_delimited(content, upload)
    return tidy(columns, upload)


def _read_json(content: bytes, upload: Upload) -> list[Column]:
    starts_with_an_object = content[:MEGABYTE].lstrip().startswith(b"{")
    if starts_with_an_object and (_BETWEEN_JSON_LINES.search(content) or _ONE_JSON_LINE.fullmatch(content)):
        upload.memory.reserve("lines", 3 * len(content) + 100 * content.count(b"\n"))
        content = b"[" + _BETWEEN_JSON_LINES.sub(b"},\n{", content) + b"]"
    return documents.read_columns(content, upload.limits, upload.memory)


def _gunzip(content: bytes, upload: Upload) -> bytes:
    try:
        # Measured before it is kept, so that a small file cannot claim much memory just to be refused.
        with gzip.open(io.BytesIO(content)) as stream:
            while stream.read(MEGABYTE):
                upload.check_unpacked(stream.tell())
                upload.memory.check_could_reserve(2 * stream.tell())
            upload.memory.reserve("unpacked", 2 * stream.tell())
            stream.seek(0)
            content = stream.read()
    except (OSError, EOFError, zlib.error) as error:
        raise Invalid(f"The gzip file is damaged or cut short: {error}.") from None
    upload.memory.reserve("unpacked", len(content))
    return content


def _to_utf8(content: bytes, upload: Upload) -> bytes:
    encoding = upload.options.encoding
    if not encoding and content.isascii():
        return content
    # Python holds a character in up to four bytes, and UTF-8 may need three for one of Windows-1252.
    upload.memory.reserve("text", 6 * len(content))
    try:
        encoding = encoding or _encoding_of(content, upload)
        content = content if encoding == "utf_8" else content.decode(encoding).encode()
    except (LookupError, ValueError) as error:
        raise Invalid(f"The file cannot be read with encoding={encoding!r}: {error}.") from None
    if len(_CONTROL_CHARACTERS.findall(content, 0, 2000)) > 10:
        raise _not_a_table()
    content = content.removeprefix(codecs.BOM_UTF8)
    upload.memory.reserve("text", len(content))
    return content


def _encoding_of(content: bytes, upload: Upload) -> str:
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise _not_a_table()
    encoding = min((match.encoding for match in matches), key=_ENCODINGS.index)
    if encoding == "cp1252":
        upload.note(
            "encoding", "The file was read as Windows-1252. If its letters look wrong, pass encoding=NAME."
        )
    return encoding


def _not_a_table() -> UnsupportedMediaType:
    return UnsupportedMediaType(
        "The file is not CSV, TSV, aligned text, xlsx, Parquet or JSON, or it is cut short. If it is text in "
        "another encoding than UTF-8, UTF-16 or Windows-1252, pass encoding=NAME."
    )

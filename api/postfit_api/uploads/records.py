"""Splits delimited text into cells.

Arrow's reader does it at speed. Python's is used for the first rows, and to put right or to report
what Arrow's cannot: aligned text, rows of uneven length, and quotes that are never closed.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from postfit_api.uploads.conversion import Conversion
from postfit_api.uploads.layout import Body, Layout, classify
from postfit_api.uploads.options import DELIMITERS
from postfit_api.uploads.upload import Upload
from postfit_core.limits import check_size
from postfit_core.problems import Invalid
from postfit_engine.formula.wording import quoted

_SAMPLE_ROWS, _SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 200, 20_000, 12
_SNIFFED_LINES, _SNIFFED_BYTES = 40, 32_000
_BLOCK_BYTES = 2**20
_EXCEL_HINT = re.compile(rb'"?sep=([,;\t|])"?[,;\t|]*[\r\n]')
_BLANK = b" \t\r\n,;|\x1a"


def find_delimiter(content: bytes, upload: Upload) -> str:
    if upload.options.delimiter:
        return DELIMITERS[upload.options.delimiter]
    if hint := _EXCEL_HINT.match(content):
        return hint[1].decode()
    head = content[:_SNIFFED_BYTES].decode(errors="ignore").splitlines()
    if len(content) > _SNIFFED_BYTES and len(head) > 1:
        head.pop()  # cut short
    sample = "\n".join([line for line in head if line.strip()][:_SNIFFED_LINES])
    delimiter = _likeliest(sample, ",;\t| ")
    if delimiter in (None, " "):
        delimiter = " " if _is_aligned(content, sample, upload) else _likeliest(sample, ",;\t|")
    return delimiter or ","


def _likeliest(sample: str, candidates: str) -> str | None:
    present = [candidate for candidate in candidates if candidate in sample]
    if len(present) < 2:
        return next(iter(present), None)
    from clevercsv import Detector  # slow to import

    dialect = Detector().detect(sample, delimiters=present)
    return dialect.delimiter if dialect and dialect.delimiter else None


def _is_aligned(content: bytes, sample: str, upload: Upload) -> bool:
    """Spaces also stand inside values, as in New York, so they must prove that they separate."""
    rows = classify(first_records(content, " ", upload, quiet=True), upload.options.missing)
    if not rows or ";" in sample or "|" in sample:
        return False
    body = Body(rows)
    return body.width > 1 and bool(body.numeric or '" "' in sample or "  " in sample)


def first_records(content: bytes, delimiter: str, upload: Upload, quiet: bool = False) -> list[list[str]]:
    options = upload.options
    above = (options.header_row or 0) + (options.skip_rows or 0)
    records: list[list[str]] = []
    n_cells = n_filled = 0
    for record in islice(_records(content, delimiter, strict=False, quiet=quiet), 10_000):
        check_size(1, len(record), upload.limits)
        records.append(record)
        n_cells += len(record)
        n_filled += len(records) > above and bool("".join(record).strip())
        if n_filled >= _SAMPLE_ROWS or (n_cells > _SAMPLE_CELLS and n_filled >= _FEWEST_SAMPLE_ROWS):
            break
        if n_cells > 50 * _SAMPLE_CELLS:
            break
    return records


def without_last_lines(content: bytes, count: int) -> bytes:
    """Empty lines at the end, and lines of bare separators, go too."""
    end = len(content)
    for remaining in range(count, -1, -1):
        tail_start = max(0, end - _BLOCK_BYTES)
        end = tail_start + len(content[tail_start:end].rstrip(_BLANK))
        if remaining:
            end = max(content.rfind(b"\n", 0, end), content.rfind(b"\r", max(0, end - _BLOCK_BYTES), end), 0)
    line_end = re.compile(rb"\r\n?|\n|\Z").search(content, end)
    assert line_end is not None
    return content[: line_end.end()]


def read_quickly(
    content: bytes, delimiter: str, layout: Layout, conversion: Conversion, upload: Upload
) -> pa.Table | None:
    """The data rows, or None if the file is not regular enough for Arrow alone."""
    width = len(layout.names)
    if delimiter == " " or f'{delimiter} "'.encode() in content[:_BLOCK_BYTES]:
        return None
    if len(content) > upload.limits.dataset_cells:  # or else it cannot hold too many
        n_lines = max(content.count(b"\n"), content.count(b"\r"))
        check_size(n_lines - layout.rows_above_data, width, upload.limits)
    lines = _Lines(content)
    for _ in islice(csv.reader(lines, delimiter=delimiter), layout.rows_above_data):
        pass
    has_quotes = content.find(b'"', lines.bytes_read) >= 0
    parsing = pyarrow.csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=width > 1
    )
    with suppress(pa.ArrowInvalid):
        table = conversion.read(pa.py_buffer(content)[lines.bytes_read :], parsing)
        # Arrow lets a stray quote swallow the rows after it.
        if not (has_quotes and any(map(_holds_line_breaks, table.columns))):
            return table
    return None


def read_carefully(
    content: bytes, delimiter: str, layout: Layout, conversion: Conversion, upload: Upload
) -> pa.Table:
    """The data rows, without the empty ones."""
    width = len(layout.names)
    regular = io.StringIO()
    writer = csv.writer(regular)
    n_rows = n_empty = 0
    records = enumerate(_records(content, delimiter, strict=True), 1)
    for number, record in islice(records, layout.rows_above_data, None):
        if not "".join(record).strip():
            if width > 1:
                n_empty += 1
                continue
            record = [""]  # in a single column, this is how a missing value looks
        if len(record) != width:
            record = _to_width(record, width, number, delimiter, upload)
        writer.writerow(record)
        n_rows += 1
        check_size(n_rows, width, upload.limits)
    if n_empty:
        note_empty_rows(n_empty, upload)
    try:
        parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
        return conversion.read(pa.py_buffer(regular.getvalue().encode()), parsing)
    except pa.ArrowInvalid as error:
        raise Invalid(f"The file cannot be read as a table: {quoted(str(error))}.") from None


def note_empty_rows(count: int, upload: Upload) -> None:
    upload.note("empty_rows", f"Left out {count:,} empty row(s) among the data.")


def _to_width(record: list[str], width: int, number: int, delimiter: str, upload: Upload) -> list[str]:
    if len(record) > width and not "".join(record[width:]).strip():
        return record[:width]
    if len(record) < width and upload.options.short_rows == "pad":
        return record + [""] * (width - len(record))
    if len(record) < width:
        remedy = (
            "If only its last cells are missing, pass short_rows=pad. For notes at the end, pass skip_last=N."
        )
    else:
        remedy = (
            "Put quotes around a value that holds the delimiter, or pass delimiter= or header_row= if those "
            "were misjudged. If the first column holds row names, pass row_names=drop."
        )
    raise Invalid(
        f"Row {number} of the file has {len(record)} cell(s), and the header has {width} columns: "
        f"{quoted(delimiter.join(record))}. {remedy}"
    )


def _holds_line_breaks(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) and any(
        pc.any(pc.match_substring(column, line_end)).as_py() for line_end in "\n\r"
    )


class _Lines:
    """A file's lines, and how far they have been read."""

    def __init__(self, content: bytes) -> None:
        self._stream = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
        self.bytes_read = 0

    def __iter__(self) -> Iterator[str]:
        for line in self._stream:
            self.bytes_read += len(line.encode())
            yield line


def _records(content: bytes, delimiter: str, strict: bool, quiet: bool = False) -> Iterator[list[str]]:
    lines = iter(_Lines(content))
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    finished = 0
    try:
        for record in reader:
            finished = reader.line_num
            yield record
    except csv.Error as error:
        if not quiet:
            raise Invalid(
                f"Line {finished + 1} of the file has a quote that is not closed properly, or a "
                "very long cell "
                f'({error}). Inside a quoted value, write a quote as "".'
            ) from None

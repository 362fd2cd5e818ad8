"""Splits delimited text into cells, all of them text. Arrow does it; Python's reader looks at single rows."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from postfit_api.uploads.layout import Layout, Record
from postfit_api.uploads.upload import Upload
from postfit_core.limits import MEGABYTE, ServiceLimits, check_size
from postfit_core.problems import Invalid
from postfit_engine.formula.wording import quoted

_SAMPLE_ROWS, _SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 200, 20_000, 12
_MOST_ROWS_ABOVE = 2**20  # as many as a sheet has
_BLANK = b" \t\r\n,;|"
_BYTES_FOR_AN_UNEVEN_ROW = 300
_STRAY_QUOTE = (
    'Inside a quoted value, write a quote as "". If quotes in this file are plain characters, such as '
    "ditto or inch marks, pass quotes=plain."
)


@dataclass(frozen=True)
class Text:
    content: bytes  # UTF-8
    delimiter: str
    has_quoting: bool
    limits: ServiceLimits

    def records(self, strict: bool = False) -> Iterator[tuple[Record, int]]:
        """Each record, and the byte at which it ends."""
        end = n_lines = 0

        def lines() -> Iterator[str]:
            nonlocal end
            for line in io.TextIOWrapper(io.BytesIO(self.content), "utf-8", newline=""):
                if len(line) > MEGABYTE:  # before it becomes an object for each cell
                    check_size(1, line.count(self.delimiter) + 1, self.limits)
                end += len(line.encode())
                yield line

        quote = '"' if self.has_quoting else None
        reader = csv.reader(lines(), delimiter=self.delimiter, quotechar=quote, strict=strict)
        try:
            for record in enumerate(reader, 1):
                n_lines = reader.line_num
                yield record, end
        except csv.Error as error:
            raise Invalid(
                f"Line {n_lines + 1} of the file has a quote that is not closed properly, or a very long "
                f"cell ({error}). {_STRAY_QUOTE}"
            ) from None

    def below(self, n_rows: int) -> memoryview:
        return memoryview(self.content)[max((end for _, end in islice(self.records(), n_rows)), default=0) :]


def first_records(text: Text, upload: Upload) -> list[Record]:
    """Enough of those that are not empty to find the header by."""
    above = (upload.options.header_row or 0) + (upload.options.skip_rows or 0)
    records: list[Record] = []
    n_cells = n_below = 0
    for (number, cells), _ in islice(text.records(), _MOST_ROWS_ABOVE):
        check_size(1, len(cells), upload.limits)
        if "".join(cells).strip():
            records.append((number, cells))
            n_cells, n_below = n_cells + len(cells), n_below + (number > above)
        if n_below >= (_SAMPLE_ROWS if n_cells <= _SAMPLE_CELLS else _FEWEST_SAMPLE_ROWS):
            break
        if n_cells > 50 * _SAMPLE_CELLS:
            break
    return records


def without_last_lines(content: bytes, count: int) -> bytes:
    """Empty lines at the end, and lines of bare separators, do not count."""
    end = len(content)
    for _ in range(count):
        tail = max(0, end - MEGABYTE)
        end = tail + len(content[tail:end].rstrip(_BLANK))
        end = max(content.rfind(b"\n", 0, end), content.rfind(b"\r", max(0, end - MEGABYTE), end), 0)
    return content[:end]


def split_cells(text: Text, layout: Layout, upload: Upload) -> list[pa.ChunkedArray]:
    """The columns below the header. A cell is null where it spells a missing value without quotes."""
    data, width = text.below(layout.rows_above_data), len(layout.names)
    has_quotes = text.has_quoting and text.content.find(b'"', len(text.content) - len(data)) >= 0
    uneven: dict[int, str | None] = {}  # by row: the line at the right width, or None for a blank one

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        try:
            uneven[row.number - 1] = _to_width(row.text, row.actual_columns, width, text.delimiter, upload)
        except ValueError:
            return "error"
        return "skip"

    def read(content: memoryview | bytes, in_order: bool) -> pa.Table:
        names = [str(position) for position in range(width)]
        # Every block makes a chunk of every column, so wide files need larger blocks.
        block_size = max(MEGABYTE, 8192 * width)
        return pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=block_size, use_threads=not in_order),
            pyarrow.csv.ParseOptions(
                delimiter=text.delimiter,
                quote_char='"' if text.has_quoting else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=width > 1,  # in a single column, that is how a missing value looks
                invalid_row_handler=set_aside if in_order else None,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[marker for marker in upload.options.missing_values if marker],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                check_utf8=False,
            ),
        )

    try:
        table = read(data, in_order=False)
    except pa.ArrowInvalid:
        # Only a reader that goes in order knows where each uneven row belongs.
        n_lines = max(text.content.count(b"\n"), text.content.count(b"\r"))
        upload.memory.reserve("uneven rows", _BYTES_FOR_AN_UNEVEN_ROW * n_lines + 4 * len(data))
        try:
            table = read(data, in_order=True)
            if mended := {row: line for row, line in uneven.items() if line is not None}:
                regular_rows = np.delete(np.arange(table.num_rows + len(uneven)), list(uneven))
                table = pa.concat_tables([table, read("\n".join(mended.values()).encode(), in_order=False)])
                table = table.take(np.argsort(np.concatenate([regular_rows, list(mended)])))
        except pa.ArrowInvalid as error:
            _check_each_row(text, layout, upload)
            raise Invalid(f"The file cannot be read as a table: {quoted(str(error))}.") from None
    if has_quotes and any(map(_holds_line_breaks, table.columns)):
        _check_each_row(text, layout, upload)
    return list(table.columns)


def _to_width(line: str, n_cells: int, width: int, delimiter: str, upload: Upload) -> str | None:
    """None for a blank line. Raises ValueError for one that cannot be mended."""
    if not line.replace(delimiter, "").strip():
        return None
    if n_cells < width and upload.options.short_rows == "pad":
        return line + delimiter * (width - n_cells)
    kept, *spare = line.rsplit(delimiter, max(n_cells - width, 0))
    if n_cells < width or any(cell.strip() not in ("", '""') for cell in spare):
        raise ValueError(line)
    return kept


def _holds_line_breaks(column: pa.ChunkedArray) -> bool:
    texts = (np.frombuffer(chunk.buffers()[2], np.uint8) for chunk in column.chunks)
    return any(((text == ord("\n")) | (text == ord("\r"))).any() for text in texts)


def _check_each_row(text: Text, layout: Layout, upload: Upload) -> None:
    """Names the first row of the wrong length, or with a quote that has swallowed the rows after it."""
    width = len(layout.names)
    for (number, cells), _ in islice(text.records(strict=True), layout.rows_above_data, None):
        line = text.delimiter.join(cells)
        if ("\n" in line or "\r" in line) and _is_several_rows(line, cells, text.delimiter, layout):
            raise Invalid(
                f"Row {number} of the file has a quote that runs on into the rows after it: {quoted(line)}. "
                + _STRAY_QUOTE
            )
        if len(cells) < width and "".join(cells).strip() and upload.options.short_rows != "pad":
            remedy = (
                "If only its last cells are missing, pass short_rows=pad. For notes at the end, pass "
                "skip_last=N."
            )
        elif "".join(cells[width:]).strip():
            remedy = (
                "Put quotes around a value that holds the delimiter, or pass delimiter= or header_row= if "
                "those were misjudged. If the first column holds row names, pass row_names=drop."
            )
        else:
            continue
        raise Invalid(
            f"Row {number} of the file has {len(cells)} cell(s), and the header has {width} columns: "
            f"{quoted(line)}. {remedy}"
        )


def _is_several_rows(record: str, cells: list[str], delimiter: str, layout: Layout) -> bool:
    """Whether, without its quotes, each line of a record is a row like the others."""
    rows = [line.split(delimiter) for line in re.split(r"[\r\n]+", record)]
    if any(len(row) != len(layout.names) for row in rows):
        return False
    # A value hardly starts with a line break or a delimiter, and a ditto mark's swallowed text does.
    if any(cell[:1] in ("\n", "\r", delimiter) for cell in cells):
        return True
    return bool(layout.numeric) and not any(
        re.search(r"[^\W\deENA]", row[position]) for row in rows for position in layout.numeric
    )

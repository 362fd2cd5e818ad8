"""Splits delimited text into cells, all of them text. Arrow does it; Python's reader looks at single rows."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from postfit_api.uploads.layout import Layout, Record
from postfit_api.uploads.memory import count_of
from postfit_api.uploads.upload import Upload
from postfit_core.limits import MEGABYTE, ServiceLimits, check_size
from postfit_core.problems import Invalid
from postfit_engine.formula.wording import quoted

_SAMPLE_ROWS, _SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 200, 20_000, 12
_MOST_ROWS_ABOVE = 2**20  # as many as a sheet has
_BLANK = b" \t\r\n,;|"
_BLANK_END = re.compile(rb"(?<=\n)[ \r\n]+\Z")
_TOO_FEW_CELLS = (
    "If only its last cells are missing, pass short_rows=pad. For notes at the end, pass skip_last=N."
)
_TOO_MANY_CELLS = (
    "Put quotes around a value that holds the delimiter, or pass delimiter= or header_row= if "
    "those were misjudged. If the first column holds row names, pass row_names=drop."
)
_STRAY_QUOTE = (
    'Inside a quoted value, write a quote as "". If quotes in this file are plain characters, such as '
    "ditto or inch marks, pass quotes=plain."
)

# As long as a block of Arrow's, so that a long cell is read wherever it stands.
csv.field_size_limit(MEGABYTE)


@dataclass(frozen=True)
class Text:
    content: bytes  # UTF-8
    delimiter: str
    has_quoting: bool
    is_sheet: bool
    limits: ServiceLimits

    @property
    def n_lines(self) -> int:
        return count_of(self.content, "\n") or count_of(self.content, "\r")

    def records(self) -> Iterator[tuple[Record, str]]:
        """Each record, and its lines as they were written."""
        written: list[str] = []

        def lines() -> Iterator[str]:
            for line in io.TextIOWrapper(io.BytesIO(self.content), "utf-8", newline=""):
                if len(line) > MEGABYTE:  # before it becomes an object for each cell
                    check_size(1, line.count(self.delimiter) + 1, self.limits)
                written.append(line)
                yield line

        reader = csv.reader(lines(), delimiter=self.delimiter, quotechar='"' if self.has_quoting else None)
        try:
            for number, cells in enumerate(reader, 1):
                if len(written) > 1 or (cells and cells[-1].endswith(("\n", "\r"))):
                    # A quote that passes the end of its line must be closed strictly.
                    next(csv.reader(written, delimiter=self.delimiter, strict=True))
                yield (number, cells), "".join(written)
                written.clear()
        except csv.Error as error:
            raise Invalid(
                f"Line {reader.line_num - len(written) + 1} of the file has a quote that is not closed "
                f"properly, or a very long cell ({error}). {_STRAY_QUOTE}"
            ) from None

    def below(self, n_rows: int) -> memoryview:
        start = sum(len(written.encode()) for _, written in islice(self.records(), n_rows))
        return memoryview(self.content)[start:]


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


def without_last_lines(content: bytes, count: int, is_sheet: bool) -> bytes:
    """Empty lines at the end, and lines of bare separators, do not count."""
    end = len(content)
    for _ in range(count):
        tail = max(0, end - MEGABYTE)
        row_end = tail + len(content[tail:end].rstrip(_BLANK))
        end = max(content.rfind(b"\n", 0, row_end), content.rfind(b"\r", tail, row_end), 0)
        n_quotes = content.count(b'"', end, row_end)
        while is_sheet and end and n_quotes % 2:  # within a cell of several lines
            line_end, end = end, max(content.rfind(b"\n", 0, end), 0)
            n_quotes += content.count(b'"', end, line_end)
    return content[:end]


def split_cells(text: Text, layout: Layout, upload: Upload) -> list[pa.ChunkedArray]:
    """The columns below the header. A cell is null where it spells a missing value without quotes."""
    data, names = text.below(layout.rows_above_data), [str(position) for position in range(len(layout.names))]
    has_quotes = text.has_quoting and text.content.find(b'"', len(text.content) - len(data)) >= 0
    if len(names) > 1 and (blank := _BLANK_END.search(data[-1000:])):  # not worth mending every row for
        data = data[: -len(blank[0])]

    def read(content: memoryview) -> list[pa.ChunkedArray]:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            # Every block makes a chunk of every column, so wide files need larger blocks.
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(MEGABYTE, 8192 * len(names))),
            pyarrow.csv.ParseOptions(
                delimiter=text.delimiter,
                quote_char='"' if text.has_quoting else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=len(names) > 1,  # in a single column, that is how a missing value looks
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[marker for marker in upload.options.missing_values if marker],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                check_utf8=False,
            ),
        )
        return list(table.columns)

    with suppress(pa.ArrowInvalid):  # Arrow takes only rows of one length
        columns = read(data)
        # A line break in a cell may be a stray quote's doing, and a sheet has none of those.
        if text.is_sheet or not (has_quotes and any(map(_holds_line_breaks, columns))):
            return columns
        del columns
    upload.memory.reserve("even rows", 2 * len(data) + len(names) * text.n_lines)
    even_rows = io.BytesIO()
    even_rows.writelines(row.encode() for row in _even_rows(text, layout, upload))
    try:
        return read(even_rows.getbuffer())
    except pa.ArrowInvalid as error:
        raise Invalid(f"The file cannot be read as a table: {quoted(str(error))}.") from None


def _holds_line_breaks(column: pa.ChunkedArray) -> bool:
    texts = (np.frombuffer(chunk.buffers()[2], np.uint8) for chunk in column.chunks)
    return any(((text == ord("\n")) | (text == ord("\r"))).any() for text in texts)


def _even_rows(text: Text, layout: Layout, upload: Upload) -> Iterator[str]:
    """Each row as written, but of the header's length. Refuses the first that cannot be made so."""
    width, delimiter = len(layout.names), text.delimiter
    for (number, cells), written in islice(text.records(), layout.rows_above_data, None):
        row = written.rstrip("\r\n")
        if ("\n" in row or "\r" in row) and _is_several_rows(cells, delimiter, layout):
            raise Invalid(
                f"Row {number} of the file has a quote that runs on into the rows after it: {quoted(row)}. "
                + _STRAY_QUOTE
            )
        if len(cells) == width:
            yield written
        elif not "".join(cells).strip():
            yield "\n"
        elif len(cells) < width and upload.options.short_rows == "pad":
            yield row + delimiter * (width - len(cells)) + "\n"
        elif len(cells) > width and not "".join(cells[width:]).strip():
            yield row.rsplit(delimiter, len(cells) - width)[0] + "\n"
        else:
            remedy = _TOO_FEW_CELLS if len(cells) < width else _TOO_MANY_CELLS
            if delimiter in cells:  # two ditto marks side by side
                remedy = _STRAY_QUOTE
            raise Invalid(
                f"Row {number} of the file has {len(cells)} cell(s), and the header has {width} columns: "
                f"{quoted(row)}. {remedy}"
            )


def _is_several_rows(cells: list[str], delimiter: str, layout: Layout) -> bool:
    """Whether, without its quotes, each line of a record is a row like the others."""
    rows = [line.split(delimiter) for line in re.split(r"[\r\n]+", delimiter.join(cells))]
    if any(len(row) != len(layout.names) for row in rows):
        return False
    # A value hardly starts with a line break or a delimiter, and a ditto mark's swallowed text does.
    if any(cell[:1] in ("\n", "\r", delimiter) for cell in cells):
        return True
    return bool(layout.numeric) and not any(
        re.search(r"[^\W\deENA]", row[position]) for row in rows for position in layout.numeric
    )

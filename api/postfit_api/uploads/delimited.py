"""CSV, TSV and aligned text: find the table, split it into cells, and give each column its type."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from postfit_api.uploads.cells import Reading, read_cells, with_marks_settled, with_na_settled
from postfit_api.uploads.columns import Column, in_one_piece
from postfit_api.uploads.dialect import check_no_rival_delimiter, find_delimiter, without_padding
from postfit_api.uploads.layout import Layout, classify, find_layout
from postfit_api.uploads.records import Text, first_records, split_cells, without_last_lines
from postfit_api.uploads.summary_rows import check_no_summary_row
from postfit_api.uploads.upload import Upload
from postfit_core.limits import MEGABYTE, check_size
from postfit_core.problems import Invalid
from postfit_core.settings import usable_cores
from postfit_engine.arrays import Bools
from postfit_engine.formula.wording import quoted, suggestion

# A file this small keeps the spelling of every fraction, so that as new data it finds levels such as
# 1.10. A larger one keeps those of a column in which two spellings are the same number.
_FEW_CELLS = 100_000
# Threads pay for columns this long.
_MANY_ROWS, _THREADS = 20_000, min(usable_cores(), 4)
_POOL = ThreadPoolExecutor(_THREADS, "columns")  # lasting threads reuse their memory


@dataclass(frozen=True)
class Sheet:
    """What a sheet knows that its CSV does not show."""

    doubted_columns: Collection[int]  # with text cells such as 1.400; a number cell's point is a decimal one
    summary_on_top: tuple[int, str] | None  # the row and function of a formula over the cells below it


def read_delimited(content: bytes, upload: Upload, sheet: Sheet | None = None) -> list[Column]:
    """`content` is UTF-8. A sheet's is plain CSV."""
    options = upload.options
    if (nul := content.find(b"\0")) >= 0:
        line = content.count(b"\n", 0, nul) + 1
        raise Invalid(f"Line {line} of the file holds a NUL character. Remove it, or pass encoding=NAME.")
    upload.memory.reserve("table", 2 * len(content))
    content = without_last_lines(content.removesuffix(b"\x1a"), options.skip_last or 0, bool(sheet))
    delimiter = "," if sheet else find_delimiter(content, upload)
    text = Text(
        content if sheet else without_padding(content, delimiter),
        delimiter,
        has_quoting=bool(sheet) or options.quotes == "enclose",
        is_sheet=bool(sheet),
        limits=upload.limits,
    )
    rows = classify(first_records(text, upload), options.missing_values)
    if not (sheet or options.delimiter):
        check_no_rival_delimiter(rows, delimiter)
    layout = find_layout(rows, delimiter, upload)
    if sheet and sheet.summary_on_top and options.skip_rows is None:
        row, function = sheet.summary_on_top
        if row > layout.rows_above_data:
            raise Invalid(
                f"Row {row} has the {function} of cells below it, so it may be a summary. Pass skip_rows=N "
                "to leave out N rows under the header, or skip_rows=0 if it is data."
            )
    for name in options.text:
        if name not in layout.names:
            hint = suggestion(name, layout.names, "columns")
            raise Invalid(f"The option text names {quoted(name)}, which is not a column. {hint}")

    _reserve(text, layout, upload)
    raw = _data_rows(split_cells(text, layout, upload), layout.names, upload)
    n_rows = len(raw[0])
    if not n_rows:
        raise Invalid("The file has no rows of data.")
    columns = _typed(raw, text, layout, upload, sheet)
    if options.skip_last != 0:
        check_no_summary_row(columns, n_rows)
    return columns


def _reserve(text: Text, layout: Layout, upload: Upload) -> None:
    size, width = len(text.content), len(layout.names)
    n_rows = max(text.n_lines - layout.rows_above_data, 0)
    check_size(n_rows, width, upload.limits)
    # The cells as text or as numbers, a copy, and scratch space for each column in hand, as measured.
    table = max(size + 4 * n_rows * width, 8 * n_rows * width)
    scratch = 7 * size // width + 40 * n_rows
    upload.memory.reserve("table", 5 * table // 2 + min(_THREADS, width) * scratch)


def _data_rows(raw: list[pa.ChunkedArray], names: list[str], upload: Upload) -> list[pa.ChunkedArray]:
    """Without the empty rows, or the headers of files that were joined end to end."""
    firsts = pc.utf8_trim_whitespace(raw[0])
    is_empty = _rows_equal_to([""] * len(raw), firsts, raw[1:])
    if len(raw) > 1:
        is_header = _rows_equal_to(names, firsts, raw[1:]) & ~is_empty
    else:  # Above the last value, an empty line is how a missing one looks.
        is_header, is_empty = np.zeros_like(is_empty), np.logical_and.accumulate(is_empty[::-1])[::-1]
    is_data = ~(is_header | is_empty)
    if is_data.all():
        return raw
    if count := np.count_nonzero(is_header):
        upload.note("header_repeated", f"Left out {count:,} row(s) that repeat the header.")
    if count := np.count_nonzero(is_empty & np.logical_or.accumulate(is_data[::-1])[::-1]):
        upload.note("empty_rows", f"Left out {count:,} empty row(s) among the data.")
    if is_empty.any():
        upload.empty_rows = is_empty[~is_header]
    kept = pa.array(is_data)
    for position in range(len(raw)):
        raw[position] = raw[position].filter(kept)
    return raw


def _rows_equal_to(cells: Sequence[str], firsts: pa.ChunkedArray, others: list[pa.ChunkedArray]) -> Bools:
    is_equal: Bools = np.array(pc.equal(firsts, cells[0]).fill_null(False))
    for cell, column in zip(cells[1:], others, strict=True):
        if not (rows := np.flatnonzero(is_equal)).size:
            break
        is_equal[rows] = pc.equal(pc.utf8_trim_whitespace(column.take(rows)), cell).fill_null(False)
    return is_equal


def _quotes_text(text: Text, layout: Layout) -> bool:
    """Whether quotes mark what is text, as in R's files. They say nothing where numbers have them too."""
    if text.is_sheet or not text.has_quoting or b'"' not in text.content:
        return False
    first_line = bytes(text.below(layout.rows_above_data)[:MEGABYTE]).lstrip().partition(b"\n")[0]
    quotes_everything = bool(layout.numeric) and first_line.count(b'"') >= 2 * len(layout.names)
    return not quotes_everything


def _as_text_if_marked(column: Column, text: Text, quotes_mark_text: bool) -> Column:
    """Labels that numbers would merge are no slope if the file itself calls them text."""
    if not column.told_apart_as_typed:
        return column
    typed = pc.struct_field(column.values, "typed")
    is_quoted = quotes_mark_text and f'"{typed.drop_null()[0].as_py()}"'.encode() in text.content
    # Only a sheet's text cells can spell one number in two ways.
    return Column(column.name, typed) if is_quoted or text.is_sheet else column


def _typed(
    raw: list[pa.ChunkedArray], text: Text, layout: Layout, upload: Upload, sheet: Sheet | None
) -> list[Column]:
    """Empties `raw` as it goes, so that the text and the numbers are never both held whole."""
    options, n_rows = upload.options, len(raw[0])
    with_gaps: dict[int, pa.Array] = {}

    def read(position: int) -> Reading:
        cells, raw[position] = in_one_piece(raw[position]), None
        reading = read_cells(layout.names[position], cells, options, n_rows * len(raw) <= _FEW_CELLS)
        values = reading.column.values
        if values.null_count and (pa.types.is_string(values.type) or pa.types.is_null(values.type)):
            with_gaps[position] = cells
        if sheet and reading.could_be_thousands and position not in sheet.doubted_columns:
            return replace(reading, cells=None, could_be_thousands=False)
        return reading

    readings = list((_POOL.map if n_rows >= _MANY_ROWS else map)(read, range(len(raw))))
    columns = with_marks_settled(readings, text.delimiter, upload)
    for reading in readings:
        if reading.is_duration:
            upload.note_durations(reading.column.name)
    quotes_mark_text = _quotes_text(text, layout)
    if with_gaps and options.missing is None and (quotes_mark_text or b"NA" in text.content):
        for position, cells in sorted(with_gaps.items()):
            columns[position] = with_na_settled(columns[position], cells, quotes_mark_text, upload)
    return [_as_text_if_marked(column, text, quotes_mark_text) for column in columns]

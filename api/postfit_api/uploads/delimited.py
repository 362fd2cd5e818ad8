"""CSV, TSV and aligned text."""

import re
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from postfit_api.uploads.cells import Typed, clean, settle_ambiguous, type_cells
from postfit_api.uploads.conversion import Conversion
from postfit_api.uploads.layout import Layout, Row, classify, find_layout
from postfit_api.uploads.options import DELIMITERS
from postfit_api.uploads.records import (
    find_delimiter,
    first_records,
    note_empty_rows,
    read_carefully,
    read_quickly,
    without_last_lines,
)
from postfit_api.uploads.upload import Upload
from postfit_core.problems import Invalid
from postfit_engine.formula.wording import quoted, suggestion

_TOTAL = r"(?i)^(grand )?(totals?|sum|gesamt|summe):?$"
_CODE_FOR_MISSING = re.compile(r"-?[0-9]+([.,][0-9]*)?")


def read_delimited(content: bytes, upload: Upload, delimiter: str | None = None) -> pa.Table:
    """`content` is UTF-8."""
    options = upload.options
    if (nul := content.find(b"\0")) >= 0:
        line = content.count(b"\n", 0, nul) + 1
        raise Invalid(f"Line {line} of the file holds a NUL character. Remove it, or pass encoding=NAME.")
    content = without_last_lines(content, options.skip_last or 0)
    is_guess = not (delimiter or options.delimiter)
    delimiter = delimiter or find_delimiter(content, upload)
    rows = classify(first_records(content, delimiter, upload), options.missing)
    if is_guess:
        _check_no_rival_delimiter(rows, delimiter)
    layout = find_layout(rows, delimiter, upload)
    for name in options.text:
        if name not in layout.names:
            hint = suggestion(name, layout.names, "columns")
            raise Invalid(f"The option text names {quoted(name)}, which is not a column. {hint}")

    conversion = Conversion(rows, layout, options)
    columns = _read_regular(content, delimiter, layout, conversion, upload)
    if columns is None:
        columns = _cleaned(read_carefully(content, delimiter, layout, conversion, upload), upload)
    columns = _without_repeated_headers(columns, layout.names, upload)
    if options.skip_last is None:
        _check_no_totals(columns)

    typed = [
        type_cells(column, options, keep_text=name in options.text)
        if pa.types.is_string(column.type)
        else Typed(column, conversion.decimal_mark if pa.types.is_floating(column.type) else None)
        for name, column in zip(layout.names, columns, strict=True)
    ]
    proven = {column.decimal_mark for column in typed if column.decimal_mark}
    values = [
        settle_ambiguous(name, column, proven, delimiter) if column.ambiguous else column.values
        for name, column in zip(layout.names, typed, strict=True)
    ]
    return pa.Table.from_arrays(
        [_without_missing_codes(column, options.missing) for column in values], layout.names
    )


def _check_no_rival_delimiter(rows: list[Row], delimiter: str) -> None:
    names = {mark: name for name, mark in DELIMITERS.items()}
    for rival in ";\t|".replace(delimiter, ""):
        if len(rows) > 1 and all(any(rival in cell for cell in row.cells) for row in rows):
            raise Invalid(
                f"Every row holds both {delimiter!r} and {rival!r}, so either could separate the cells. "
                f"Pass delimiter={names[rival]} or delimiter={names[delimiter]}."
            )


def _read_regular(
    content: bytes, delimiter: str, layout: Layout, conversion: Conversion, upload: Upload
) -> list[pa.ChunkedArray] | None:
    """The columns by Arrow's reader alone, or None if the file needs a closer look."""
    table = read_quickly(content, delimiter, layout, conversion, upload)
    if table is None:
        return None
    columns = _cleaned(table, upload)
    if len(columns) == 1 or not all(column.null_count for column in columns):
        return columns
    has_values = reduce(pc.or_, (column.is_valid() for column in columns))
    if not (n_without := table.num_rows - pc.sum(has_values).as_py()):
        return columns
    # A row of bare separators is left out and a row of NA is kept, but converted they look alike.
    bare = re.escape(f"\n{delimiter * (len(columns) - 1)}".encode()) + rb"(?=[\r\n])"
    if layout.rows_above_data > 1 or len(re.findall(bare, content)) != n_without:
        return None
    note_empty_rows(n_without, upload)
    return [column.filter(has_values) for column in columns]


def _cleaned(table: pa.Table, upload: Upload) -> list[pa.ChunkedArray]:
    return [
        clean(column, upload.options.missing) if pa.types.is_string(column.type) else column
        for column in table.columns
    ]


def _without_missing_codes(column: pa.ChunkedArray, missing: list[str]) -> pa.ChunkedArray:
    """A code such as -99 is missing however it is spelled, as -99.0 too."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        for code in filter(_CODE_FOR_MISSING.fullmatch, missing):
            is_code = pc.equal(column.cast(pa.float64(), safe=False), float(code.replace(",", ".")))
            column = pc.if_else(is_code, None, column)
    return column


def _without_repeated_headers(
    columns: list[pa.ChunkedArray], names: list[str], upload: Upload
) -> list[pa.ChunkedArray]:
    """Files that were joined end to end repeat the header, which makes every column text."""
    if len(columns) < 2 or not all(pa.types.is_string(column.type) for column in columns):
        return columns
    matches = (pc.equal(column.fill_null(""), name) for name, column in zip(names, columns, strict=True))
    is_header = reduce(pc.and_, matches)
    if not (count := pc.sum(is_header).as_py()):
        return columns
    upload.note("header_repeated", f"Left out {count:,} row(s) that repeat the header.")
    return [column.filter(pc.invert(is_header)) for column in columns]


def _check_no_totals(columns: list[pa.ChunkedArray]) -> None:
    last = [column[-1:] for column in columns]
    label = next((i for i, cell in enumerate(last) if not cell.null_count), None)
    if label is None or not pa.types.is_string(last[label].type):
        return
    is_total = pc.any(pc.match_substring_regex(last[label], _TOTAL)).as_py()
    if is_total and pc.sum(pc.equal(columns[label], last[label][0])).as_py() == 1:
        raise Invalid(
            f"The last row starts with {quoted(last[label][0].as_py())}, so it may hold totals. "
            "Pass skip_last=1 to leave it out, or skip_last=0 if it is data."
        )

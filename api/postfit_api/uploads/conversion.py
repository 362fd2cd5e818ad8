"""Lets Arrow convert, as it reads, the columns whose first cells leave no doubt about their type.

That is several times quicker than `cells`, which judges the columns that come out of here as text.
"""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.csv

from postfit_api.uploads.cells import MARKS
from postfit_api.uploads.layout import Layout, Row
from postfit_api.uploads.options import ReadOptions
from postfit_core.limits import MEGABYTE

_PLAIN_CELLS = {
    "whole": re.compile(r"-?(0|[1-9][0-9]{0,14})"),
    "truth": re.compile(r"(?i)true|false"),
    "date": re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:]{8})?"),
}
_NUMERALS = re.compile(r"[-+0-9.,eE\n]+")
# A mark that cannot be separating thousands.
_PROVES_MARK = re.compile(r"[.,](?![0-9]{3}(?:[.,]|$))|(?:^-?0?|[0-9]{4})[.,]", re.MULTILINE)
_TRUE, _FALSE = ["TRUE", "True", "true"], ["FALSE", "False", "false"]  # Arrow's own include 1 and 0


class Conversion:
    def __init__(self, rows: Sequence[Row], layout: Layout, options: ReadOptions) -> None:
        width = len(layout.names)
        sample = [row for row in rows if row.number > layout.rows_above_data and len(row.cells) == width]
        kinds = [
            None
            if name in options.text or options.date_format
            else _kind([row.cells[i] for row in sample if i in row.numbers or i in row.words])
            for i, name in enumerate(layout.names)
        ]
        self.decimal_mark = MARKS[options.decimal] if options.decimal else "," if "," in kinds else "."
        self._kinds = {str(position): kind for position, kind in enumerate(kinds)}
        self._missing = ["", *options.missing]

    def read(self, content: pa.Buffer, parsing: pyarrow.csv.ParseOptions) -> pa.Table:
        """`content` holds the data rows alone."""
        as_text = [
            name for name, kind in self._kinds.items() if kind not in (*_PLAIN_CELLS, self.decimal_mark)
        ]
        table = self._read(content, parsing, as_text)
        # After whole numbers, a later 1.234 may be a thousand, or a long code may have lost digits.
        doubtful = [
            field.name
            for field in table.schema
            if self._kinds[field.name] == "whole" and pa.types.is_floating(field.type)
        ]
        return self._read(content, parsing, as_text + doubtful) if doubtful else table

    def _read(self, content: pa.Buffer, parsing: pyarrow.csv.ParseOptions, as_text: list[str]) -> pa.Table:
        # Every block makes a chunk of every column, so wide files need larger blocks.
        block_size = max(MEGABYTE, 8192 * len(self._kinds))
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(as_text, pa.string()),
            true_values=_TRUE,
            false_values=_FALSE,
            null_values=self._missing,
            decimal_point=self.decimal_mark,
        )
        reading = pyarrow.csv.ReadOptions(column_names=list(self._kinds), block_size=block_size)
        return pyarrow.csv.read_csv(content, reading, parsing, converting)


def _kind(cells: list[str]) -> str | None:
    """A key of `_PLAIN_CELLS`, or the decimal mark that these cells prove."""
    for kind, pattern in _PLAIN_CELLS.items():
        if cells and all(map(pattern.fullmatch, cells)):
            return kind
    if not _NUMERALS.fullmatch(joined := "\n".join(cells)):
        return None
    marks = [mark for mark in ".," if mark in joined]
    return marks[0] if len(marks) == 1 and _PROVES_MARK.search(joined) else None

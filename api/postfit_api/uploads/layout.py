"""Finds the header among the first rows of a file, and refuses where it cannot be told."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from postfit_api.uploads.numbers import ANY_NUMBER
from postfit_api.uploads.upload import Upload
from postfit_core.problems import Invalid
from postfit_engine.formula.wording import quoted

Record = tuple[int, list[str]]  # a row's number, and its cells


@dataclass(frozen=True)
class Row:
    number: int  # from 1, empty rows included
    cells: list[str]
    filled: frozenset[int]
    numbers: frozenset[int]
    words: frozenset[int]  # neither numbers nor missing
    is_comment: bool = False

    def shown(self) -> str:
        return quoted(", ".join(cell for cell in self.cells if cell))


@dataclass(frozen=True)
class Layout:
    names: list[str]  # empty for a column without one
    rows_above_data: int
    numeric: frozenset[int]  # the columns whose first cells are mostly numbers


def classify(records: Sequence[Record], missing: Sequence[str]) -> list[Row]:
    """The rows that are not empty."""
    cells = pa.array([cell.strip() for _, record in records for cell in record], pa.string())
    is_number = iter(pc.match_substring_regex(cells, ANY_NUMBER).to_pylist())
    rows, absent = [], set(missing)
    for number, record in records:
        trimmed = [cell.strip() for cell in record]
        numbers = frozenset(i for i in range(len(record)) if next(is_number))
        if filled := frozenset(i for i, cell in enumerate(trimmed) if cell):
            words = frozenset(i for i in filled - numbers if trimmed[i] not in absent)
            rows.append(Row(number, trimmed, filled, numbers, words))
    return rows


class Body:
    """What the data rows look like, judged by the later half of the first rows, below any title."""

    def __init__(self, rows: Sequence[Row]) -> None:
        later = rows[len(rows) // 2 :]
        self.width = Counter(len(row.cells) for row in later).most_common(1)[0][0]
        self.used = {i for row in later for i in row.filled if i < self.width}
        numbers = Counter(i for row in later for i in row.numbers)
        words = Counter(i for row in later for i in row.words)
        self.numeric = {i for i in self.used if numbers[i] > words[i]}

    def is_wide(self, row: Row) -> bool:
        return len(row.filled) > len(self.used) / 2

    def is_data(self, row: Row) -> bool:
        return self.is_wide(row) and bool(row.numbers & self.numeric) and not row.words & self.numeric

    def is_full(self, row: Row) -> bool:
        """Row names may have an empty cell for a name, or no cell at all."""
        if not self.numeric and len(row.filled) == len(row.cells) == self.width - 1 > 1:
            return True
        return (self.used - {0} or self.used) <= row.filled

    def is_all_words(self, row: Row) -> bool:
        return bool(self.numeric) and (self.numeric - {0} or self.numeric) <= row.words and not row.numbers


def find_layout(rows: Sequence[Row], delimiter: str, upload: Upload) -> Layout:
    options = upload.options
    if not rows:
        raise Invalid("The file is empty.")
    body = Body(rows)
    if _may_be_numpys(body, delimiter, options.header_row):
        rows = [_uncommented(row, delimiter) for row in rows]
    if options.header_row == 0:
        return Layout(
            [f"V{i + 1}" for i in range(body.width)], options.skip_rows or 0, frozenset(body.numeric)
        )
    if options.header_row is None:
        header = _find_header(rows, body)
        if header is not rows[0]:
            upload.note(
                "title_skipped",
                f"The header was found in row {header.number}. The rows above it, from {rows[0].shown()}, "
                "were left out. To choose another, pass header_row=N.",
            )
    elif chosen := [row for row in rows if row.number == options.header_row]:
        header = chosen[0]
    else:
        raise Invalid(
            f"header_row is {options.header_row}, and that row is empty or past the end of the file."
        )

    rows_above_data = header.number + (options.skip_rows or 0)
    below = [row for row in rows if row.number > rows_above_data]
    if not below:
        raise Invalid(f"The file has a header, {header.shown()}, and no rows of data.")
    # A header whose cells are merged down a sheet comes twice.
    second = next((row for row in below if row.cells != header.cells), below[0])
    if options.skip_rows is None and body.is_all_words(second):
        raise Invalid(
            f"Row {second.number} has text above columns of numbers: {second.shown()}. If it holds units, "
            f"pass skip_rows=1. If it holds the names, pass header_row={second.number}. If it is data, "
            "pass skip_rows=0."
        )
    names = [normalize("NFC", " ".join(cell.splitlines())) for cell in header.cells]
    if len(names) == body.width - 1 and _has_row_names(below, body, delimiter, upload):
        names.insert(0, "")
    # A separator at the end of the data rows, or of the header alone.
    while len(names) > body.width and not names[-1]:
        names.pop()
    if max(body.used, default=0) < len(names) and all(len(row.cells) >= body.width for row in below):
        names += [""] * (body.width - len(names))
    return Layout(names, rows_above_data, frozenset(body.numeric))


def _may_be_numpys(body: Body, delimiter: str, header_row: int | None) -> bool:
    """NumPy writes its header as a comment. Elsewhere, a first column may well be called "# cases"."""
    return delimiter == " " or (header_row is None and body.numeric == body.used)


def _uncommented(row: Row, delimiter: str) -> Row:
    first, *others = row.cells
    if delimiter == " " and first.startswith("#") and row.words == row.filled:
        cells = re.findall(r"[^ ,]+", " ".join([first[1:], *others]))  # header="y, x" is common
    elif first.startswith("# ") and not first.startswith("# of "):
        cells = [first[2:], *others]
    else:
        return row
    uncommented = classify([(row.number, cells)], missing=())
    return replace(uncommented[0], is_comment=True) if uncommented else row


def _find_header(rows: Sequence[Row], body: Body) -> Row:
    first_data = next((i for i, row in enumerate(rows) if body.is_data(row)), len(rows))
    above = rows[:first_data]
    if full := [row for row in above if body.is_full(row)]:
        if all(row.is_comment for row in full):
            return full[-1]
        full = [row for row in full if not row.is_comment]
        # Notes as wide as the table are told from its header by the empty row between them.
        filled_rows = {row.number for row in rows}
        after_gap = [row for row in full if row.number - 1 not in filled_rows and body.is_all_words(row)]
        return after_gap[-1] if after_gap else full[0]
    widest = max(reversed(above), key=lambda row: len(row.filled), default=None)
    if widest and len(widest.filled) >= len(body.used) / 2:
        return widest
    if first_data == len(rows):
        return rows[0]
    row = rows[first_data]
    raise Invalid(
        f"Row {row.number} looks like data, {row.shown()}, and no row above it names its {body.width} "
        f"columns. If it is the header, pass header_row={row.number}. If the file has none, "
        "pass header_row=0."
    )


def _has_row_names(rows: Sequence[Row], body: Body, delimiter: str, upload: Upload) -> bool:
    """R's write.table leaves the row names' place out of the header."""
    if body.width - 1 not in body.used:
        return False
    if upload.options.row_names != "auto":
        return True
    firsts = [row.cells[0] for row in rows]
    if 0 not in body.numeric:
        return len(set(firsts)) == len(firsts)
    # With commas, 1,5 and 2,5 under one name are more likely decimals.
    return delimiter != "," and all(map(str.isdecimal, firsts)) and _is_rising(firsts)


def _is_rising(integers: list[str]) -> bool:
    return integers == sorted(set(integers), key=lambda digits: (len(digits), digits))

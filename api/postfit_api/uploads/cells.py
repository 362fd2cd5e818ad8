"""Gives a column of text cells its type. A column gets a type only if every cell fits it."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from postfit_api.uploads.options import ReadOptions
from postfit_core.problems import Invalid
from postfit_engine.formula.wording import quoted

MARKS = {"point": ".", "comma": ","}
_SPACERS = r" '’\x{a0}\x{202f}"
# Codes such as 007, and integers too long for 64 bits, would lose something as numbers.
_CODE = r"^(0\d+|\d{20,})$"
_ISO_DATE = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?$"
_DATE_TYPES = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.timestamp("ns"))


def _number_pattern(decimal: str, thousands: str) -> str:
    separator = f"[{thousands}{_SPACERS}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({separator}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"  # the last is India's
    return rf"^[-+−]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
ANY_NUMBER = "|".join(_NUMBER.values())


@dataclass(frozen=True)
class Typed:
    values: pa.ChunkedArray
    decimal_mark: str | None = None  # the one that its cells prove
    ambiguous: str | None = None  # a cell such as 1,234, if all fit both marks; the values are still text


def type_cells(cells: pa.ChunkedArray, options: ReadOptions, keep_text: bool = False) -> Typed:
    """`cells` are trimmed, with null for missing."""
    if cells.null_count == len(cells):
        return Typed(pa.chunked_array([pa.nulls(len(cells))]))
    if keep_text:
        return Typed(cells)
    if options.date_format and (dates := _formatted_dates(cells, options.date_format)) is not None:
        return Typed(dates)
    if _all_match(cells, r"^(?i:true|false)$"):
        return Typed(pc.equal(pc.ascii_lower(cells), "true"))
    if _all_match(cells, _ISO_DATE):
        return Typed(_first_cast(cells, _DATE_TYPES))
    marks = [MARKS[options.decimal]] if options.decimal else list(_NUMBER)
    fitting = [mark for mark in marks if _all_match(cells, _NUMBER[mark])]
    if not fitting or pc.any(pc.match_substring_regex(cells, _CODE)).as_py():
        return Typed(cells)
    marked = pc.filter(cells, pc.match_substring_regex(cells, "[.,]"))
    if len(marked) and len(fitting) > 1:
        return Typed(cells, ambiguous=marked[0].as_py())
    return Typed(to_numbers(cells, fitting[0]), decimal_mark=fitting[0] if len(marked) else None)


def to_numbers(cells: pa.ChunkedArray, decimal_mark: str) -> pa.ChunkedArray:
    thousands = "," if decimal_mark == "." else "."
    plain = pc.replace_substring_regex(cells, rf"^\+|[{thousands}{_SPACERS}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, "−", "-"), ",", ".")
    if _all_match(plain, r"^-?\d+$"):
        return _first_cast(plain, [pa.int64()])
    return _first_cast(plain, [pa.float64()])


def clean(cells: pa.ChunkedArray, missing: Sequence[str]) -> pa.ChunkedArray:
    """Trim the cells, spell accents in one way, and make the missing ones null."""
    cells = pc.utf8_trim_whitespace(cells)
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = _map_distinct(cells, lambda text: normalize("NFC", text), pa.string())
    is_missing = pc.is_in(cells, pa.array(["", *missing]))
    return pc.if_else(is_missing, None, cells) if pc.any(is_missing).as_py() else cells


def settle_ambiguous(name: str, column: Typed, proven: set[str], delimiter: str) -> pa.ChunkedArray:
    """A lone mark before three digits is a decimal mark if the rest of the file says so.

    It is never taken to separate thousands unless the caller says which the decimal mark is.
    """
    assert column.ambiguous is not None
    mark = "," if "," in column.ambiguous else "."
    # Semicolons mostly come from places that write decimal commas.
    if proven == {mark} or (not proven and mark == "." and delimiter != ";"):
        return to_numbers(column.values, mark)
    whole, fraction = ("point", "comma") if mark == "," else ("comma", "point")
    raise Invalid(
        f"Column {quoted(name)} is ambiguous: in {quoted(column.ambiguous)}, the {fraction} "
        "could mark decimals "
        f"or thousands. Pass decimal={fraction} for decimals, or decimal={whole} for thousands."
    )


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    # The first cells nearly always rule a type out, which saves a pass over the rest.
    return all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in (cells[:100], cells)
    )


def _first_cast(cells: pa.ChunkedArray, types: Sequence[pa.DataType]) -> pa.ChunkedArray:
    for data_type in types:
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(data_type)
            return cells.cast(data_type)
    return cells


def _formatted_dates(cells: pa.ChunkedArray, date_format: str) -> pa.ChunkedArray | None:
    # Python's strptime, because Arrow's turns 31 February into 3 March.
    try:
        moments = _map_distinct(cells, lambda text: datetime.strptime(text, date_format), pa.timestamp("us"))
    except (ValueError, re.error):
        return None
    days = moments.cast(pa.date32())
    return days if days.cast(moments.type).equals(moments) else moments


def _map_distinct(
    cells: pa.ChunkedArray, convert: Callable[[str], object], to: pa.DataType
) -> pa.ChunkedArray:
    distinct = pc.unique(cells).drop_null()
    converted = pa.array([convert(text) for text in distinct.to_pylist()], to)
    return cells if converted.equals(distinct) else pc.take(converted, pc.index_in(cells, distinct))

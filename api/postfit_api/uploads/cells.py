"""The one inference of a type from text. It looks at the whole column, and every cell must fit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from postfit_api.uploads.columns import Column, composed, map_distinct, with_typed
from postfit_api.uploads.numbers import (
    NUMBER,
    Numbers,
    all_match,
    cast_all,
    holds,
    text_and_bounds,
    to_numbers,
)
from postfit_api.uploads.options import ReadOptions
from postfit_api.uploads.upload import Upload
from postfit_engine.formula.labels import days_of_duration
from postfit_engine.formula.wording import quoted

_DATE_TYPES = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.timestamp("ns"))
_DURATION = r"^-?\d{1,9} days?(,? \+?\d\d?:[0-5]\d:[0-5]\d(\.\d+)?)?$"
_MARKS_TO_TRY = {None: ".,", "point": ".", "comma": ",."}
_CODE_FOR_MISSING = re.compile(r"-?[0-9]+([.,][0-9]*)?")
_PROBED_CELLS = 4000
# Beside these, NA may be North America or Namibia. None is also the code of a state of the USA.
_REGIONS = ["EU", "AF", "SA", "OC", "APAC", "EMEA", "LATAM", "US", "GB", "FR", "CN", "BR", "ZA", "BW", "AO"]


@dataclass(frozen=True)
class Reading:
    """A column as its own cells would have it. The rest of the file may yet decide its decimal mark."""

    column: Column
    cells: pa.Array | None = None  # kept while the mark may be doubted
    decimal_mark: str | None = None  # of numbers that have one
    could_be_thousands: bool = False  # every mark stands before three digits, as in 1.234
    is_duration: bool = False


def read_cells(name: str, raw: pa.Array, options: ReadOptions, keep_typed: bool) -> Reading:
    """With `keep_typed`, fractions keep their spellings even if no two of these cells need them."""
    if raw.null_count == len(raw):
        return Reading(Column(name, pa.nulls(len(raw))))
    if len(raw) < 10 * _PROBED_CELLS or 2 * len(pc.unique(raw[:_PROBED_CELLS])) > _PROBED_CELLS:
        return _read(name, raw, options, keep_typed)
    # Where cells repeat, it is quicker to read each spelling once.
    encoded = raw.dictionary_encode()
    reading = _read(name, encoded.dictionary, options, keep_typed)
    column = replace(reading.column, values=reading.column.values.take(encoded.indices))
    cells = None if reading.cells is None else reading.cells.take(encoded.indices)
    return replace(reading, column=column, cells=cells)


def _read(name: str, raw: pa.Array, options: ReadOptions, keep_typed: bool) -> Reading:
    cells = _cleaned(raw, options.missing_values)
    if cells.null_count == len(cells):
        return Reading(Column(name, pa.nulls(len(cells))))
    if name in options.text:
        return Reading(Column(name, cells))
    if options.date_format and (dates := _formatted_dates(cells, options.date_format)) is not None:
        return Reading(Column(name, dates))
    for mark in _MARKS_TO_TRY[options.decimal]:
        if (numbers := to_numbers(cells, mark)) is not None:
            column = _number_column(name, cells, numbers, options, keep_typed)
            if options.decimal or not (holds(cells, ".") or holds(cells, ",")):
                return Reading(column)
            fits_both = mark == "." and all_match(cells, NUMBER[","])
            if fits_both:
                mark = "," if holds(cells, ",") else "."
            return Reading(column, cells if fits_both or mark == "," else None, mark, fits_both)
    if all_match(cells[:1], r"^(?i:true|false)$"):
        truths = pc.index_in(pc.ascii_lower(cells), pa.array(["false", "true"]))
        if truths.null_count == cells.null_count:
            return Reading(Column(name, truths.cast(pa.bool_())))
    if all_match(cells, _DURATION):
        return Reading(Column(name, map_distinct(cells, days_of_duration, pa.float64())), is_duration=True)
    for date_type in _DATE_TYPES if all_match(cells[:100], r"^\d{4}-") else ():
        if (dates := cast_all(cells, date_type)) is not None:
            return Reading(Column(name, dates))
    return Reading(Column(name, cells))


def with_marks_settled(readings: Sequence[Reading], delimiter: str, upload: Upload) -> list[Column]:
    """A file has one decimal mark: the one that most columns prove, or else the point."""
    proofs = [reading.decimal_mark for reading in readings if not reading.could_be_thousands]
    proven = "," if proofs.count(",") > proofs.count(".") else "." if "." in proofs else None
    columns = []
    for reading in readings:
        column, cells, mark = reading.column, reading.cells, reading.decimal_mark
        if cells is None or (mark == proven and not reading.could_be_thousands):
            pass
        elif not reading.could_be_thousands:
            column = Column(column.name, cells)
            upload.note(
                "commas_as_text",
                f"Column {quoted(column.name)} has commas, as in {_marked_cell(cells)}, beside columns with "
                "decimal points, and is kept as text. If they mark decimals, pass decimal=comma.",
            )
        # Semicolons mostly come from places that write decimal commas.
        elif mark == proven or (not proven and mark == "." and delimiter != ";" and _look_decimal(cells)):
            if mark == "," and (numbers := to_numbers(cells, mark)):
                column = _number_column(column.name, cells, numbers, upload.options, keep_typed=False)
        else:
            whole, fraction = ("point", "comma") if mark == "," else ("comma", "point")
            flaw = (
                f"Column {quoted(column.name)} is ambiguous: in {_marked_cell(cells)}, the {fraction} could "
                f"mark decimals or thousands. With the file, pass decimal={fraction} for decimals, or "
                f"decimal={whole} for thousands."
            )
            column = Column(column.name, cells, flaw)
        columns.append(column)
    return columns


def with_na_settled(column: Column, raw: pa.Array, quotes_mark_text: bool, upload: Upload) -> Column:
    """Among labels, NA may be one more. `raw` is null where it is unquoted."""
    markers = pa.array(upload.options.missing_values)
    if quotes_mark_text and pc.any(is_label := pc.is_in(raw, markers)).as_py():
        label = raw.filter(is_label)[0].as_py()
        upload.note(
            "quoted_missing",
            f"Column {quoted(column.name)} has {quoted(label)} in quotes, which makes it a label. "
            f"If it means a missing value, pass missing={label}.",
        )
        return replace(column, values=pc.if_else(is_label, raw, column.values.cast(pa.string())))
    has_na = raw.null_count or pc.equal(raw, "NA").true_count
    if has_na and not quotes_mark_text and len(regions := raw.filter(pc.is_in(raw, pa.array(_REGIONS)))):
        flaw = (
            f"Column {quoted(column.name)} has NA among codes such as "
            f"{quoted(regions[0].as_py())}, so it could be a code or a missing value. "
            "With the file, pass missing=NA if it is missing, or an empty missing= if it is a code."
        )
        return replace(column, flaw=flaw)
    return column


def _cleaned(cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Trimmed, with accents spelled one way, and null where missing."""
    text, bounds = text_and_bounds(cells)
    if text.view(np.int8).min(initial=127) <= ord(" "):  # as bytes beyond ASCII are, once they have a sign
        cells = composed(pc.utf8_trim_whitespace(cells))
        _, bounds = text_and_bounds(cells)
    lengths = bounds[1:] - bounds[:-1]
    longest = max(map(len, map(str.encode, missing)), default=0)
    if not (short := np.flatnonzero(lengths <= longest)).size:
        return cells
    is_missing = lengths == 0
    is_missing[short] |= pc.is_in(cells.take(short), pa.array(missing, pa.string())).to_numpy(
        zero_copy_only=False
    )
    if np.count_nonzero(is_missing) == cells.null_count:
        return cells
    return cells.take(pa.array(np.arange(len(cells)), mask=is_missing))


def _number_column(
    name: str, cells: pa.Array, numbers: Numbers, options: ReadOptions, keep_typed: bool
) -> Column:
    values = numbers.values
    # A code such as -99 is missing however it is spelled, as -99.0 too.
    for code in filter(_CODE_FOR_MISSING.fullmatch, options.missing or ()):
        is_code = pc.equal(values.cast(pa.float64(), safe=False), float(code.replace(",", ".")))
        values = pc.if_else(is_code, None, values)
    if numbers.merge_spellings or (keep_typed and pa.types.is_floating(values.type)):
        values = with_typed(values, cells)
    return Column(name, values, told_apart_as_typed=numbers.merge_spellings)


def _look_decimal(cells: pa.Array) -> bool:
    """As 1.125 and 2.250 do, and 950 beside 1.400 does not."""
    cells = cells.drop_null()
    numbers = to_numbers(cells, ".")
    assert numbers is not None
    sizes, is_marked = np.abs(numbers.values.to_numpy()), pc.match_substring(cells, ".")
    marked, has_mark = cells.filter(is_marked), is_marked.to_numpy(zero_copy_only=False)
    marked_sizes, whole_sizes = sizes[has_mark], sizes[~has_mark & (sizes > 0)]
    if not whole_sizes.size:
        return True
    # What writes 950 for 950.000 would write 1.4 for 1.400.
    keeps_zeros = pc.any(pc.ends_with(marked, "0")).as_py()
    return not keeps_zeros and bool(np.median(whole_sizes) < 10 * np.median(marked_sizes))


def _marked_cell(cells: pa.Array) -> str:
    return quoted(cells.filter(pc.match_substring_regex(cells, "[.,]"))[0].as_py())


def _formatted_dates(cells: pa.Array, date_format: str) -> pa.Array | None:
    # Python's strptime, because Arrow's turns 31 February into 3 March.
    try:
        datetime.strptime(cells.drop_null()[0].as_py(), date_format)
        moments = map_distinct(cells, lambda text: datetime.strptime(text, date_format), pa.timestamp("us"))
    except (ValueError, re.error):
        return None
    days = moments.cast(pa.date32())
    return days if days.cast(moments.type).equals(moments) else moments

"""What every reader makes: columns in the engine's types, each with what a model should know of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from postfit_engine.design.odd_cells import with_odd_cells_noted
from postfit_engine.design.table_notes import TYPED_NUMBERS, noted_field
from postfit_engine.formula.wording import quoted

Values: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Column:
    name: str
    values: Values
    flaw: str | None = None  # why no model may use it, which does not stop one that uses the others
    told_apart_as_typed: bool = False  # its numbers would merge labels that were typed differently


def as_table(columns: Sequence[Column]) -> pa.Table:
    fields = [noted_field(c.name, c.values.type, c.flaw, c.told_apart_as_typed) for c in columns]
    table = pa.Table.from_arrays([column.values for column in columns], schema=pa.schema(fields))
    return with_odd_cells_noted(table)


def unreadable(name: str, length: int, holds: str) -> Column:
    flaw = f"Column {quoted(name)} holds {holds}. A model can use numbers, text, dates and truth values."
    return Column(name, pa.nulls(length), flaw)


def with_typed(numbers: pa.Array, typed: pa.Array) -> pa.Array:
    numbers = numbers.cast(pa.float64(), safe=False)
    is_missing = numbers.is_null(nan_is_null=True)
    return pa.StructArray.from_arrays([numbers, typed], fields=list(TYPED_NUMBERS), mask=is_missing)


def long_numbers(name: str, digits: pa.Array) -> Column:
    """Numbers that a double cannot tell apart, such as ids: a slope is rounded, and a level is not."""
    return Column(name, with_typed(digits.cast(pa.float64()), digits), told_apart_as_typed=True)


def categories(values: Values, levels: pa.Array, ordered: bool) -> pa.Array:
    """Levels are text whatever they were, so that they are never fitted as a slope."""
    names = composed(levels.cast(pa.string()))
    distinct = pc.unique(names).drop_null()
    codes = pc.index_in(names, distinct).take(pc.index_in(values, levels))
    return pa.DictionaryArray.from_arrays(in_one_piece(codes), distinct, ordered=ordered)


def composed(text: Values) -> Values:
    """With each accented letter spelled one way, however the system that wrote it does."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    return map_distinct(text, lambda cell: normalize("NFC", cell), pa.string())


def map_distinct(values: Values, convert: Callable[[Any], object], to: pa.DataType) -> Values:
    distinct = pc.unique(values).drop_null()
    # In pieces, since a Python object is several times the size of a cell.
    pieces = (distinct[start : start + 65_536].to_pylist() for start in range(0, len(distinct), 65_536))
    converted = in_one_piece(pa.chunked_array([pa.array(map(convert, piece), to) for piece in pieces], to))
    return values if converted.equals(distinct) else pc.take(converted, pc.index_in(values, distinct))


def in_one_piece(values: Values) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()

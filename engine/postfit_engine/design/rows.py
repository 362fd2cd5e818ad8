"""Reading chosen rows of a table's columns."""

from collections.abc import Collection, Iterable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from postfit_engine.arrays import Floats, Ints
from postfit_engine.design.odd_cells import noted_odd_cell, odd_cell_error
from postfit_engine.design.table_notes import TYPED_NUMBERS, flaw_of, is_told_apart_as_typed
from postfit_engine.errors import ModelError
from postfit_engine.formula.expressions import Numbers
from postfit_engine.formula.labels import Labels
from postfit_engine.formula.wording import quoted

Kind = Literal["number", "text", "date", "empty"]


def kind_of(data_type: pa.DataType) -> Kind:
    if pa.types.is_floating(data_type) or pa.types.is_integer(data_type) or pa.types.is_boolean(data_type):
        return "number"
    if data_type == TYPED_NUMBERS:
        return "number"
    if pa.types.is_null(data_type):
        return "empty"
    return "date" if pa.types.is_temporal(data_type) else "text"


def positions_with_values(table: pa.Table, names: Iterable[str]) -> Ints:
    """The rows that have a value in every one of these columns."""
    complete = np.ones(table.num_rows, dtype=bool)
    for name in names:
        if (column := table.column(name)).null_count:
            complete &= column.is_valid().to_numpy()
    return np.flatnonzero(complete)


class Rows:
    """Some rows of a table, none of which is missing a value that will be read.

    Numbers in the `typed_labels` columns are levels as they were typed. New data takes that choice from
    its recipe, and other tables from their own notes.
    """

    def __init__(
        self, schema: pa.Schema, table: pa.Table | None, positions: Ints, typed_labels: Collection[str] | None
    ) -> None:
        self.kinds = dict(zip(schema.names, map(kind_of, schema.types), strict=True))
        self.positions = positions
        self.count = positions.size
        self._schema = schema
        self._table = table
        self._typed_labels = typed_labels

    @classmethod
    def of(cls, table: pa.Table, positions: Ints, typed_labels: Collection[str] | None = None) -> "Rows":
        return cls(table.schema, table, positions, typed_labels)

    @classmethod
    def none_of(cls, schema: pa.Schema, typed_labels: Collection[str] | None = None) -> "Rows":
        """No rows. Evaluating a variable on these checks its names, types and options."""
        return cls(schema, None, np.empty(0, dtype=np.int64), typed_labels)

    def place(self, position: int) -> str:
        return f"in row {self.positions[position] + 1}"

    def check_usable(self, names: Iterable[str]) -> None:
        for name in names:
            if flaw := flaw_of(self._schema.field(name)):
                raise ModelError(flaw)

    def has_declared_levels(self, name: str) -> bool:
        return bool(pa.types.is_dictionary(self._schema.field(name).type))

    def has_typed_labels(self, name: str) -> bool:
        if self._typed_labels is None:
            return is_told_apart_as_typed(self._schema.field(name))
        return name in self._typed_labels

    def check_no_odd_cell(self, name: str) -> None:
        """Call before refusing a text column where numbers are needed, since this can name the cell."""
        if cause := noted_odd_cell(self._schema.field(name)):
            raise odd_cell_error(name, cause)

    def values(self, name: str, start: int = 0, stop: int | None = None) -> Numbers:
        """A numeric column in its own type."""
        column = self._column(name, start, stop)
        if column is None:
            return np.empty(0, bool if pa.types.is_boolean(self._schema.field(name).type) else float)
        if pa.types.is_struct(column.type):
            column = pc.struct_field(column, "number")
        return np.asarray(column.to_numpy())

    def labels(self, name: str) -> Labels:
        kind = self.kinds[name]
        if kind == "number":
            return self._typed(name) if self.has_typed_labels(name) else Labels.of_numbers(self.values(name))
        column = self._column(name)
        if column is None:
            return Labels((), self.positions, from_text=kind == "text")
        if pa.types.is_dictionary(column.type):
            return Labels.of_declared(column.combine_chunks())
        if kind == "date":
            # A date keeps one name, whether it is stored as a day or as a time of any precision.
            column = pc.replace_substring_regex(column.cast(pa.string()), r"( 00:00:00)?(\.0+)?$", "")
        return Labels.of_text(column, from_text=kind == "text")

    def _typed(self, name: str) -> Labels:
        data_type, numbers = self._schema.field(name).type, self.values(name)
        if pa.types.is_floating(data_type):
            raise ModelError(
                f"The fit tells the levels of {quoted(name)} apart as they were typed, and as numbers two "
                f"such as 1.1 and 1.10 are one. Send them as text or, for a file, pass text={name:.80}."
            )
        if data_type != TYPED_NUMBERS or (column := self._column(name)) is None:
            return Labels.of_numbers(numbers)
        labels = Labels.of_text(pc.struct_field(column, "typed"))
        of_level = np.empty(len(labels.levels))
        of_level[labels.codes] = numbers
        return labels.in_order(np.argsort(of_level, kind="stable").tolist())

    def _column(self, name: str, start: int = 0, stop: int | None = None) -> pa.ChunkedArray | None:
        positions = self.positions[start:stop]
        if self._table is None or not positions.size:
            return None
        column = self._table.column(name)
        if positions.size == self._table.num_rows:
            return column
        first = int(positions[0])
        span = column.slice(first, int(positions[-1]) - first + 1)
        return span if len(span) == positions.size else span.take(positions - first)


class LazyColumn:
    """A numeric column that is read a block at a time, so that the design is the data's only copy."""

    def __init__(self, rows: Rows, name: str) -> None:
        self._rows, self._name = rows, name

    def __getitem__(self, block: slice) -> Floats:
        return self._rows.values(self._name, block.start or 0, block.stop).astype(np.float64, copy=False)

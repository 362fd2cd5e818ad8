"""Text columns that look meant to be numbers, and the cell that keeps each from being so.

A request is checked against a table's schema alone. So whoever builds a table notes the odd cell in
the schema, where a refusal can quote it.
"""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from postfit_engine.errors import ModelError
from postfit_engine.formula.tree import spell_name
from postfit_engine.formula.wording import clipped, quoted

# Also as people dress them: 1,234.5, 1 234,5, $12, (3.50), 45%.
LIKE_A_NUMBER = r"^\s*[-+−(]?[$€£¥]?\s?[-+]?[.,]?\d[\d.,'\x{a0}\x{202f} ]*([eE][-+]?\d+)?\s?[-%$€£)]?\s*$"
# Ever stricter. The odd cell is the first to fail the loosest pattern that any cell fails.
_PATTERNS = (LIKE_A_NUMBER, r"^[-+]?[\d.,]+([eE][-+]?\d+)?$", r"^[^,]*$")
_DOTTED_DATE = r"^\d+\.\d\d?\.\d+$"
_KEY = b"postfit.odd_cell"
_SAMPLE = 1000


def describe_odd_cell(cells: pa.ChunkedArray, place: Callable[[int], str]) -> str:
    """What is wrong with the column, to follow its name."""
    for pattern in _PATTERNS:
        if (position := pc.index(pc.match_substring_regex(cells, pattern), False).as_py()) >= 0:
            return f"mixes numbers with text: {quoted(cells[position].as_py())} {place(position)}"
    position = pc.index(cells.is_valid(), True).as_py()
    return f"holds numbers as text, such as {quoted(cells[position].as_py())} {place(position)}"


def with_odd_cells_noted(table: pa.Table) -> pa.Table:
    fields, changed = list(table.schema), False
    for position, field in enumerate(fields):
        if pa.types.is_string(field.type) and _looks_numeric(column := table.column(position)):
            cause = describe_odd_cell(column, lambda row: f"in row {row + 1}")
            fields[position], changed = (
                field.with_metadata((field.metadata or {}) | {_KEY: cause.encode()}),
                True,
            )
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields)) if changed else table


def noted_odd_cell(field: pa.Field) -> str | None:
    cause = (field.metadata or {}).get(_KEY)
    return str(cause.decode()) if cause else None


def odd_cell_error(name: str, cause: str) -> ModelError:
    return ModelError(
        f"Column {quoted(name)} {cause}. Send plain numbers, with null or an empty cell for a missing one, "
        f"or write factor({clipped(spell_name(name))}) if these are categories."
    )


def _looks_numeric(column: pa.ChunkedArray) -> bool:
    sample = column.slice(0, _SAMPLE).drop_null()
    is_number = pc.match_substring_regex(sample, LIKE_A_NUMBER)
    is_number = pc.and_not(is_number, pc.match_substring_regex(sample, _DOTTED_DATE))
    # Two spellings, such as "0" and "1", are the levels of a factor or of a binary response.
    return bool(pc.sum(is_number, min_count=0).as_py() > len(sample) / 2 and len(pc.unique(column)) > 2)

"""What a table remembers of how it was read, until a model says how each column is used.

The notes are in the table's schema, since a request is checked against that alone. They are stored
with it: never change what a key means.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from postfit_engine.arrays import Bools
from postfit_engine.results.base import Notice

# A column of numbers that also has each cell as it was typed.
TYPED_NUMBERS = pa.struct({"number": pa.float64(), "typed": pa.string()})

_FLAW, _TOLD_APART = b"postfit.flaw", b"postfit.told_apart_as_typed"
_NOTICES, _EMPTY_ROWS = b"postfit.notices", b"postfit.empty_rows"
_NOTICE_LIST = TypeAdapter(list[Notice])


def noted_field(name: str, data_type: pa.DataType, flaw: str | None, told_apart_as_typed: bool) -> pa.Field:
    notes = {_FLAW: flaw, _TOLD_APART: "true" if told_apart_as_typed else None}
    return pa.field(name, data_type, metadata={key: note for key, note in notes.items() if note} or None)


def flaw_of(field: pa.Field) -> str | None:
    """The refusal that a model gets if it uses this column."""
    flaw = (field.metadata or {}).get(_FLAW)
    return str(flaw.decode()) if flaw else None


def is_told_apart_as_typed(field: pa.Field) -> bool:
    """Whether these numbers would merge labels, as they do 1.1 and 1.10, or two long ids."""
    return _TOLD_APART in (field.metadata or {})


def with_notices(table: pa.Table, notices: Sequence[Notice]) -> pa.Table:
    """Every design of this table then repeats them."""
    return _with_note(table, _NOTICES, _NOTICE_LIST.dump_json(list(notices))) if notices else table


def notices_of(table: pa.Table) -> list[Notice]:
    return _NOTICE_LIST.validate_json((table.schema.metadata or {}).get(_NOTICES, b"[]"))


def with_empty_rows_noted(table: pa.Table, is_empty: Bools) -> pa.Table:
    """`is_empty` has an entry for each row of the file, and the table has the rows that were not."""
    return _with_note(table, _EMPTY_ROWS, np.packbits(is_empty).tobytes())


def with_empty_rows_restored(table: pa.Table) -> pa.Table:
    """A row for each that was sent, so that predictions line up with the file."""
    notes = dict(table.schema.metadata or {})
    if (packed := notes.pop(_EMPTY_ROWS, None)) is None:
        return table
    bits = np.unpackbits(np.frombuffer(packed, np.uint8)).astype(bool)
    is_empty = bits[: table.num_rows + np.count_nonzero(bits)]
    return table.take(pa.array(np.cumsum(~is_empty) - 1, mask=is_empty)).replace_schema_metadata(notes)


def _with_note(table: pa.Table, key: bytes, note: bytes) -> pa.Table:
    return table.replace_schema_metadata((table.schema.metadata or {}) | {key: note})

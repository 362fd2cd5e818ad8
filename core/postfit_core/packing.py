"""Large columns of numbers, stored in four bytes each where that holds them exactly.

Writing to the database is most of an upload's time, and measurements rarely have more than nine digits.
A packed column is of 32-bit integers, as no other is. Its field says by what power of ten to divide them.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_DECIMALS = b"postfit.packed_decimals"  # empty for integers
_FEWEST_ROWS, _MOST_DECIMALS, _PROBED_ROWS, _BLOCK_ROWS = 10_000, 9, 1000, 2**14


def packed(table: pa.Table) -> pa.Table:
    if table.num_rows < _FEWEST_ROWS:
        return table
    fields, columns = list(table.schema), table.columns
    for position, (field, column) in enumerate(zip(fields, columns, strict=True)):
        if field.type in (pa.int64(), pa.float64()) and (found := _as_small_integers(column)):
            columns[position], decimals = found
            note = {_DECIMALS: str(decimals) if field.type == pa.float64() else ""}
            fields[position] = pa.field(field.name, found[0].type, metadata=(field.metadata or {}) | note)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))


def unpacked(table: pa.Table) -> pa.Table:
    if not unpacked_bytes(table):
        return table
    fields, columns = list(table.schema), table.columns
    for position, (field, column) in enumerate(zip(fields, columns, strict=True)):
        notes = dict(field.metadata or {})
        if (decimals := notes.pop(_DECIMALS, None)) is not None:
            columns[position] = (
                pc.divide(column, 10.0 ** int(decimals)) if decimals else column.cast(pa.int64())
            )
            fields[position] = pa.field(field.name, columns[position].type, metadata=notes or None)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))


def unpacked_bytes(table: pa.Table) -> int:
    """The memory that unpacking takes."""
    return int(8 * table.num_rows * sum(map(pa.types.is_int32, table.schema.types)))


def _as_small_integers(column: pa.ChunkedArray) -> tuple[pa.Array, int] | None:
    values = (column.fill_null(0) if column.null_count else column).to_numpy()
    first = values[:_PROBED_ROWS]
    with np.errstate(all="ignore"):
        decimals = next((d for d in range(_MOST_DECIMALS + 1) if (np.round(first, d) == first).all()), None)
        if decimals is None:
            return None
        small = np.empty(len(values), np.int32)
        for start in range(0, len(values), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            small[block] = np.rint(values[block] * 10.0**decimals)
            if not (small[block] / 10.0**decimals == values[block]).all():
                return None
    return pa.array(small, mask=column.is_null().to_numpy() if column.null_count else None), decimals

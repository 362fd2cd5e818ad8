"""Data frames and dicts, in the form that travels best: JSON when small, and Parquet otherwise."""

import io
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# Above this, Parquet makes up for its extra request.
_MOST_JSON_CELLS = 20_000


def encode(data: Any) -> dict[str, list[Any]] | bytes:
    """JSON columns, or a Parquet file."""
    table = _to_table(data)
    if table.num_rows * table.num_columns <= _MOST_JSON_CELLS and all(map(_fits_json, table.columns)):
        return dict(table.to_pydict())  # orjson writes NaN as null
    return _to_parquet(table)


def as_parquet(data: Any) -> bytes:
    return _to_parquet(_to_table(data))


def _to_parquet(table: pa.Table) -> bytes:
    import pyarrow.parquet as pq

    # Measurements do not compress, and trying takes longer than sending them.
    repetitive = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    file = io.BytesIO()
    pq.write_table(table, file, compression="none", use_dictionary=repetitive, write_statistics=False)
    return file.getvalue()


def _to_table(data: Any) -> pa.Table:
    pandas = sys.modules.get("pandas")  # if it was never imported, this is not one of its frames
    if pandas and isinstance(data, pandas.DataFrame):
        columns = [(name, _array(values)) for name, values in data.items()]
    elif hasattr(data, "__arrow_c_stream__"):  # Polars, Arrow and others
        table = pa.table(data)
        columns = list(zip(table.column_names, table.columns, strict=True))
    elif isinstance(data, Mapping):
        columns = [(name, _array(values)) for name, values in data.items()]
    elif isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        columns = [(key, _array([row.get(key) for row in data])) for key in keys]
    else:
        raise TypeError(
            "The data must be a pandas or Polars frame, an Arrow table, a dict of columns, a list of rows, "
            f"a path or a Dataset, not {type(data).__name__}."
        )
    named: dict[str, pa.Array] = {}
    for name, column in columns:
        if str(name) in named:
            raise ValueError(f"The data has two columns named {name!r}. Rename one.")
        if len(column) != len(columns[0][1]):
            raise ValueError(
                f"Column {name!r} has {len(column):,} values, and {columns[0][0]!r} has "
                f"{len(columns[0][1]):,}."
            )
        named[str(name)] = _simplified(column)
    return pa.table(named)


def _array(values: Any) -> pa.Array:
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__iter__"):
        raise TypeError(
            f"Each column must be a list or an array, as in {{'x': [1.5]}}, not {type(values).__name__}."
        )
    if not hasattr(values, "__len__"):
        values = list(values)
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(values, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return array
    # Intervals and periods go as they print. So do cells of mixed types, so the service can name the odd one.
    return pa.array([None if _is_missing(value) else str(value) for value in values], pa.string())


def _is_missing(value: object) -> bool:
    try:
        return not pa.scalar(value, from_pandas=True).is_valid
    except (pa.ArrowException, OverflowError):
        return False


def _simplified(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        # Categories become text even when they are numbers, so that they stay a factor.
        values = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
        chunks = [
            _simplified(chunk.dictionary).cast(pa.string()).take(chunk.indices) for chunk in values.chunks
        ]
        return pa.chunked_array(chunks, pa.string())
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_nested(kind):
        # The service has no such types, and a column that the formula ignores should not stop a fit.
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    return (
        column.cast(pa.string())
        if pa.types.is_string_view(kind) or pa.types.is_large_string(kind)
        else column
    )


def _fits_json(column: pa.ChunkedArray) -> bool:
    kind, types = column.type, pa.types
    if types.is_floating(kind):
        return not pc.any(pc.is_inf(column.cast(pa.float64()))).as_py()
    return bool(
        types.is_integer(kind) or types.is_string(kind) or types.is_boolean(kind) or types.is_null(kind)
    )

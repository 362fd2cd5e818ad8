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
    # If a library was never imported, this is not one of its frames.
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(data, pandas.Series):
        is_row = all(isinstance(label, str) for label in data.index)  # as df.iloc[0] is
        data = {label: [value] for label, value in data.items()} if is_row else data.to_frame()
    if polars and isinstance(data, polars.Series | polars.LazyFrame):
        data = data.to_frame() if isinstance(data, polars.Series) else data.collect()
    if polars and isinstance(data, polars.DataFrame):
        columns = [(series.name, _array(series)) for series in data]
    elif pandas and isinstance(data, pandas.DataFrame):
        columns = [(name, _array(values)) for name, values in data.items()]
    elif hasattr(data, "__arrow_c_stream__") and not isinstance(data, pa.ChunkedArray):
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


def _of_polars(series: Any, polars: Any) -> pa.Array:
    if isinstance(series.dtype, polars.Categorical):  # which Polars orders as text, unlike an Enum
        levels = series.drop_nulls().unique().cast(polars.String).sort()
        return _categories(series.cast(polars.String).to_arrow(), levels.to_arrow())
    if series.dtype.is_integer() and "128" in str(series.dtype):  # Arrow has no such type
        decimals = series.cast(polars.Decimal(38, 0), strict=False)
        series = decimals if decimals.null_count() == series.null_count() else series.cast(polars.String)
    elif series.dtype.is_nested() or series.dtype.is_object():
        return _as_printed(series.to_list())
    return series.to_arrow()


def _categories(values: pa.Array, levels: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(pc.index_in(values, levels), levels)


def _array(values: Any) -> pa.Array:
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__iter__"):
        raise TypeError(
            f"Each column must be a list or an array, as in {{'x': [1.5]}}, not {type(values).__name__}."
        )
    if (polars := sys.modules.get("polars")) and isinstance(values, polars.Series):
        return _of_polars(values, polars)
    if hasattr(values, "sparse"):  # as pandas' get_dummies can make
        values = values.sparse.to_dense()
    if not hasattr(values, "__len__"):
        values = list(values)
    if (declared := getattr(getattr(values, "dtype", None), "categories", None)) is not None:
        codes = getattr(values, "cat", values).codes
        indices = pa.array(codes, mask=pc.less(pa.array(codes), 0).to_numpy(zero_copy_only=False))
        return pa.DictionaryArray.from_arrays(indices, _array(declared), ordered=bool(values.dtype.ordered))
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(values, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):
            return array
    return _as_printed(values)


def _as_printed(values: Any) -> pa.Array:
    """For intervals and periods, and for cells of mixed types, of which the service can name the odd one."""
    return pa.array([None if _is_missing(value) else str(value) for value in values], pa.string())


def _is_missing(value: object) -> bool:
    try:
        return not pa.scalar(value, from_pandas=True).is_valid
    except (pa.ArrowException, OverflowError):
        return False


def _simplified(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        # Parquet keeps the order of categories only if they are text.
        whole = column if isinstance(column, pa.Array) else column.unify_dictionaries().combine_chunks()
        levels = _simplified(whole.dictionary)
        names = (
            _as_printed(levels.to_pylist()) if pa.types.is_duration(levels.type) else levels.cast(pa.string())
        )
        return pa.DictionaryArray.from_arrays(whole.indices.cast(pa.int32()), names, ordered=kind.ordered)
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_nested(kind):
        return _as_printed(column.to_pylist())
    return (
        column.cast(pa.string())
        if pa.types.is_string_view(kind) or pa.types.is_large_string(kind)
        else column
    )


def _fits_json(column: pa.ChunkedArray) -> bool:
    kind, types = column.type, pa.types
    if types.is_floating(kind):
        # In JSON, a single-precision 0.1 would become 0.10000000149011612.
        return pa.types.is_float64(kind) and not pc.any(pc.is_inf(column)).as_py()
    return bool(
        types.is_integer(kind) or types.is_string(kind) or types.is_boolean(kind) or types.is_null(kind)
    )

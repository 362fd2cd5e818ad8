"""Parquet, whose types are taken as they are."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from postfit_api.uploads.columns import Column, categories, map_distinct, unreadable
from postfit_api.uploads.upload import Upload
from postfit_core.limits import check_size
from postfit_core.problems import Invalid
from postfit_engine.formula.wording import quoted

_PANDAS_INDEX = "__index_level_0__"
_BATCH_CELLS, _BATCH_ROWS = 2**22, 65_536
_WIDEST_BINARY = 64
# pandas counts periods from 1970, as NumPy does in these units.
_PERIOD_UNITS = {"Y": "Y", "Y-DEC": "Y", "A-DEC": "Y", "M": "M", "D": "D", "h": "h", "H": "h", "min": "m"}


def read_parquet(content: bytes, upload: Upload) -> list[Column]:
    try:
        schema, n_rows, read = _read_within_limits(pa.py_buffer(content), upload)
        declared = _pandas_categories(schema)
        columns = [
            _column(field, read[field.name].pop(0), declared.get(field.name), upload)
            if _is_readable(field.type)
            else unreadable(field.name, n_rows, "lists, records or binary data")
            for field in schema
        ]
    except pa.ArrowNotImplementedError as error:
        raise Invalid(
            f"The Parquet file uses a type or a feature that cannot be read: {quoted(str(error))}. "
            "Save it with plainer types, such as Int64 or String for Int128."
        ) from None
    except (pa.ArrowException, OSError, ValueError, LookupError) as error:
        raise Invalid(f"The Parquet file is damaged: {quoted(str(error))}.") from None
    if columns and columns[-1].name == _PANDAS_INDEX:
        # pandas' row names come last, and named. They are treated like those of any other format.
        columns.insert(0, Column("", columns.pop().values))
    return columns


def _column(field: pa.Field, values: pa.ChunkedArray, is_ordered: bool | None, upload: Upload) -> Column:
    """`is_ordered` is None unless pandas says that the column is categorical."""
    notes = field.metadata or {}
    if (frequency := _period_frequency(field)) is not None:
        return _periods(field.name, values, frequency)
    if pa.types.is_dictionary(values.type):
        values = values.unify_dictionaries()
        levels = values.chunk(0).dictionary if values.num_chunks else pa.array([], values.type.value_type)
        indices = pa.chunked_array([chunk.indices for chunk in values.chunks], values.type.index_type)
        # Polars orders a plain Categorical as text, whatever order its dictionary happens to have.
        is_declared = not any(key.startswith(b"_PL_CATEGORICAL") for key in notes)
        declared = categories(levels, levels if is_declared else levels.sort(), field.type.ordered)
        return Column(field.name, declared.take(indices))
    if is_ordered is None:
        return Column(field.name, values)
    upload.note(
        "category_order",
        f"Parquet does not keep the order of categories that are not text, so those of {quoted(field.name)} "
        "are in rising order. For another, make them text, or write factor(x, levels = c(…)).",
    )
    return Column(field.name, categories(values, pc.unique(values).drop_null().sort(), is_ordered))


def _pandas_categories(schema: pa.Schema) -> dict[str, bool]:
    """Whether each is ordered. Those that are not text are stored as plain values."""
    with suppress(ValueError, TypeError, KeyError):  # absent, or not what pandas writes
        return {
            str(column["field_name"]): bool(column["metadata"]["ordered"])
            for column in schema.pandas_metadata["columns"]
            if column["pandas_type"] == "categorical"
        }
    return {}


def _period_frequency(field: pa.Field) -> str | None:
    # The type is an extension only in a process that has imported pandas.
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    with suppress(KeyError, TypeError, ValueError):
        if field.metadata[b"ARROW:extension:name"] == b"pandas.period":
            return str(orjson.loads(field.metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def _periods(name: str, counts: pa.ChunkedArray, frequency: str) -> Column:
    """Named as pandas prints them."""

    def spell(count: int) -> str:
        if frequency == "Q-DEC":
            return f"{1970 + count // 4}Q{count % 4 + 1}"
        if frequency == "W-SUN":
            sunday = np.datetime64(7 * count - 4, "D")
            return f"{sunday - 6}/{sunday}"
        moment = np.array(count, f"datetime64[{_PERIOD_UNITS[frequency]}]")
        return str(moment.astype("datetime64[m]") if frequency in "hH" else moment).replace("T", " ")

    if frequency in (*_PERIOD_UNITS, "Q-DEC", "W-SUN") and counts.type == pa.int64():
        with suppress(OverflowError):
            return Column(name, map_distinct(counts, spell, pa.string()))
    return unreadable(name, len(counts), f"pandas periods of {quoted(frequency)}, which astype(str) converts")


def _is_readable(data_type: pa.DataType) -> bool:
    data_type = getattr(data_type, "storage_type", data_type)
    is_wide = pa.types.is_fixed_size_binary(data_type) and data_type.byte_width > _WIDEST_BINARY
    return not (pa.types.is_nested(data_type) or is_wide)


def _read_within_limits(
    buffer: pa.Buffer, upload: Upload
) -> tuple[pa.Schema, int, dict[str, list[pa.ChunkedArray]]]:
    """The schema, the number of rows, and the readable columns by name, which may repeat."""
    import pyarrow.parquet as pq  # slow to import

    file = pq.ParquetFile(buffer)
    metadata, schema = file.metadata, file.schema_arrow
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    n_rows = sum(group.num_rows for group in groups)
    check_size(n_rows, len(schema), upload.limits)
    upload.check_unpacked(sum(group.total_byte_size for group in groups))
    largest_group = max((group.total_byte_size for group in groups), default=0)
    upload.memory.reserve("pages", 2 * largest_group)
    # A few bytes can stand for millions of equal cells, so the table is measured as it will be held.
    fields = [field for field in schema if _is_readable(field.type)]
    size = n_rows * sum(_cell_bytes(field.type) for field in fields)
    _reserve(size, upload)

    # Text is read as dictionaries and measured before it is spelled out.
    # (Asking the metadata how a column is encoded aborts the process if the file is damaged.)
    leaves = range(metadata.num_columns)
    texts = [i for i in leaves if metadata.schema.column(i).physical_type == "BYTE_ARRAY"]
    most_rows = max(min(_BATCH_ROWS, _BATCH_CELLS // max(len(fields), 1)), 1)
    try:
        as_dictionaries = pq.ParquetFile(buffer, metadata=metadata, read_dictionary=texts)
        batches = list(_batches(as_dictionaries, fields, most_rows, size, upload))
    except (OSError, pa.ArrowNotImplementedError):
        # The delta encodings cannot be read that way. In one of them, each cell can be as long as its page.
        most_rows = max(min(most_rows, upload.limits.body_bytes // max(largest_group, 1)), 1)
        upload.memory.reserve("pages", (2 + min(most_rows, n_rows)) * largest_group)
        batches = list(_batches(file, fields, most_rows, size, upload))
    if not batches:
        raise Invalid("The file has no rows of data.")
    read = defaultdict(list)
    for position, (name, _) in enumerate(batches[0]):
        read[name].append(pa.chunked_array([batch[position][1] for batch in batches]))
    if any(len(column) != n_rows for columns in read.values() for column in columns):
        raise Invalid("The Parquet file is damaged: its columns are not as long as it says.")
    return schema, n_rows, read


def _batches(
    file: Any, fields: list[pa.Field], most_rows: int, size: int, upload: Upload
) -> Iterator[list[tuple[str, pa.Array]]]:
    """`size` is that of the whole table but for its text."""
    declared = {field.name for field in fields if pa.types.is_dictionary(field.type)}
    for batch in file.iter_batches(most_rows, columns=list(dict.fromkeys(field.name for field in fields))):
        batch.validate(full=True)
        columns = []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if pa.types.is_dictionary(column.type) and name not in declared:
                lengths = pc.binary_length(column.dictionary).take(column.indices)
                _reserve(size := size + pc.sum(lengths, min_count=0).as_py(), upload)
                column = column.dictionary_decode()
            elif isinstance(column.type, pa.BaseExtensionType) and not isinstance(column.type, pa.UuidType):
                column = column.storage
            elif not pa.types.is_primitive(column.type) and not pa.types.is_decimal(column.type):
                _reserve(size := size + column.nbytes, upload)
            columns.append((name, column))
        yield columns


def _cell_bytes(data_type: pa.DataType) -> int:
    if pa.types.is_decimal(data_type) or pa.types.is_fixed_size_binary(data_type):
        return _WIDEST_BINARY
    return 1 if pa.types.is_boolean(data_type) else 8


def _reserve(size: int, upload: Upload) -> None:
    upload.check_unpacked(size)
    upload.memory.reserve("table", 3 * size)  # as read, in the engine's types, and as stored

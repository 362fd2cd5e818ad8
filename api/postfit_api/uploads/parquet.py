"""Parquet, whose types are taken as they are."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from postfit_api.uploads.upload import Upload
from postfit_core.limits import check_size
from postfit_core.problems import Invalid
from postfit_engine.formula.wording import quoted

_PANDAS_INDEX = "__index_level_0__"
_BATCH_CELLS = 2**22


def read_parquet(content: bytes, upload: Upload) -> pa.Table:
    try:
        table = _read_within_limits(pa.py_buffer(content), upload)
        table.validate(full=True)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise Invalid(f"The Parquet file is damaged: {quoted(str(error))}.") from None
    for name in _pandas_categories(table.schema):
        # Parquet stores categories that are numbers as plain numbers, which would be fitted as a slope.
        if (position := table.schema.get_field_index(name)) >= 0 and pa.types.is_integer(
            table[position].type
        ):
            table = table.set_column(position, name, table[position].cast(pa.string()))
    if _PANDAS_INDEX in table.column_names:
        # pandas' row names come last, and named. They are treated like those of any other format.
        table = table.drop_columns(_PANDAS_INDEX).add_column(0, "", table[_PANDAS_INDEX])
    return table


def _pandas_categories(schema: pa.Schema) -> list[str]:
    with suppress(ValueError, TypeError, KeyError):  # absent, or not what pandas writes
        columns = schema.pandas_metadata["columns"]
        return [str(column["field_name"]) for column in columns if column["pandas_type"] == "categorical"]
    return []


def _read_within_limits(buffer: pa.Buffer, upload: Upload) -> pa.Table:
    import pyarrow.parquet as pq  # slow to import

    file = pq.ParquetFile(buffer)
    metadata = file.metadata
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    check_size(sum(group.num_rows for group in groups), metadata.num_columns, upload.limits)
    upload.check_unpacked(sum(group.total_byte_size for group in groups))
    for field in file.schema_arrow:
        if pa.types.is_nested(field.type):
            raise Invalid(f"Column {quoted(field.name)} holds lists or records. Flatten it, or leave it out.")

    # One long text can stand for millions of cells, so text is measured before it is spelled out.
    # (Asking the metadata how a column is encoded aborts the process if the file is damaged.)
    texts = [
        i for i in range(metadata.num_columns) if metadata.schema.column(i).physical_type == "BYTE_ARRAY"
    ]
    with suppress(OSError, pa.ArrowNotImplementedError):  # the delta encodings cannot be read this way
        return _read_batches(pq.ParquetFile(buffer, metadata=metadata, read_dictionary=texts), 65_536, upload)
    return _read_batches(file, 1024, upload)


def _read_batches(file: Any, most_rows: int, upload: Upload) -> pa.Table:
    batches, size = [], 0
    for batch in file.iter_batches(min(most_rows, _BATCH_CELLS // (file.metadata.num_columns or 1))):
        size += sum(map(_spelled_out_size, batch.columns))
        upload.check_unpacked(size)
        batches.append(batch)
    return pa.Table.from_batches(batches, file.schema_arrow)


def _spelled_out_size(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type) and not pa.types.is_primitive(column.type.value_type):
        return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices), min_count=0).as_py())
    return int(column.nbytes)

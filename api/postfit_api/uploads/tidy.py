"""The last step for every format: usable names, the engine's column types, and levels spelled one way."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from postfit_api.uploads.columns import (
    Column,
    as_table,
    categories,
    composed,
    in_one_piece,
    long_numbers,
    map_distinct,
    unreadable,
)
from postfit_api.uploads.upload import Upload
from postfit_core.limits import check_size
from postfit_core.problems import Invalid
from postfit_engine.design.odd_cells import noted_odd_cell
from postfit_engine.design.table_notes import TYPED_NUMBERS, with_empty_rows_noted
from postfit_engine.formula.wording import quoted

# With more distinct values than this, a column holds codes or free text, whose letter case may matter.
_MOST_LEVELS = 1000
_BYTES_FOR_A_LONG_NUMBER = 100


def tidy(read: list[Column], upload: Upload) -> pa.Table:
    n_rows = len(read[0].values) if read else 0
    check_size(n_rows, len(read), upload.limits)
    columns: list[Column] = []
    for position, column in enumerate(read):
        column = _in_engine_type(column, upload)
        if not column.name:
            is_first_of_several = not columns and len(read) > 1
            if column.values.null_count == n_rows or (
                is_first_of_several and _drops_row_names(column, upload)
            ):
                continue
            column = replace(column, name=f"V{position + 1}")
            upload.note("unnamed_column", f"Column {position + 1} has no name, and is called {column.name}.")
        columns.append(_in_one_case(column, upload))
    if not (columns and n_rows):
        raise Invalid("The file has no rows of data.")
    columns = _named_apart(columns, upload)
    table = as_table(columns)
    for column, field in zip(columns, table.schema, strict=True):
        _note_doubts(column, noted_odd_cell(field), upload)
    return table if upload.empty_rows is None else with_empty_rows_noted(table, upload.empty_rows)


def _note_doubts(column: Column, odd_cell: str | None, upload: Upload) -> None:
    if column.flaw:
        upload.note("unusable_column", f"{column.flaw} Until then, a model that uses it is refused.")
    elif odd_cell and column.name not in upload.options.text:
        upload.note(
            "numbers_as_text",
            f"Column {quoted(column.name)} {odd_cell}, and is kept as text. If it should be numbers, "
            "correct the cell or, if that spells a missing value, list it in missing=.",
        )


def _in_engine_type(column: Column, upload: Upload) -> Column:
    name, values, kind, types = column.name, column.values, column.values.type, pa.types
    if kind == TYPED_NUMBERS or types.is_dictionary(kind) or types.is_boolean(kind) or types.is_null(kind):
        return column
    try:
        if types.is_decimal(kind) or types.is_integer(kind):
            if not getattr(kind, "scale", 0):
                with suppress(pa.ArrowInvalid):
                    return replace(column, values=values.cast(pa.int64()))
                upload.memory.reserve(f"digits of {name}", _BYTES_FOR_A_LONG_NUMBER * len(values))
                return long_numbers(name, in_one_piece(values.cast(pa.string())))
            # By way of text, which gives the nearest double as a CSV file would.
            values = values.cast(pa.string()).cast(pa.float64())
        elif types.is_floating(kind):
            values = values.cast(pa.float32()) if types.is_float16(kind) else values
            if (is_nan := in_one_piece(pc.is_nan(values))).true_count:
                values = pc.if_else(is_nan, None, values)
        elif types.is_timestamp(kind):
            values = values.cast(pa.timestamp("us"), safe=kind.unit != "ns")  # in UTC, if it had a zone
        elif types.is_date(kind):
            values = values.cast(pa.date32())
        elif types.is_duration(kind):
            upload.note_durations(name)
            values = pc.divide(values, pa.scalar(timedelta(days=1), kind))
        elif isinstance(kind, pa.UuidType):
            values = map_distinct(values.cast(pa.binary(16)), lambda id_: str(UUID(bytes=id_)), pa.string())
        else:
            values = composed(values.cast(pa.string()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return unreadable(name, len(values), f"values of type {quoted(str(kind))}")
    return column if values is column.values else replace(column, values=values)


def _drops_row_names(column: Column, upload: Upload) -> bool:
    """Kept, row names would become a predictor in `y ~ .`."""
    choice, values = upload.options.row_names, column.values
    if column.told_apart_as_typed:  # as are R's names of repeated rows: 1, 1.1, … 1.10
        values = pc.struct_field(values, "typed")
    is_label = pa.types.is_integer(values.type) or pa.types.is_string(values.type)
    if choice == "keep":
        return False
    if choice == "auto" and not (is_label and pc.count_distinct(values).as_py() == len(values)):
        return False
    upload.note(
        "row_names",
        "The unnamed first column holds row names, and was left out. To keep it, pass row_names=keep.",
    )
    return True


def _named_apart(columns: list[Column], upload: Upload) -> list[Column]:
    names = [column.name for column in columns]
    counts, taken, seen = Counter(names), set(names), Counter[str]()
    for position, name in enumerate(names):
        if counts[name] == 1:
            continue
        seen[name] += 1
        if seen[name] > 1:
            while f"{name}_{seen[name]}" in taken:
                seen[name] += 1
            taken.add(numbered := f"{name}_{seen[name]}")
            columns[position] = replace(columns[position], name=numbered)
        elif upload.options.repeated_names == "refuse":
            flaw = (
                f"The header repeats the name {quoted(name)}, in columns {position + 1} and "
                f"{names.index(name, position + 1) + 1}. Rename one of the duplicates or, with the file, "
                "pass repeated_names=number."
            )
            columns[position] = replace(columns[position], flaw=flaw)
    return columns


def _in_one_case(column: Column, upload: Upload) -> Column:
    choice, values = upload.options.letter_case, column.values
    if choice == "merge" and pa.types.is_dictionary(values.type):
        merged = _in_one_case(replace(column, values=values.cast(pa.string())), upload).values
        return replace(
            column, values=categories(merged, in_one_piece(values).dictionary, values.type.ordered)
        )
    if choice == "keep" or column.flaw or not pa.types.is_string(values.type):
        return column
    if choice == "refuse" and len(pc.unique(values[: 4 * _MOST_LEVELS])) > _MOST_LEVELS:
        return column
    counts = pc.value_counts(values.drop_null())
    levels = counts.field("values").take(pc.array_sort_indices(counts.field("counts"), order="descending"))
    folded = pc.utf8_lower(levels)
    commonest = levels.take(pc.index_in(folded, folded))
    if (odd := pc.index(pc.equal(levels, commonest), False).as_py()) < 0:
        return column
    if choice == "merge":
        return replace(column, values=pc.take(commonest, pc.index_in(values, levels)))
    if len(levels) > _MOST_LEVELS:
        return column
    flaw = (
        f"Column {quoted(column.name)} has levels that differ only in letter case: "
        f"{quoted(commonest[odd].as_py())}, and {quoted(levels[odd].as_py())} in data row "
        f"{pc.index(values, levels[odd]).as_py() + 1}. With the file, pass letter_case=merge if they are the "
        "same, or letter_case=keep if they are not."
    )
    return replace(column, flaw=flaw)

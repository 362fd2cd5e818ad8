"""The last step for every format: usable names, the engine's column types, and levels spelled one way."""

from collections import Counter
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from postfit_api.uploads.upload import Upload
from postfit_core.limits import check_size
from postfit_core.problems import Invalid
from postfit_engine.design.odd_cells import noted_odd_cell, with_odd_cells_noted
from postfit_engine.formula.wording import quoted

# With more distinct values than this, a column holds codes or free text, whose letter case may matter.
_MOST_LEVELS = 1000


def tidy(table: pa.Table, upload: Upload) -> pa.Table:
    check_size(table.num_rows, table.num_columns, upload.limits)
    names: list[str] = []
    columns: list[pa.ChunkedArray] = []
    for position, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if pa.types.is_duration(column.type):
            upload.note("durations", f"Column {quoted(name)} holds durations, which were read as days.")
        column = _in_engine_type(name, column)
        if not name:
            if column.null_count == len(column) or (not columns and _drops_row_names(table, column, upload)):
                continue
            name = f"V{position + 1}"
            upload.note("unnamed_column", f"Column {position + 1} has no name, and is called {name}.")
        names.append(name)
        columns.append(_in_one_case(name, column, upload) if pa.types.is_string(column.type) else column)
    if not (columns and table.num_rows):
        raise Invalid("The file has no rows of data.")
    table = with_odd_cells_noted(pa.Table.from_arrays(columns, _distinct(names, upload)))
    for field in table.schema:
        if (cause := noted_odd_cell(field)) and field.name not in upload.options.text:
            upload.note(
                "numbers_as_text",
                f"Column {quoted(field.name)} {cause}, and is kept as text. If it should be numbers, correct "
                "the cell or, if that spells a missing value, list it in missing=.",
            )
    return table


def _in_engine_type(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind, types = column.type, pa.types
    try:
        if types.is_dictionary(kind):
            return _in_engine_type(name, column.cast(kind.value_type))
        if types.is_decimal(kind):
            # By way of text, which gives the nearest double as a CSV file would.
            return column.cast(pa.string()).cast(pa.float64())
        if types.is_floating(kind):
            column = column.cast(pa.float64())
            is_nan = pc.is_nan(column)
            return pc.if_else(is_nan, None, column) if pc.any(is_nan).as_py() else column
        if types.is_integer(kind):
            return column.cast(pa.int64())
        if types.is_timestamp(kind):
            return column.cast(pa.timestamp("us"), safe=kind.unit != "ns")  # in UTC, if it had a zone
        if types.is_date(kind):
            return column.cast(pa.date32())
        if types.is_boolean(kind) or types.is_null(kind):
            return column
        if types.is_duration(kind):
            return pc.divide(column, pa.scalar(timedelta(days=1), kind))
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass
    raise Invalid(
        f"Column {quoted(name)} is of type {quoted(str(kind))}, and its values are not all text, "
        "dates or numbers "
        "of 64 bits. Convert it, or leave it out."
    )


def _drops_row_names(table: pa.Table, column: pa.ChunkedArray, upload: Upload) -> bool:
    """Kept, row names would become a predictor in `y ~ .`."""
    choice = upload.options.row_names
    is_label = pa.types.is_integer(column.type) or pa.types.is_string(column.type)
    if choice == "keep" or table.num_columns == 1:
        return False
    if choice == "auto" and not (is_label and pc.count_distinct(column).as_py() == len(column)):
        return False
    upload.note(
        "row_names",
        "The unnamed first column holds row names, and was left out. To keep it, pass row_names=keep.",
    )
    return True


def _distinct(names: list[str], upload: Upload) -> list[str]:
    taken, seen, distinct = set(names), Counter[str](), []
    for position, name in enumerate(names):
        seen[name] += 1
        if seen[name] > 1:
            if upload.options.repeated_names == "refuse":
                raise Invalid(
                    f"The header repeats the name {quoted(name)}, in columns {names.index(name) + 1} and "
                    f"{position + 1}. Rename one of the duplicates, or pass repeated_names=number."
                )
            while f"{name}_{seen[name]}" in taken:
                seen[name] += 1
            taken.add(name := f"{name}_{seen[name]}")
        distinct.append(name)
    return distinct


def _in_one_case(name: str, column: pa.ChunkedArray, upload: Upload) -> pa.ChunkedArray:
    choice = upload.options.letter_case
    if choice == "keep" or (choice == "refuse" and len(pc.unique(column[: 4 * _MOST_LEVELS])) > _MOST_LEVELS):
        return column
    counts = pc.value_counts(column.drop_null())
    levels = counts.field("values").take(pc.array_sort_indices(counts.field("counts"), order="descending"))
    folded = pc.utf8_lower(levels)
    commonest = levels.take(pc.index_in(folded, folded))
    if (odd := pc.index(pc.equal(levels, commonest), False).as_py()) < 0:
        return column
    if choice == "merge":
        return pc.take(commonest, pc.index_in(column, levels))
    if len(levels) > _MOST_LEVELS:
        return column
    raise Invalid(
        f"Column {quoted(name)} has levels that differ only in letter case: "
        f"{quoted(commonest[odd].as_py())}, and "
        f"{quoted(levels[odd].as_py())} in data row {pc.index(column, levels[odd]).as_py() + 1}. "
        "Pass letter_case=merge if they are the same, or letter_case=keep if they are not."
    )

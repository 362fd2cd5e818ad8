"""From parsed JSON, an object of columns or a list of rows, to an Arrow table."""

import json
from collections import Counter
from collections.abc import Sequence
from types import NoneType
from typing import Any

import pyarrow as pa
import simdjson

from postfit_core.datasets import check_size
from postfit_core.problems import Invalid
from postfit_core.settings import ServiceLimits

Body = bytes | bytearray
_SHAPES = 'an object of columns, {"x": [1, 2], "y": [3, 4]}, or a list of rows, [{"x": 1, "y": 3}]'


def build_table(data: object, lists: int, limits: ServiceLimits) -> pa.Table:
    """`lists` is at least the number of JSON lists in `data`."""
    if isinstance(data, simdjson.Object):
        columns = _from_columns(data, lists, limits)
    elif isinstance(data, simdjson.Array):
        columns = _from_rows(data, limits)
    else:
        raise Invalid(f"`data` must be {_SHAPES}.")
    table = pa.table(columns)
    if table.num_rows == 0:
        raise Invalid("`data` has no rows." if columns else "`data` has no columns and no rows.")
    return table


def check_distinct(keys: Sequence[str], place: str) -> None:
    """A parser keeps one of two repeated keys, which would silently lose the other's value."""
    for key, count in Counter(keys).items():
        if count > 1:
            raise Invalid(f"{place} has the key `{key:.80}` more than once. Give each key once.")
        _check_name(key, place)


def _check_name(key: str, place: str) -> None:
    if "\0" in key:
        raise Invalid(f"{place} has a key that holds a NUL character: {key!r:.80}.")


def _from_columns(data: simdjson.Object, lists: int, limits: ServiceLimits) -> dict[str, pa.Array]:
    check_size(0, len(data), limits)
    names = list(data.keys())
    check_distinct(names, "`data`")
    # simdjson's buffers flatten nested lists, so they are used only where there can be none.
    is_flat = lists == len(names)
    columns: dict[str, pa.Array] = {}
    for name in names:
        values = data[name]
        if not isinstance(values, simdjson.Array):
            raise Invalid(f"Column `{name:.80}` is not a list. `data` must be {_SHAPES}.")
        check_size(len(values), len(names), limits)
        numbers = _number_column(values) if is_flat else None
        columns[name] = _column(name, values.as_list()) if numbers is None else numbers
        if len(columns[name]) != len(columns[names[0]]):
            raise Invalid(
                f"Column `{name:.80}` has {len(columns[name]):,} values, but `{names[0]:.80}` has "
                f"{len(columns[names[0]]):,}. Give each column a value or null for every row."
            )
    return columns


def _number_column(values: simdjson.Array) -> pa.Array | None:
    """The usual column, of numbers with none missing, without making a Python object for each."""
    for code, kind in (("i", pa.int64()), ("d", pa.float64())):
        try:
            buffer = pa.py_buffer(values.as_buffer(of_type=code))  # type: ignore[arg-type]
        except (TypeError, ValueError):
            continue
        return pa.Array.from_buffers(kind, buffer.size // kind.byte_width, [None, buffer])
    return None


def _from_rows(data: simdjson.Array, limits: ServiceLimits) -> dict[str, pa.Array]:
    """A key that a row leaves out is a missing value."""
    rows: list[dict[str, Any]] = []
    names: dict[str, Any] = {}
    for number, row in enumerate(data, 1):
        if not isinstance(row, simdjson.Object):
            raise Invalid(f"Row {number} of `data` is not an object. `data` must be {_SHAPES}.")
        check_size(len(data), len(row) or 1, limits)
        rows.append(row.as_dict())
        if len(rows[-1]) < len(row):
            check_distinct(list(row.keys()), f"Row {number} of `data`")
        names.update(rows[-1])
        check_size(len(data), len(names), limits)
    check_distinct(list(names), "`data`")
    return {name: _column(name, [row.get(name) for row in rows]) for name in names}


def _column(name: str, values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {NoneType}
    if kinds & {list, dict}:
        row = next(number for number, value in enumerate(values, 1) if isinstance(value, list | dict))
        raise Invalid(
            f"In column `{name:.80}`, row {row} holds a list or an object. A cell must be a number, text, "
            "true, false or null."
        )
    if kinds == {int} and max(filter(None, values), default=0) < 2**63:
        return pa.array(values, pa.int64())
    if kinds and kinds <= {int, float}:
        try:
            return pa.array(values, pa.float64())
        except (pa.ArrowInvalid, OverflowError):  # Arrow will not round an integer beyond 2^53.
            return pa.array([value if value is None else float(value) for value in values], pa.float64())
    if len(kinds) > 1:
        # Kept as text, so that a formula which uses the column can name the odd cell.
        values = [value if isinstance(value, str | None) else json.dumps(value) for value in values]
    return pa.array(values)

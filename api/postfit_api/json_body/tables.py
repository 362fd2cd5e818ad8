"""From JSON, an object of columns or a list of rows, to an Arrow table."""

import json
from contextlib import suppress
from types import NoneType
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Raw

from postfit_api.json_body.outline import Key, Outline, by_key, new_key
from postfit_core.limits import ServiceLimits, check_size
from postfit_core.problems import Invalid
from postfit_engine.design.odd_cells import with_odd_cells_noted

_SHAPES = 'an object of columns, {"x": [1, 2], "y": [3, 4]}, or a list of rows, [{"x": 1, "y": 3}]'
_NUMBER_COLUMNS = (
    (msgspec.json.Decoder(list[int | None]), pa.int64()),
    (msgspec.json.Decoder(list[float | None]), pa.float64()),
)
_KEYED_ROW = msgspec.json.Decoder(dict[Key, Raw], dec_hook=new_key)


def build_table(data: Outline, limits: ServiceLimits) -> pa.Table:
    if isinstance(data, dict):
        columns = _from_columns(by_key(data, "`data`"), limits)
    elif isinstance(data, list):
        columns = _from_rows(data, limits)
    else:
        raise Invalid(f"`data` must be {_SHAPES}.")
    for name in columns:
        if "\0" in name:
            raise Invalid(f"The column name {name!r:.80} holds a NUL character. Rename it.")
    table = pa.table(columns)
    if table.num_rows == 0:
        raise Invalid("`data` has no rows." if columns else "`data` has no columns and no rows.")
    return with_odd_cells_noted(table)


def _from_columns(texts: dict[str, Raw], limits: ServiceLimits) -> dict[str, pa.Array]:
    check_size(0, len(texts), limits)
    columns: dict[str, pa.Array] = {}
    first = next(iter(texts), "")
    for name, text in texts.items():
        columns[name] = _read_column(name, text)
        check_size(len(columns[name]), len(texts), limits)
        if len(columns[name]) != len(columns[first]):
            raise Invalid(
                f"Column `{name:.80}` has {len(columns[name]):,} values, but `{first:.80}` has "
                f"{len(columns[first]):,}. Give each column a value or null for every row."
            )
    return columns


def _read_column(name: str, text: Raw) -> pa.Array:
    # Most columns are numbers, and a typed read spares looking at each cell's type.
    for decoder, kind in _NUMBER_COLUMNS:
        with suppress(msgspec.ValidationError, OverflowError):
            column = pa.array(decoder.decode(text), kind)
            return column if column.null_count < len(column) else pa.nulls(len(column))
    if not isinstance(values := msgspec.json.decode(text), list):
        raise Invalid(f"Column `{name:.80}` is not a list. `data` must be {_SHAPES}.")
    return _column(name, values)


def _from_rows(texts: list[Raw], limits: ServiceLimits) -> dict[str, pa.Array]:
    """A key that a row leaves out is a missing value."""
    rows: list[dict[str, Any]] = []
    names: dict[str, Any] = {}
    for number, text in enumerate(texts, 1):
        if not isinstance(row := msgspec.json.decode(text), dict):
            raise Invalid(f"Row {number} of `data` is not an object. `data` must be {_SHAPES}.")
        # Every key has its colon, so only a row with colons to spare can have repeated one.
        if bytes(text).count(b":") > len(row):
            by_key(_KEYED_ROW.decode(text), f"Row {number} of `data`")
        rows.append(row)
        names.update(row)
        check_size(len(texts), len(names), limits)
    return {name: _column(name, [row.get(name) for row in rows]) for name in names}


def _column(name: str, values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {NoneType}
    if kinds & {list, dict}:
        row = next(number for number, value in enumerate(values, 1) if isinstance(value, list | dict))
        raise Invalid(
            f"In column `{name:.80}`, row {row} holds a list or an object. A cell must be a number, text, "
            "true, false or null."
        )
    if kinds and kinds <= {int, float}:
        with suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(values, pa.int64() if kinds == {int} else pa.float64())
        # Arrow will not round a huge integer to a float, and msgspec's typed read does.
        return pa.array(
            msgspec.json.decode(msgspec.json.encode(values), type=list[float | None]), pa.float64()
        )
    if len(kinds) > 1:
        # Kept as text, so that a formula which uses the column can name the odd cell.
        values = [value if isinstance(value, str | None) else json.dumps(value) for value in values]
    return pa.array(values)

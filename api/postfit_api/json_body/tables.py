"""From JSON to columns: an object of columns, a list of rows, or any of the shapes that pandas writes."""

import re
from contextlib import suppress
from datetime import timedelta
from types import NoneType
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from postfit_api.json_body.outline import Decoding, Text, by_key, members_of
from postfit_api.uploads.columns import Column, categories, composed, long_numbers
from postfit_api.uploads.memory import count_of
from postfit_core.limits import check_size
from postfit_core.problems import Invalid

_SHAPES = 'an object of columns, {"x": [1, 2], "y": [3, 4]}, or a list of rows, [{"x": 1, "y": 3}]'
_WHOLE_NUMBERS = msgspec.json.Decoder(list[int | None])
_NUMBERS = msgspec.json.Decoder(list[float | None])
_LARGEST_EXACT = 2**53
_ROWS_AT_A_TIME = 500  # between which other requests get their turn
_LIST_OF_LISTS = re.compile(rb"\[\s*\[")
_NAMED_CELLS = re.compile(rb'\{\s*"(?!(\d+|values|levels|ordered)")')


class _Categorical(msgspec.Struct, forbid_unknown_fields=True):
    values: list[Any]
    levels: list[str | int | float | bool]
    ordered: bool = False


class _PandasField(msgspec.Struct):
    name: str | int
    type: str = "any"
    constraints: dict[str, Any] = {}
    ordered: bool = False


class _PandasSchema(msgspec.Struct):
    fields: list[_PandasField]
    primaryKey: list[str | int] = []


def build_columns(text: Text, decoding: Decoding) -> list[Column]:
    data = decoding.outline(text, "outline")
    if isinstance(data, list):
        columns = _from_rows(data, text, decoding)
    elif isinstance(data, dict):
        columns = _from_object(by_key(data, "`data`"), text, decoding)
    else:
        raise Invalid(f"`data` must be {_SHAPES}.")
    for column in columns:
        if "\0" in column.name:
            raise Invalid(f"The column name {column.name!r:.80} holds a NUL character. Rename it.")
    if not (columns and len(columns[0].values)):
        raise Invalid("`data` has no rows." if columns else "`data` has no columns and no rows.")
    decoding.reserve("outline", 0)
    decoding.reserve("cells", 0)
    _reserve_table(columns, decoding)
    return columns


def _reserve_table(columns: list[Column], decoding: Decoding) -> None:
    if decoding.memory:
        decoding.reserve("table", 2 * sum(column.values.nbytes for column in columns))  # and as stored


def _from_object(members: dict[str, Raw], whole: Text, decoding: Decoding) -> list[Column]:
    """pandas' `orient` may be table, split or index. Its default is an object of columns."""
    starts = {name: bytes(memoryview(text)[:100]) for name, text in members.items()}
    if starts.keys() == {"schema", "data"} and starts["schema"][:1] == b"{" and starts["data"][:1] == b"[":
        return _from_described_rows(members["schema"], members["data"], decoding)
    if starts.keys() - {"index"} == {"columns", "data"} and _LIST_OF_LISTS.match(starts["data"]):
        return _from_lists(members["columns"], members["data"], decoding)
    if starts and all(name.isdecimal() and _NAMED_CELLS.match(start) for name, start in starts.items()):
        return _from_rows(list(members.values()), whole, decoding)
    return _from_columns(members, decoding)


def _from_columns(texts: dict[str, Raw], decoding: Decoding) -> list[Column]:
    check_size(0, len(texts), decoding.limits)
    columns: list[Column] = []
    row_names: list[str] = []
    size = 0
    for name, text in texts.items():
        columns.append(column := _read_column(name, text, row_names, decoding))
        first, n_rows = columns[0], len(column.values)
        check_size(n_rows, len(texts), decoding.limits)
        decoding.reserve("table", size := size + 8 * n_rows + len(text))
        if n_rows != len(first.values):
            raise Invalid(
                f"Column `{name:.80}` has {n_rows:,} values, but `{first.name:.80}` has "
                f"{len(first.values):,}. Give each column a value or null for every row."
            )
    return columns


def _read_column(name: str, text: Raw, row_names: list[str], decoding: Decoding) -> Column:
    """`row_names` are those of the first column that had them, and are set by it."""
    # Most columns are numbers, and a typed read spares looking at each cell's type.
    decoding.reserve_numbers(text, "cells")
    with suppress(msgspec.ValidationError, OverflowError):
        values = pa.array(_WHOLE_NUMBERS.decode(text), pa.int64())
        return Column(name, values if values.null_count < len(values) else pa.nulls(len(values)))
    with suppress(msgspec.ValidationError):
        values = pa.array(_NUMBERS.decode(text), pa.float64())
        if not (abs(values.to_numpy(zero_copy_only=False)) >= _LARGEST_EXACT).any():
            return Column(name, values)
    decoding.reserve_objects(text, "cells")
    if isinstance(cells := msgspec.json.decode(text), list):
        return _column(name, cells)
    if not isinstance(cells, dict):
        raise Invalid(f"Column `{name:.80}` is not a list. `data` must be {_SHAPES}.")
    _check_keys(text, cells, f"Column `{name:.80}`")
    if any(isinstance(cells.get(key), list) for key in ("values", "levels")):
        try:
            return _declared(name, msgspec.convert(cells, _Categorical))
        except msgspec.ValidationError as error:
            raise Invalid(
                f'Column `{name:.80}` must be like {{"values": […], "levels": […]}}: {error!s:.200}.'
            ) from None
    if not row_names:
        row_names += cells
    if len(cells) != len(row_names) or not all(map(cells.__contains__, row_names)):
        raise Invalid(f"Column `{name:.80}` names other rows than the first does. `data` must be {_SHAPES}.")
    return _column(name, [cells[row] for row in row_names])


def _declared(name: str, given: _Categorical) -> Column:
    # Read as one column, so that a value and its level get the same type.
    both = _column(name, given.values + given.levels)
    if both.flaw:
        return Column(name, pa.nulls(len(given.values)), both.flaw)
    cells = pc.struct_field(both.values, "typed") if both.told_apart_as_typed else both.values
    values, levels = cells[: len(given.values)], cells[len(given.values) :]
    if not len(levels) or len(pc.unique(levels)) < len(levels):
        raise Invalid(f"The `levels` of column `{name:.80}` must name each level once.")
    is_unlisted = pc.and_not(values.is_valid(), pc.is_in(values, levels))
    if (row := pc.index(is_unlisted, True).as_py()) >= 0:
        raise Invalid(
            f"In column `{name:.80}`, row {row + 1} is {given.values[row]!r:.80}, which its `levels` do "
            "not list."
        )
    return Column(name, categories(values, levels, given.ordered))


def _from_rows(texts: list[Raw], whole: Text, decoding: Decoding) -> list[Column]:
    return [_column(name, cells) for name, cells in _cells_by_name(texts, whole, decoding).items()]


def _cells_by_name(texts: list[Raw], whole: Text, decoding: Decoding) -> dict[str, list[Any]]:
    """A key that a row leaves out is a missing value."""
    decoding.reserve_objects(whole, "cells")
    rows: list[dict[str, Any]] = []
    names: dict[str, Any] = {}
    for start in range(0, len(texts), _ROWS_AT_A_TIME):
        block = _read_rows(texts[start : start + _ROWS_AT_A_TIME], start + 1)
        rows += block
        for row in block:
            names.update(row)
        check_size(len(texts), len(names), decoding.limits)
    decoding.reserve("table", 16 * len(rows) * len(names) + len(whole))
    return {name: [row.get(name) for row in rows] for name in names}


def _read_rows(texts: list[Raw], first_number: int) -> list[dict[str, Any]]:
    rows: list[Any] = msgspec.json.decode(joined := b"[%b]" % b",".join(texts))
    if set(map(type, rows)) != {dict} or count_of(joined, ":") > sum(map(len, rows)):
        for number, (row, text) in enumerate(zip(rows, texts, strict=True), first_number):
            if not isinstance(row, dict):
                raise Invalid(f"Row {number} of `data` is not an object. `data` must be {_SHAPES}.")
            _check_keys(text, row, f"Row {number} of `data`")
    return rows


def _from_described_rows(schema: Raw, data: Raw, decoding: Decoding) -> list[Column]:
    decoding.reserve_objects(schema, "cells")
    try:
        described = msgspec.json.decode(schema, type=_PandasSchema)
        cells = _cells_by_name(decoding.outline(data, "outline"), data, decoding)
        declared = {
            name: msgspec.convert(
                {"values": cells[name], "levels": field.constraints["enum"], "ordered": field.ordered},
                _Categorical,
            )
            for field in described.fields
            if "enum" in field.constraints and (name := str(field.name)) in cells
        }
    except msgspec.ValidationError as error:
        raise Invalid(f"The `schema` is not a Table Schema as pandas writes it: {error!s:.200}.") from None
    for field in described.fields:
        if field.type == "duration" and (name := str(field.name)) in cells:
            with suppress(ValueError, OverflowError, msgspec.ValidationError):
                cells[name] = [None if cell in (None, "NaT") else _days(cell) for cell in cells[name]]
    if described.primaryKey == ["index"]:  # row names, which have no name of their own
        cells.pop("index", None)
    return [
        _declared(name, declared[name]) if name in declared else _column(name, values)
        for name, values in cells.items()
    ]


def _days(duration: object) -> float:
    """pandas writes minus one hour as P-1DT23H0M0S, which is not ISO 8601 as a whole."""
    days, _, clock = str(duration).removeprefix("P").partition("D")
    return int(days) + msgspec.convert(f"P{clock}", timedelta) / timedelta(days=1)


def _from_lists(columns: Raw, data: Raw, decoding: Decoding) -> list[Column]:
    decoding.reserve_objects(columns, "outline")
    decoding.reserve_objects(data, "cells")
    names, rows = msgspec.json.decode(columns), msgspec.json.decode(data)
    if not isinstance(names, list) or len(set(names := list(map(str, names)))) < len(names):
        raise Invalid("`columns` must be a list that names each column once.")
    check_size(len(rows), len(names), decoding.limits)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise Invalid(f"Row {number} of `data` is not a list of {len(names)} values, as `columns` is.")
    return [_column(name, [row[position] for row in rows]) for position, name in enumerate(names)]


def _check_keys(text: Raw, decoded: dict[str, Any], place: str) -> None:
    """Refuses a repeated key. Every key has its colon, so only an object with colons to spare has one."""
    if bytes(text).count(b":") > len(decoded):
        by_key(members_of(text), place)


def _column(name: str, cells: list[Any]) -> Column:
    kinds = set(map(type, cells)) - {NoneType}
    if kinds & {list, dict}:
        row = next(number for number, cell in enumerate(cells, 1) if isinstance(cell, list | dict))
        flaw = (
            f"In column `{name:.80}`, row {row} holds a list or an object. A cell must be a number, text, "
            "true, false or null."
        )
        return Column(name, pa.nulls(len(cells)), flaw)
    if kinds and kinds <= {int, float}:
        with suppress(OverflowError, pa.ArrowInvalid):  # Arrow will not round a long integer
            return Column(name, pa.array(cells, pa.int64() if kinds == {int} else pa.float64()))
        return long_numbers(name, _as_text(cells))
    # A mixture is kept as text, so that a formula which uses the column can name the odd cell.
    values = _as_text(cells) if len(kinds) > 1 else pa.array(cells)
    return Column(name, composed(values) if str in kinds else values)


def _as_text(cells: list[Any]) -> pa.Array:
    return pa.array(
        [cell if isinstance(cell, str | None) else msgspec.json.encode(cell).decode() for cell in cells]
    )

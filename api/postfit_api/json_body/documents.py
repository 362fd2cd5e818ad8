"""From bytes to a checked document.

simdjson does the parsing, and keeps `data` out of Python objects. It does not say where a fault is,
so a body that it refuses is read again by the standard library, which does.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import simdjson

from postfit_api.json_body.tables import Body, build_table, check_distinct
from postfit_core.problems import Invalid, TooLarge, limit_named
from postfit_core.settings import ServiceLimits

_MOST_FIELDS = 100
_INT64_CHARACTERS = 18


def read_request(body: Body, limits: ServiceLimits) -> dict[str, Any]:
    """The fields of a request, with `data` as a table."""
    document = _parse(body, limits)
    if not isinstance(document, simdjson.Object):
        raise Invalid('The body must be a JSON object, such as {"formula": …, "data": …}.')
    if len(document) > _MOST_FIELDS:
        raise Invalid(f"The body has {len(document):,} fields. A table's columns belong inside `data`.")
    names = list(document.keys())
    check_distinct(names, "The body")
    texts = {name: _text(document[name]) for name in names if name != "data"}
    if sum(text.count(b",") for text in texts.values()) > limits.json_values:
        raise TooLarge(
            f"Outside `data`, the body holds more than {limits.json_values:,} values. "
            + limit_named("json_values")
        )
    fields = {name: _plain(text, name, limits) for name, text in texts.items()}
    if "data" in names and document["data"] is not None:
        lists = _count(body, "[") - sum(text.count(b"[") for text in texts.values())
        fields["data"] = build_table(document["data"], lists, limits)
    return fields


def read_table(body: Body, limits: ServiceLimits) -> pa.Table:
    """A body that is only a table: an object of columns, or a list of rows."""
    return build_table(_parse(body, limits), _count(body, "["), limits)


def _parse(body: Body, limits: ServiceLimits) -> object:
    most_values = limits.dataset_cells + limits.json_values
    if len(body) > 2 * most_values and _count(body, ",") > most_values:
        raise TooLarge(
            f"The body holds more than {limits.dataset_cells:,} cells. {limit_named('dataset_cells')}"
        )
    try:
        return simdjson.Parser().parse(body)
    except (ValueError, RuntimeError):
        return simdjson.Parser().parse(_explain_or_rewrite(body, limits))


def _explain_or_rewrite(body: Body, limits: ServiceLimits) -> bytes:
    """Raise what is wrong with the body. If that is only a huge integer, return it with a float there."""
    try:
        document = json.loads(body.decode("utf-8-sig"), parse_int=_whole_number, object_pairs_hook=_object)
        _check_depth(document, limits)
        for path, value in _leaves(document):
            if isinstance(value, float) and not math.isfinite(value):
                raise Invalid(
                    f"{_place(path)} is {json.dumps(value)}, which is not a finite number. "
                    "Send null for a missing value."
                )
        return json.dumps(document, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise Invalid(
            f"The body is not valid JSON. {error.msg}: line {error.lineno}, column {error.colno}."
        ) from None
    except UnicodeError as error:
        raise Invalid(f"The body is not valid UTF-8 text: {error}.") from None
    except RecursionError:
        raise _too_deep(limits) from None


def _whole_number(digits: str) -> int | float:
    if len(digits) > _INT64_CHARACTERS and abs(number := float(digits)) >= 2**63:
        return number
    return int(digits)


def _text(value: Any) -> bytes:
    is_nested = isinstance(value, simdjson.Object | simdjson.Array)
    return bytes(value.mini) if is_nested else json.dumps(value).encode()  # type: ignore[arg-type]


def _plain(text: bytes, name: str, limits: ServiceLimits) -> object:
    try:
        value = json.loads(text, object_pairs_hook=lambda pairs: _object(pairs, f"`{name:.80}`"))
    except RecursionError:
        raise _too_deep(limits) from None
    _check_depth([value], limits)
    return value


def _object(pairs: list[tuple[str, object]], place: str = "An object in the body") -> dict[str, object]:
    if len(found := dict(pairs)) < len(pairs):
        check_distinct([key for key, _ in pairs], place)
    return found


def _check_depth(document: object, limits: ServiceLimits) -> None:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(limits.json_depth):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if type(child) in (dict, list)
        ]
        if not level:
            return
    raise _too_deep(limits)


def _too_deep(limits: ServiceLimits) -> Invalid:
    return Invalid(
        f"The JSON is nested more than {limits.json_depth} levels deep. {limit_named('json_depth')}"
    )


def _leaves(node: object, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], object]]:
    if isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(child, (*path, step))
    else:
        yield path, node


def _place(path: tuple[str | int, ...]) -> str:
    match path:
        case ("data", str(column), int(row)) | ("data", int(row), str(column)) | (int(row), str(column)):
            return f"In column `{column:.80}`, row {row + 1}"
        case _:
            return f"`{'.'.join(map(str, path)):.200}`" if path else "The body"


def _count(body: Body, character: str) -> int:
    """Several times quicker than `bytes.count`, and other threads run meanwhile."""
    octets, step = np.frombuffer(body, np.uint8), 2**18
    return sum(
        int(np.count_nonzero(octets[at : at + step] == ord(character))) for at in range(0, len(body), step)
    )

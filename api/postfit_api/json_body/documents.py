"""From bytes to a checked document.

msgspec cuts the body into its top two levels and leaves the rest as text, so that a large `data` is
read a column or a row at a time, with the event loop running in between. A body that it refuses is
read again by the standard library, whose leniency lets us say where the fault is.
"""

import codecs
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import pyarrow as pa

from postfit_api.json_body.outline import Key, Outline, by_key, new_key
from postfit_api.json_body.tables import build_table
from postfit_core.limits import ServiceLimits, limit_named
from postfit_core.problems import Invalid, TooLarge

Body = bytes | bytearray
Path = tuple[str | int, ...]

_MOST_FIELDS = 100
_REQUEST = msgspec.json.Decoder(dict[Key, Outline], dec_hook=new_key)
_TABLE: msgspec.json.Decoder[Outline] = msgspec.json.Decoder(Outline, dec_hook=new_key)
_ENCODER = msgspec.json.Encoder(enc_hook=lambda key: key.text)


def read_request(body: Body, limits: ServiceLimits) -> dict[str, Any]:
    """The fields of a request, with `data` as a table."""
    with _explaining(body, limits) as content:
        outlines = by_key(_REQUEST.decode(content), "The body")
        if len(outlines) > _MOST_FIELDS:
            raise Invalid(f"The body has {len(outlines):,} fields. A table's columns belong inside `data`.")
        data = outlines.pop("data", None)
        texts = {name: _ENCODER.encode(outline) for name, outline in outlines.items()}
        if sum(text.count(b",") for text in texts.values()) > limits.json_values:
            raise TooLarge(
                f"Outside `data`, the body holds more than {limits.json_values:,} values. "
                + limit_named("json_values")
            )
        fields = {name: _load(text, f"`{name:.80}`") for name, text in texts.items()}
        _check_depth(fields, limits)
        return fields if data is None else fields | {"data": build_table(data, limits)}


def read_table(body: Body, limits: ServiceLimits) -> pa.Table:
    """A body that is only a table: an object of columns, or a list of rows."""
    with _explaining(body, limits) as content:
        return build_table(_TABLE.decode(content), limits)


@contextmanager
def _explaining(body: Body, limits: ServiceLimits) -> Iterator[memoryview]:
    most_values = limits.dataset_cells + limits.json_values
    if len(body) > 2 * most_values and body.count(b",") > most_values:
        raise TooLarge(
            f"The body holds more than {limits.dataset_cells:,} cells. {limit_named('dataset_cells')}"
        )
    content = memoryview(body)[len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0 :]
    try:
        try:
            yield content
        except msgspec.DecodeError as error:
            _find_fault(content, limits)
            raise Invalid(f"The body is not valid JSON: {error}.") from None
    except UnicodeError as error:
        raise Invalid(f"The body is not valid UTF-8 text: {error}.") from None
    except RecursionError:
        raise _too_deep(limits) from None


def _find_fault(content: memoryview, limits: ServiceLimits) -> None:
    try:
        document = json.loads(str(content, "utf-8"), parse_int=float)
    except json.JSONDecodeError as error:
        raise Invalid(
            f"The body is not valid JSON. {error.msg}: line {error.lineno}, column {error.colno}."
        ) from None
    _check_depth(document, limits)
    for path, value in _undefined_numbers(document):
        raise Invalid(
            f"{_place(path)} is {json.dumps(value)}, which is not a finite number. "
            "Send null for a missing value."
        )
    if not isinstance(document, dict):
        raise Invalid('The body must be a JSON object, such as {"formula": …, "data": …}.')


def _load(text: bytes, place: str) -> object:
    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        return by_key({Key(key): value for key, value in pairs}, place)

    if b"{" not in text:  # No keys to repeat, and msgspec is several times quicker on a matrix.
        return msgspec.json.decode(text)
    return json.loads(text.decode(), object_pairs_hook=without_repeats, parse_int=_whole_number)


def _whole_number(digits: str) -> int | float:
    """Python refuses to read an integer of thousands of digits, and no field has a use for one."""
    return int(digits) if len(digits) < 100 else float(digits)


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


def _undefined_numbers(node: object, path: Path = ()) -> Iterator[tuple[Path, float]]:
    if isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            if not (isinstance(child, float) and math.isfinite(child)):
                yield from _undefined_numbers(child, (*path, step))
    elif isinstance(node, float) and not math.isfinite(node):
        yield path, node


def _place(path: Path) -> str:
    match path:
        case ("data", str(column), int(row)) | ("data", int(row), str(column)) | (int(row), str(column)):
            return f"In column `{column:.80}`, row {row + 1}"
        case (str(column), int(row)):
            return f"In `{column:.80}`, entry {row + 1}"
        case _:
            return f"`{'.'.join(map(str, path)):.200}`" if path else "The body"

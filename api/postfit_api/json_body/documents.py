"""From bytes to a checked document.

msgspec cuts the body into its top levels and leaves the rest as text, so that a large `data` is read a
column or a row at a time, with the event loop running in between. A body that it refuses is read again
by Pydantic's parser, whose leniency lets us say where the fault is.
"""

import codecs
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import pydantic_core
from msgspec import Raw

from postfit_api.json_body.outline import Decoding, by_key, members_of
from postfit_api.json_body.tables import build_columns
from postfit_api.uploads.columns import Column, as_table
from postfit_api.uploads.memory import Reservation
from postfit_core.limits import ServiceLimits, limit_named
from postfit_core.problems import Invalid, TooLarge, UnsupportedMediaType

GZIP = b"\x1f\x8b"
Path = tuple[str | int, ...]

_MOST_FIELDS = 100
_BYTE = re.compile(r"\(byte (\d+)\)")
_NOT_JSON = {rb"```": "a code fence", rb"//|/\*|#": "a comment"}


def read_request(body: bytes, limits: ServiceLimits, memory: Reservation | None = None) -> dict[str, Any]:
    """The fields of a request, with `data` as a table. A small body needs no `memory` reserved."""
    if body.startswith(GZIP):
        raise UnsupportedMediaType(
            "The body is gzipped. Send it unpacked, or upload the data to POST /datasets, which takes gzip."
        )
    decoding = Decoding(limits, memory)
    with _explaining(body, decoding) as content:
        if not re.match(rb"\s*\{", content):
            msgspec.json.decode(content, type=Raw)
            raise Invalid('The body must be a JSON object, such as {"formula": …, "data": …}.')
        texts = by_key(decoding.outline(content, "fields"), "The body")
        if len(texts) > _MOST_FIELDS:
            raise Invalid(f"The body has {len(texts):,} fields. A table's columns belong inside `data`.")
        data = texts.pop("data", None)
        others = b" ".join(texts.values())
        if others.count(b",") > limits.json_values:
            raise TooLarge(
                f"Outside `data`, the body holds more than {limits.json_values:,} values. "
                + limit_named("json_values")
            )
        decoding.reserve_objects(others, "fields", briefly=False)
        fields = {name: _load(text, (name,), limits) for name, text in texts.items()}
        _check_depth(fields, limits)
        if data is None or data == Raw(b"null"):
            return fields
        return fields | {"data": as_table(build_columns(data, decoding))}


def read_columns(body: bytes, limits: ServiceLimits, memory: Reservation) -> list[Column]:
    """A body that is only a table."""
    decoding = Decoding(limits, memory)
    with _explaining(body, decoding) as content:
        return build_columns(content, decoding)


@contextmanager
def _explaining(body: bytes, decoding: Decoding) -> Iterator[memoryview]:
    limits = decoding.limits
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
            _refuse_other_notation(content, str(error))
            decoding.reserve_objects(content, "cells")
            _find_fault(bytes(content), limits)
            raise Invalid(f"The body is not valid JSON: {error}.") from None
    except UnicodeError as error:
        raise Invalid(f"The body is not valid UTF-8 text: {error}.") from None
    except RecursionError:
        raise _too_deep(limits) from None


def _refuse_other_notation(content: memoryview, error: str) -> None:
    if not (at := _BYTE.search(error)):
        return
    start = max(int(at[1]) - 1, 0)  # msgspec counts some faults from 1
    for pattern, what in _NOT_JSON.items():
        if re.match(rb"(?s).?(%b)" % pattern, content[start:]):
            line = bytes(content[: start + 1]).count(b"\n") + 1
            raise Invalid(f"The JSON has {what} in line {line}, which JSON does not allow. Remove it.")


def _find_fault(content: bytes, limits: ServiceLimits) -> None:
    try:
        document = pydantic_core.from_json(content.decode(), allow_inf_nan=True)
    except UnicodeError:
        raise
    except ValueError as error:
        if "recursion limit" in str(error):
            raise _too_deep(limits) from None
        raise Invalid(f"The body is not valid JSON: {error}.") from None
    _check_depth(document, limits)
    for path, value in _undefined_numbers(document):
        raise Invalid(
            f"{_place(path)} is {pydantic_core.to_json(value).decode()}, which is not a finite number. "
            "Send null for a missing value."
        )


def _load(text: Raw, path: Path, limits: ServiceLimits) -> object:
    """An object at a time, so that a repeated key is noticed."""
    if len(path) > limits.json_depth:
        raise _too_deep(limits)
    try:
        members = members_of(text) if b"{" in bytes(text) else None
        if isinstance(members, list):
            return [_load(member, (*path, position), limits) for position, member in enumerate(members)]
        if isinstance(members, dict):
            named = by_key(members, _place(path))
            return {key: _load(member, (*path, key), limits) for key, member in named.items()}
        return msgspec.json.decode(text)
    except msgspec.ValidationError as error:
        raise Invalid(f"{_place(path)} must be a finite number of ordinary size: {error}.") from None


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

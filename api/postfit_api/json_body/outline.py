"""A JSON value read one level deep, with its members left as text and its repeated keys kept."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from postfit_api.uploads.memory import Reservation, count_of
from postfit_core.limits import ServiceLimits
from postfit_core.problems import Invalid

T = TypeVar("T")
Text = bytes | memoryview | Raw

# What Python takes for a value, and beyond that for text, a key, a list or an object, each told by its mark.
_BYTES_BY_MARK = {",": 48, '"': 12, ":": 24, "[": 100, "{": 200}
_MOST_BYTES_FOR_ONE = 100  # as in [{},{},…]


class Key:
    """Equal only to itself. With strings as keys, a repeated one would silently lose a value."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


_Members = dict[Key, Raw] | list[Raw] | str | int | float | bool | None
_MEMBERS: msgspec.json.Decoder[Any] = msgspec.json.Decoder(_Members, dec_hook=lambda _, text: Key(text))


def members_of(text: Text) -> Any:
    """An object's members by `Key`, a list's in order, or else the value itself."""
    return _MEMBERS.decode(text)


def by_key(members: Mapping[Key, T], place: str) -> dict[str, T]:
    found: dict[str, T] = {}
    for key, value in members.items():
        if key.text in found:
            raise Invalid(f"{place} has the key `{key.text:.80}` more than once. Give each key once.")
        found[key.text] = value
    return found


@dataclass(frozen=True)
class Decoding:
    """Python's objects are many times the size of their JSON, so memory is reserved before each is made."""

    limits: ServiceLimits
    memory: Reservation | None

    def reserve(self, use: str, size: int) -> None:
        if self.memory:
            self.memory.reserve(use, size)

    def reserve_objects(self, text: Text, use: str, briefly: bool = True) -> None:
        """For all of this text to be decoded at once. Memory that is held briefly may be overstated."""
        if not self.memory:
            return
        size = _MOST_BYTES_FOR_ONE * len(text)
        if not briefly or size > self.memory.room // 8:
            size = 2 * len(text) + sum(each * count_of(text, mark) for mark, each in _BYTES_BY_MARK.items())
        self.reserve(use, size)

    def reserve_numbers(self, text: Text, use: str) -> None:
        """For a list of numbers, whose reader stops at anything else."""
        if self.memory:
            self.reserve(use, _BYTES_BY_MARK[","] * count_of(text, ","))

    def outline(self, text: Text, use: str) -> Any:
        """`members_of`, for text of any size."""
        if self.memory:
            # The members are among the commas, and those of an object also among the colons.
            is_object = re.match(rb"\s*\{", memoryview(text))
            self.reserve(use, 200 * count_of(text, ":") if is_object else 64 * count_of(text, ","))
        members = members_of(text)
        n_members = len(members) if isinstance(members, dict | list) else 0
        self.reserve(use, (200 if isinstance(members, dict) else 64) * n_members)
        return members

"""A JSON value read one level deep, with its members left as text and its repeated keys kept."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec import Raw

from postfit_core.problems import Invalid

T = TypeVar("T")


class Key:
    """Equal only to itself. With strings as keys, a repeated one would silently lose a value."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


Outline = dict[Key, Raw] | list[Raw] | str | int | float | bool | None


def new_key(_: type, text: str) -> Key:
    """msgspec's `dec_hook`."""
    return Key(text)


def by_key(members: Mapping[Key, T], place: str) -> dict[str, T]:
    found: dict[str, T] = {}
    for key, value in members.items():
        if key.text in found:
            raise Invalid(f"{place} has the key `{key.text:.80}` more than once. Give each key once.")
        found[key.text] = value
    return found

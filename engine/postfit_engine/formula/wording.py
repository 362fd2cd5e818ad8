"""Pieces of error messages, which quote the caller's text but stay short."""

from collections.abc import Iterable
from difflib import get_close_matches

from postfit_engine.errors import listed
from postfit_engine.formula.tree import Node, spell, spell_name

_LONGEST = 80


def clipped(text: str) -> str:
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "…"


def shown(node: Node) -> str:
    return clipped(spell(node))


def quoted(text: str) -> str:
    return repr(clipped(text))


def suggestion(unknown: str, known: Iterable[str], plural: str, likeness: float = 0.6) -> str:
    """A sentence with the nearest known name or, failing that, the first few."""
    by_folded = {clipped(name).casefold(): name for name in known}
    if nearest := get_close_matches(clipped(unknown).casefold(), by_folded, n=1, cutoff=likeness):
        return f"Did you mean {clipped(spell_name(by_folded[nearest[0]]))}?"
    return f"The {plural} are: {listed([clipped(spell_name(name)) for name in by_folded.values()], 20)}."

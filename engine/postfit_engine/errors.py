"""The engine's one way to say that the request, not the engine, is at fault."""

from collections.abc import Sequence


class ModelError(ValueError):
    """The data or the model cannot be used. The message names the cause and the remedy."""


def listed(names: Sequence[object], most: int = 8) -> str:
    """Join names for a message, which must stay short however many there are."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"

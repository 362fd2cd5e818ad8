"""Postfit's Python client. Importing it loads no server or engine code."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from postfit.client import (
        Client,
        ConvergenceWarning,
        Dataset,
        Fit,
        JobFailed,
        PendingFit,
        PostfitError,
        Unreachable,
    )

__all__ = [
    "Client",
    "ConvergenceWarning",
    "Dataset",
    "Fit",
    "JobFailed",
    "PendingFit",
    "PostfitError",
    "Unreachable",
]


def __getattr__(name: str) -> object:
    # The `postfit` command lives in this package too, and most of its uses need no HTTP client.
    if name not in __all__:
        raise AttributeError(f"module 'postfit' has no attribute {name!r}")
    from postfit import client

    return getattr(client, name)

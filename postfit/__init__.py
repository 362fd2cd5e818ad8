"""Postfit's Python client. Importing it loads no server or engine code."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from postfit.client.client import Client
    from postfit.client.errors import ConvergenceWarning, JobFailed, PostfitError, Unreachable
    from postfit.client.fits import Fit, PendingFit
    from postfit.client.results import Dataset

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
    modules = (import_module(f"postfit.client.{module}") for module in ("errors", "client"))
    return next(getattr(module, name) for module in modules if hasattr(module, name))

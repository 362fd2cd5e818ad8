"""How Postfit compiles with Numba."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets loops use SIMD. NaN and infinity keep their meaning.
_REORDERED = {"contract", "reassoc", "nsz", "arcp"}
# Kernels work in their callers' arrays and allocate nothing, so reference counting is left out:
# with it, passing a tuple of arrays costs more than the arithmetic of a small model.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": _REORDERED, "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    return cast(Function, numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function))


def compiled(function: Function) -> Function:
    """Let kernels call this function."""
    return cast(Function, register_jitable(no_cfunc_wrapper=True, **OPTIONS)(function))


def inlined(function: Function) -> Function:
    """As `compiled`, for a function so short that passing its arguments would cost more than its work."""
    return cast(Function, register_jitable(forceinline=True, no_cfunc_wrapper=True, **OPTIONS)(function))


def scalar(function: Function) -> Function:
    """Let kernels inline this function of numbers, with its arithmetic in the order written."""
    options = OPTIONS | {"fastmath": {"contract"}, "forceinline": True, "no_cfunc_wrapper": True}
    return cast(Function, register_jitable(**options)(function))


_SOURCE_ROOT = Path(__file__).parents[2]


def _path_of(module: str) -> Path:
    return _SOURCE_ROOT.joinpath(*module.split(".")).with_suffix(".py")


@cache
def _digest(path: Path) -> bytes:
    """A hash of a module that holds compiled code or its types, and of all such modules that it imports."""
    source = path.read_bytes() if path.exists() else b""
    if not re.search(rb"numerics\.jit|NamedTuple|IntEnum", source):
        return b""
    modules = []
    for package, names in re.findall(
        r"^from (postfit_engine[\w.]+) import (.*)", source.decode(), re.MULTILINE
    ):
        modules += [package, *(f"{package}.{name}" for name in names.split(", "))]
    return hashlib.sha256(source + b"".join(_digest(_path_of(name)) for name in modules)).digest()


class _FollowsImports:
    """Numba checks only a kernel's own file, so an upgrade of code that it calls would leave it stale."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)  # type: ignore[call-arg]
        self._sources = (Path(file), _path_of(function.__module__))

    def get_source_stamp(self) -> object:
        return super().get_source_stamp(), *map(_digest, self._sources)  # type: ignore[misc]


class InCacheDir(_FollowsImports, caching.UserProvidedCacheLocator): ...  # type: ignore[misc]


class InTree(_FollowsImports, caching.InTreeCacheLocator): ...  # type: ignore[misc]


class InHome(_FollowsImports, caching.UserWideCacheLocator): ...  # type: ignore[misc]


numba.config.CACHE_LOCATOR_CLASSES = ",".join(
    f"{__name__}.{locator.__name__}" for locator in (InCacheDir, InTree, InHome)
)

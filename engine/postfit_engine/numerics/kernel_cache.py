"""Where Numba keeps compiled kernels, and when they are stale."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

_SOURCE_ROOT = Path(__file__).parents[2]
_HOLDS_KERNELS_OR_TYPES = rb"numerics\.jit|numba\.extending|NamedTuple|IntEnum"


def _path_of(module: str) -> Path:
    return _SOURCE_ROOT.joinpath(*module.split(".")).with_suffix(".py")


@cache
def _digest(path: Path) -> bytes:
    """A hash of a module that holds compiled code or its types, and of all such modules that it imports."""
    source = path.read_bytes() if path.exists() else b""
    if path == Path(__file__) or not re.search(_HOLDS_KERNELS_OR_TYPES, source):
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


class _MayBeReadOnly:
    """Numba passes over a folder that it cannot write, such as the one that an image was built with."""

    def ensure_cache_path(self) -> None:
        with suppress(OSError):
            super().ensure_cache_path()  # type: ignore[misc]


class InCacheDir(_MayBeReadOnly, _FollowsImports, caching.UserProvidedCacheLocator): ...  # type: ignore[misc]


class InTree(_FollowsImports, caching.InTreeCacheLocator): ...  # type: ignore[misc]


class InHome(_FollowsImports, caching.UserWideCacheLocator): ...  # type: ignore[misc]


class InReadOnlyTree(_MayBeReadOnly, InTree): ...


def _save_if_possible(self: Any, signature: object, kernel: object) -> None:
    """A kernel that cannot be saved still works, and is compiled again by the next process."""
    with suppress(OSError):
        caching.Cache.save_overload(self, signature, kernel)


def install() -> None:
    numba.config.CACHE_LOCATOR_CLASSES = ",".join(
        f"{__name__}.{locator.__name__}" for locator in (InCacheDir, InTree, InHome, InReadOnlyTree)
    )
    caching.FunctionCache.save_overload = _save_if_possible

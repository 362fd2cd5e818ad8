"""How Postfit compiles with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from postfit_engine.numerics import kernel_cache

kernel_cache.install()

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

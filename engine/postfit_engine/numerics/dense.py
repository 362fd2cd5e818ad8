"""Dense linear algebra for kernels, in place. Matrices are C-ordered, and the lower triangle counts."""

import math
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from postfit_engine.arrays import Floats
from postfit_engine.numerics.jit import compiled, inlined

_LAPACK_PAYS_FROM = 24  # below this order, a call costs more than plain loops


def _fortran(library: str, routine: str) -> Any:
    """Bind one of SciPy's routines. It takes a tuple, and returns what its last argument holds afterwards.

    Going by symbol name, not by address, is what lets the calling kernel be cached.
    """
    symbol = f"postfit_{routine}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", routine))

    def call(_context: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            pointers = []
            for kind, value in zip(values, cgutils.unpack_tuple(builder, arguments[0]), strict=True):
                if isinstance(kind, types.Array):
                    pointers.append(context.make_array(kind)(context, builder, value).data)
                else:
                    whole = isinstance(kind, types.Integer)
                    value = builder.trunc(value, ir.IntType(32)) if whole else value
                    pointers.append(cgutils.alloca_once_value(builder, value))
            shape = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
            builder.call(cgutils.get_or_insert_function(builder.module, shape, symbol), pointers)
            return builder.load(pointers[-1])

        return types.int32(values), generate

    return intrinsic(call)


_dpotrf = _fortran("lapack", "dpotrf")
_dsyrk = _fortran("blas", "dsyrk")
# Fortran sees a C-ordered matrix transposed, so our lower triangle is its upper one.
_UPPER, _TRANSPOSED = ord("U"), ord("T")


@inlined
def dot(a: Floats, b: Floats) -> float:
    """Over the length of `a`."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inlined
def add_scaled(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@inlined
def copy(target: Floats, source: Floats) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@inlined
def fill(target: Floats, value: float) -> None:
    for i in range(len(target)):
        target[i] = value


@compiled
def cholesky(a: Floats) -> bool:
    """Replace `a` by L with L L' = a. False if it is not positive definite."""
    n = len(a)
    if n >= _LAPACK_PAYS_FROM:
        return bool(_dpotrf((_UPPER, n, a, n, 0)) == 0)
    for j in range(n):
        for i in range(j, n):
            value = a[i, j]
            for k in range(j):
                value -= a[i, k] * a[j, k]
            if i > j:
                a[i, j] = value / a[j, j]
            elif value > 0:
                a[j, j] = math.sqrt(value)
            else:
                return False
    return True


@compiled
def add_gram(target: Floats, rows: Floats) -> None:
    """Add rows rows' to the bottom right corner of `target`."""
    n, length = rows.shape
    corner = target[len(target) - n][len(target) - n :]
    _dsyrk((_UPPER, _TRANSPOSED, n, length, 1.0, rows, length, 1.0, corner, len(target)))


@compiled
def solve_lower(lower: Floats, b: Floats, shift: float) -> None:
    """b ← (L + shift I)⁻¹ b."""
    for i in range(len(b)):
        b[i] = (b[i] - dot(b[:i], lower[i])) / (lower[i, i] + shift)


@compiled
def solve_upper(lower: Floats, b: Floats, shift: float) -> None:
    """b ← (L' + shift I)⁻¹ b."""
    for i in range(len(b) - 1, -1, -1):
        b[i] /= lower[i, i] + shift
        add_scaled(b[:i], -b[i], lower[i])

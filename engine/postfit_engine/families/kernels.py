"""Turns a family's formulas for one observation into the two compiled loops that everything else uses.

The loops are passed around by address, so each sampler is compiled once and not once a family.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from postfit_engine.arrays import Floats, Ints
from postfit_engine.numerics.jit import OPTIONS, compiled, kernel


class Point(NamedTuple):
    """One observation under one value of the parameters."""

    y: float
    size: float  # trials; 1 where there are none
    weight: float
    eta: float  # the linear predictor
    a: float  # the family's first extra parameter
    log_a: float
    b: float  # and its second


Formula = Callable[[Point], float]

_NUMBER, _ARRAY = types.float64, types.CPointer(types.float64)
_ACROSS_ROWS = _NUMBER(types.int64, _ARRAY, _ARRAY, _ARRAY, _ARRAY, _NUMBER, _NUMBER, _ARRAY)
_ACROSS_DRAWS = _NUMBER(types.int64, _NUMBER, _NUMBER, _NUMBER, _ARRAY, _ARRAY, _ARRAY, _ARRAY, _ARRAY)


class Loops:
    def __init__(self, log_density: Formula, slope: Formula) -> None:
        def rows(n: int, y: Any, size: Any, weight: Any, eta: Any, a: float, b: float, out: Any) -> float:
            total, log_a = 0.0, math.log(a)
            for i in range(n):
                point = Point(y[i], size[i], weight[i], eta[i], a, log_a, b)
                total += log_density(point)
                out[i] = slope(point)
            return total

        def draws(
            n: int, y: float, size: float, weight: float, eta: Any, a: Any, log_a: Any, b: Any, out: Any
        ) -> float:
            for s in range(n):
                out[s] = log_density(Point(y, size, weight, eta[s], a[s], log_a[s], b[s]))
            return 0.0

        def compile_loop(loop: Callable[..., float], signature: Any) -> Any:
            # Numba names symbols and cache files after the function, so each family needs its own name.
            loop.__module__ = log_density.__module__
            loop.__qualname__ = f"{loop.__module__.rpartition('.')[2]}{log_density.__name__}_{loop.__name__}"
            return numba.cfunc(signature, cache=True, **OPTIONS)(loop)

        self._compiled = compile_loop(rows, _ACROSS_ROWS), compile_loop(draws, _ACROSS_DRAWS)
        self.across_rows: int = self._compiled[0].address
        self.across_draws: int = self._compiled[1].address


@intrinsic  # type: ignore[untyped-decorator]
def _call(_context: Any, address: Any, values: Any) -> Any:
    """Call the loop at `address` with a tuple of values, in which arrays stand for their data."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        passed = []
        for position, kind in enumerate(values):
            value = builder.extract_value(arguments[1], position)
            is_array = isinstance(kind, types.Array)
            passed.append(context.make_array(kind)(context, builder, value).data if is_array else value)
        shape = ir.FunctionType(ir.DoubleType(), [value.type for value in passed])
        return builder.call(builder.inttoptr(arguments[0], shape.as_pointer()), passed)

    return types.float64(address, values), generate


class Observed(NamedTuple):
    """The response of some rows, as kernels take it."""

    y: Floats
    size: Floats
    weight: Floats


class Extras(NamedTuple):
    """Draws of the extra parameters. `a` has one row, or with `variance_by` one for each group."""

    a: Floats
    log_a: Floats
    b: Floats
    a_of_row: Ints


@kernel
def log_lik_and_slopes(loop: int, rows: Observed, eta: Floats, a: float, b: float, slopes: Floats) -> float:
    """The log-likelihood without its constant. `slopes` gets its derivative in each row's `eta`."""
    total: float = _call(loop, (len(eta), rows.y, rows.size, rows.weight, eta, a, b, slopes))
    return total


@compiled
def log_lik_of_row(loop: int, rows: Observed, i: int, eta: Floats, extras: Extras, out: Floats) -> None:
    """Row i's log-likelihood at each draw, without its constant."""
    k = extras.a_of_row[i]
    response = rows.y[i], rows.size[i], rows.weight[i]
    _call(loop, (len(eta), *response, eta, extras.a[k], extras.log_a[k], extras.b, out))


@kernel
def log_lik_of_block(loop: int, rows: Observed, first: int, eta: Floats, extras: Extras, out: Floats) -> None:
    """The same for the rows from `first` on; `eta` and `out` are rows × draws."""
    for i in range(len(eta)):
        log_lik_of_row(loop, rows, first + i, eta[i], extras, out[i])


@kernel
def add_log_lik_of_block(
    loop: int, rows: Observed, first: int, eta: Floats, extras: Extras, scratch: Floats, total: Floats
) -> None:
    """Add those rows' log-likelihoods to each draw's `total`."""
    for i in range(len(eta)):
        log_lik_of_row(loop, rows, first + i, eta[i], extras, scratch)
        for s in range(len(total)):
            total[s] += scratch[s]

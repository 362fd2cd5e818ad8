"""exp, log and their relatives, written so that a loop over them compiles to SIMD.

Numba calls the C library once a value, which is several times slower, and these functions are nearly
all of the time of a likelihood. They agree with the C library to about 1e-13.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from postfit_engine.numerics.jit import scalar

LOG_2 = math.log(2)
LOG_2PI = math.log(2 * math.pi)
_TWO_TO_52 = 2.0**52  # adding this leaves a small whole number in the low bits of a float
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ONE_BITS = 0x3FF0000000000000


def _reinterpretation(source: Any, target: Any) -> Any:
    def reinterpret(_context: Any, _value: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(reinterpret)


_bits_of = _reinterpretation(types.float64, types.int64)
_float_of = _reinterpretation(types.int64, types.float64)


@scalar
def exp(x: float) -> float:
    """Saturates near 1e-308 and 1e308."""
    x = -708.0 if x < -708.0 else x
    x = 709.0 if x > 709.0 else x
    power = np.rint(x * (1 / LOG_2))
    r = x - power * LOG_2
    r2 = r * r
    r4 = r2 * r2
    # Taylor's series, grouped so that few operations wait for one another.
    low = (1 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    result: float = (low + r4 * (middle + r4 * high)) * _float_of(_bits_of(power + (_TWO_TO_52 + 1023)) << 52)
    return result


@scalar
def _twice_atanh(f: float) -> float:
    """log((1 + f) / (1 − f)), for |f| up to 0.172."""
    s = f * f
    s2 = s * s
    low = (2 + s * (2 / 3)) + s2 * (2 / 5 + s * (2 / 7))
    high = (2 / 9 + s * (2 / 11)) + s2 * (2 / 13 + s * (2 / 15))
    return f * (low + s2 * s2 * high)


@scalar
def log(x: float) -> float:
    """For positive, normal x; −infinity at zero and below, where a density has no support."""
    shifted = _bits_of(x) + (_ONE_BITS - _SQRT_HALF_BITS)
    power = _float_of(((shifted >> 52) & 0x7FF) | _bits_of(_TWO_TO_52)) - (_TWO_TO_52 + 1023)
    mantissa = _float_of((shifted & 0x000FFFFFFFFFFFFF) + _SQRT_HALF_BITS)
    result: float = power * LOG_2 + _twice_atanh((mantissa - 1) / (mantissa + 1))
    result = result if x < math.inf else x
    return -math.inf if x <= 0 else result


@scalar
def log1p(x: float) -> float:
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded


@scalar
def softplus(x: float) -> float:
    """log(1 + exp(x))."""
    e = exp(-abs(x))
    # 1 + e lies in [1, 2], so one comparison does the range reduction of a logarithm.
    high = e > math.sqrt(2) - 1
    f = (e - (1.0 if high else 0.0)) / (e + (3.0 if high else 2.0))
    return (x if x > 0 else 0.0) + (LOG_2 if high else 0.0) + _twice_atanh(f)


@scalar
def log_gamma(x: float) -> float:
    """For positive x: Stirling's series, after eight steps of the recurrence where x is small."""
    small = x < 8
    z = x + 8 if small else x
    steps = x * (x + 1) * (x + 2) * (x + 3) * (x + 4) * (x + 5) * (x + 6) * (x + 7) if small else 1.0
    r = 1 / z
    s = r * r
    series = 1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188 - s * (691 / 360360)))))
    return (z - 0.5) * log(z) - z + LOG_2PI / 2 + r * series - log(steps)

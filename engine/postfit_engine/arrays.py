"""The kinds of array that the engine passes around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def plain(values: Floats) -> Floats:
    """C-ordered and writable: the one kind of array that kernels are compiled for. Arrow's are read-only."""
    return np.require(values, np.float64, ["C", "W"])

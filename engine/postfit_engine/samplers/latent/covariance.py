"""From a group term's unconstrained hyperparameters to the Cholesky factor of its covariance."""

import math

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.numerics.jit import compiled, kernel


@compiled
def fill_root(theta: Floats, q: int, root: Floats) -> None:
    """`theta` holds q log sds, then the inverse tanh of the partial correlations."""
    position = q
    for i in range(q):
        remaining = math.exp(theta[i])
        for j in range(i):
            root[i, j] = remaining * math.tanh(theta[position])
            remaining /= math.cosh(theta[position])
            position += 1
        root[i, i] = remaining


def covariances(hyper: Floats, first: int, q: int) -> Floats:
    """Draws × q × q, for the term whose hyperparameters begin at row `first`."""
    roots = np.zeros((hyper.shape[1], q, q))
    _fill_roots(np.array(hyper[first:].T, order="C"), roots)
    product: Floats = np.einsum("sik,sjk->sij", roots, roots)
    return product


@kernel
def _fill_roots(thetas: Floats, roots: Floats) -> None:
    for s in range(len(thetas)):
        fill_root(thetas[s], roots.shape[1], roots[s])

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


def covariance_roots(hyper: Floats, first: int, q: int) -> Floats:
    """Draws × q × q, for the term whose hyperparameters begin at row `first`."""
    roots = np.zeros((hyper.shape[1], q, q))
    _fill_roots(np.array(hyper[first:].T, order="C"), roots)
    return roots


def unconstrained(root: Floats) -> Floats:
    """The inverse of `fill_root`, from any root of a covariance."""
    lower = np.transpose(np.linalg.qr(root.T, mode="r"))
    lower *= np.sign(lower.diagonal())
    rows, columns = np.tril_indices(len(lower), -1)
    rest = np.array([np.linalg.norm(lower[i, j + 1 :]) for i, j in zip(rows, columns, strict=True)])
    return np.concatenate([np.log(np.linalg.norm(lower, axis=1)), np.arcsinh(lower[rows, columns] / rest)])


@kernel
def _fill_roots(thetas: Floats, roots: Floats) -> None:
    for s in range(len(thetas)):
        fill_root(thetas[s], roots.shape[1], roots[s])

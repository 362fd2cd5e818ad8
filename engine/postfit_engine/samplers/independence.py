"""The accept-or-reject step of Metropolis–Hastings, for proposals that ignore the chain's state."""

import numpy as np

from postfit_engine.arrays import Floats, Ints
from postfit_engine.numerics.jit import kernel


def walk(log_weights: Floats, rng: np.random.Generator) -> Ints:
    """Which proposal each chain holds at each step, starting from its first.

    `log_weights` is chains × steps of log(target / proposal). The result indexes it flattened.
    """
    held = np.empty(log_weights.shape, np.int64)
    _walk(log_weights, rng.standard_exponential(log_weights.shape), held)
    return held


def acceptance_rate(held: Ints) -> float:
    return float(np.mean(held[:, 1:] != held[:, :-1]))


@kernel
def _walk(log_weights: Floats, slack: Floats, held: Ints) -> None:
    chains, steps = log_weights.shape
    for chain in range(chains):
        current = 0
        for step in range(steps):
            if log_weights[chain, step] + slack[chain, step] > log_weights[chain, current]:
                current = step
            held[chain, step] = chain * steps + current

"""The No-U-Turn sampler on z (Hoffman and Gelman 2014; multinomial, as in Betancourt 2017).

The standard normal part of the target is integrated exactly, as a rotation, and only the correction
is felt as a force. So where the surrogate is good, steps can be long in any number of dimensions.
"""

import math

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.numerics.dense import add_scaled, copy, dot
from postfit_engine.numerics.jit import compiled
from postfit_engine.samplers.latent.arrays import Chain
from postfit_engine.samplers.latent.target import correction, update_gradient

_MOST_DOUBLINGS = 10
_DIVERGENT = 1000.0
LONGEST_STEP = 1.2  # radians: three such steps make a U-turn
_TARGET_ACCEPTANCE = 0.85

# `tree` holds triples of vectors. The two ends of the trajectory are (z, momentum, gradient). A
# finished subtree is (first momentum, last momentum, sum of momenta), and they stack up from _STACK.
_CHOSEN, _WHOLE, _STACK = 2, 3, 4
TREE_SIZE = _STACK + _MOST_DOUBLINGS + 1


@compiled
def _step(chain: Chain, end: Floats, size: float) -> float:
    """Move one end of the trajectory, and return minus its energy."""
    z, momentum, gradient = end[0], end[1], end[2]
    cosine, sine = math.cos(size), math.sin(size)
    for j in range(len(z)):
        kicked = momentum[j] + size / 2 * gradient[j]
        z[j], momentum[j] = z[j] * cosine + kicked * sine, kicked * cosine - z[j] * sine
    copy(chain.state.z, z)
    inner = correction(chain)
    update_gradient(chain)
    copy(gradient, chain.state.gradient)
    add_scaled(momentum, size / 2, gradient)
    return inner - (dot(z, z) + dot(momentum, momentum)) / 2


@compiled
def _join(older: Floats, newer: Floats) -> bool:
    """Merge a subtree into the one before it. True if the whole, or the seam, has turned back."""
    first = last = before_first = before_last = after_first = after_last = 0.0
    for j in range(older.shape[1]):
        before, after, total = older[2, j] + newer[0, j], newer[2, j] + older[1, j], older[2, j] + newer[2, j]
        first += total * older[0, j]
        last += total * newer[1, j]
        before_first += before * older[0, j]
        before_last += before * newer[0, j]
        after_first += after * older[1, j]
        after_last += after * newer[1, j]
        older[1, j], older[2, j] = newer[1, j], total
    return min(first, last, before_first, before_last, after_first, after_last) <= 0


@compiled
def _add_logs(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


@compiled
def transition(
    chain: Chain, tree: Floats, size: float, inner: float, rng: np.random.Generator
) -> tuple[float, int, float, bool]:
    """Returns the correction at the new z, the steps taken, their mean acceptance, and any divergence."""
    state, whole, chosen, candidate = chain.state, tree[_WHOLE], tree[_CHOSEN, 0], tree[_CHOSEN, 1]
    update_gradient(chain)
    for j in range(len(state.z)):
        momentum = rng.standard_normal()
        chosen[j] = whole[0, j] = whole[1, j] = whole[2, j] = momentum
        for side in range(2):
            tree[side, 0, j], tree[side, 1, j], tree[side, 2, j] = state.z[j], momentum, state.gradient[j]
    start = inner - (dot(state.z, state.z) + dot(chosen, chosen)) / 2
    copy(chosen, state.z)
    log_total, steps, acceptance, diverged, stopped = 0.0, 0, 0.0, False, False
    for depth in range(_MOST_DOUBLINGS):
        side = int(rng.random() < 0.5)
        end, log_subtree, height = tree[side], -math.inf, 0
        copy(whole[0], tree[1 - side, 1])
        copy(whole[1], end[1])
        for leaf in range(1, 2**depth + 1):
            log_weight = _step(chain, end, size if side else -size) - start
            steps += 1
            if not log_weight > -_DIVERGENT:
                diverged = stopped = True
                break
            acceptance += math.exp(min(log_weight, 0.0))
            log_subtree = _add_logs(log_subtree, log_weight)
            if log_weight + rng.standard_exponential() > log_subtree:
                copy(candidate, end[0])
            for part in range(3):
                copy(tree[_STACK + height, part], end[1])
            height += 1
            # As in binary counting, each trailing zero of `leaf` completes a subtree.
            count = leaf
            while count % 2 == 0 and not stopped:
                count, height = count // 2, height - 1
                stopped = _join(tree[_STACK + height - 1], tree[_STACK + height])
            if stopped:
                break
        if stopped:
            break
        if log_subtree + rng.standard_exponential() > log_total:
            copy(chosen, candidate)
        log_total = _add_logs(log_total, log_subtree)
        if _join(whole, tree[_STACK]):
            break
    copy(state.z, chosen)
    return correction(chain), steps, acceptance / steps, diverged


@compiled
def adapt(step: Floats, acceptance: float) -> None:
    """Stochastic approximation. `step` is the size, the updates so far, and a running mean of log size."""
    step[1] += 1
    size = step[0] * math.exp(2 * (acceptance - _TARGET_ACCEPTANCE) / step[1] ** 0.6)
    step[0] = min(size, LONGEST_STEP)
    step[2] += (math.log(step[0]) - step[2]) / step[1] ** 0.75

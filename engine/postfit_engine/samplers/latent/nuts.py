"""The No-U-Turn sampler on z (Hoffman and Gelman 2014; multinomial, as in Betancourt 2017).

The standard normal part of the target is integrated exactly, as a rotation, and only the correction
is felt as a force. So where the surrogate is good, steps can be long in any number of dimensions.
"""

import math

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.numerics.dense import copy, dot
from postfit_engine.numerics.elementary import exp
from postfit_engine.numerics.jit import compiled, inlined
from postfit_engine.samplers.latent.arrays import Chain
from postfit_engine.samplers.latent.target import correction, update_gradient

_MOST_DOUBLINGS = 10
_DIVERGENT = 1000.0
LONGEST_STEP = 1.2  # radians: three such steps make a U-turn
_TARGET_ACCEPTANCE = 0.85

# `tree` holds triples of vectors. Points of the trajectory are (z, momentum, gradient). A
# finished subtree is (first momentum, last momentum, sum of momenta), and they stack up from _STACK.
_CHOSEN, _CANDIDATE, _WHOLE, _STACK = 2, 3, 4, 5
TREE_SIZE = _STACK + _MOST_DOUBLINGS + 1


@inlined
def _step(chain: Chain, end: Floats, size: float, cosine: float, sine: float) -> tuple[float, float]:
    """Move one end of the trajectory. Returns the correction there, and the rest of minus the energy."""
    z, momentum, gradient, state = end[0], end[1], end[2], chain.state
    for j in range(len(z)):
        kicked = momentum[j] + size / 2 * gradient[j]
        z[j], momentum[j] = z[j] * cosine + kicked * sine, kicked * cosine - z[j] * sine
        state.z[j] = z[j]
    inner, squares = correction(chain), 0.0
    update_gradient(chain)
    for j in range(len(z)):
        gradient[j] = state.gradient[j]
        momentum[j] += size / 2 * gradient[j]
        squares += z[j] ** 2 + momentum[j] ** 2
    return inner, -squares / 2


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
def transition(
    chain: Chain, tree: Floats, size: float, inner: float, rng: np.random.Generator
) -> tuple[float, int, float, bool]:
    """Takes the state's z and gradient to the next ones, but not its x.

    Returns the correction there, the steps taken, their mean acceptance, and whether one diverged.
    """
    state, whole, chosen, candidate = chain.state, tree[_WHOLE], tree[_CHOSEN], tree[_CANDIDATE]
    for j in range(len(state.z)):
        whole[2, j] = rng.standard_normal()
    for place in range(3):  # both ends, and the point chosen so far
        copy(tree[place, 0], state.z)
        copy(tree[place, 1], whole[2])
        copy(tree[place, 2], state.gradient)
    start = inner - (dot(state.z, state.z) + dot(whole[2], whole[2])) / 2
    cosine, sine, candidate_inner = math.cos(size), math.sin(size), inner
    total, steps, acceptance, diverged, stopped = 1.0, 0, 0.0, False, False
    for depth in range(_MOST_DOUBLINGS):
        side = int(rng.random() < 0.5)
        end, sign, subtree, height = tree[side], 2 * side - 1, 0.0, 0
        copy(whole[0], tree[1 - side, 1])
        copy(whole[1], end[1])
        for leaf in range(1, 2**depth + 1):
            here, rest = _step(chain, end, sign * size, cosine, sign * sine)
            log_weight = here + rest - start
            steps += 1
            if not log_weight > -_DIVERGENT:
                diverged = stopped = True
                break
            weight = exp(min(log_weight, 600.0))
            acceptance, subtree = acceptance + min(weight, 1.0), subtree + weight
            if rng.random() * subtree < weight:
                copy(candidate[0], end[0])
                copy(candidate[2], end[2])
                candidate_inner = here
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
        if rng.random() * total < subtree:
            copy(chosen[0], candidate[0])
            copy(chosen[2], candidate[2])
            inner = candidate_inner
        total += subtree
        if _join(whole, tree[_STACK]):
            break
    copy(state.z, chosen[0])
    copy(state.gradient, chosen[2])
    return inner, steps, acceptance / steps, diverged


@compiled
def adapt(step: Floats, acceptance: float) -> None:
    """Stochastic approximation. `step` is the size, the updates so far, and a running mean of log size."""
    step[1] += 1
    size = step[0] * math.exp(2 * (acceptance - _TARGET_ACCEPTANCE) / step[1] ** 0.6)
    step[0] = min(size, LONGEST_STEP)
    step[2] += (math.log(step[0]) - step[2]) / step[1] ** 0.75

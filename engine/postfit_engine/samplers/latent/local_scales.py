"""Updates of ψ, the variance that the lasso and the horseshoe give each coefficient."""

import math

import numpy as np

from postfit_engine.numerics.hyperprior import log_density
from postfit_engine.numerics.jit import compiled, inlined
from postfit_engine.samplers.latent import system
from postfit_engine.samplers.latent.arrays import Chain
from postfit_engine.samplers.latent.system import LASSO

SMALLEST, LARGEST = 1e-60, 1e60


@compiled
def given_coefficients(chain: Chain, rng: np.random.Generator) -> None:
    prior, local, theta = chain.prior, chain.state.local, chain.state.theta
    beta, unit = chain.state.x[len(chain.state.x) - len(local) :], prior.diagonal[prior.unpenalised :]
    if prior.shrinkage == LASSO:
        _lambda_without_local_scales(chain, rng)
    shrinkage = system.shrinkage_of(prior, theta)
    for j in range(len(local)):
        square = beta[j] ** 2 * unit[j] * shrinkage
        if prior.shrinkage == LASSO:
            drawn = _reciprocal_inverse_gaussian(math.sqrt(square), rng)
        else:
            # Exact for the plain horseshoe, by one auxiliary variable. The slab enters as a Metropolis ratio.
            drawn = (
                square / 2 + rng.standard_exponential() / (1 + 1 / local[j])
            ) / rng.standard_exponential()
            slab = prior.slab_precision / shrinkage
            if rng.random() ** 2 * (1 + slab * local[j]) > 1 + slab * drawn:
                continue
        if SMALLEST < drawn < LARGEST:
            local[j] = drawn


@compiled
def _reciprocal_inverse_gaussian(size: float, rng: np.random.Generator) -> float:
    """One over an inverse Gaussian with mean 1/size and shape 1, in a form that is stable at size 0."""
    half_square = rng.standard_normal() ** 2 / 2
    root = size + half_square + math.sqrt(half_square * (half_square + 2 * size))
    return root if rng.random() * (root + size) <= root else size * size / root


@inlined
def _lambda_without_local_scales(chain: Chain, rng: np.random.Generator) -> None:
    """λ given the coefficients alone, which mixes far better than λ given ψ."""
    prior, theta, count = chain.prior, chain.state.theta, len(chain.state.local)
    k, total = prior.n_extras, 0.0
    for j in range(count):
        total += abs(chain.state.x[len(chain.state.x) - 1 - j]) * math.sqrt(
            prior.diagonal[len(prior.diagonal) - 1 - j]
        )
    value = -math.inf
    for turn in range(6):
        t = theta[k] + min(turn, 1) * 2 / math.sqrt(count) * rng.standard_normal()
        proposed = log_density(prior.densities[k], t) + count * t - total * math.exp(t)
        if prior.bounds[k, 0] < t < prior.bounds[k, 1] and proposed + rng.standard_exponential() > value:
            theta[k], value = t, proposed

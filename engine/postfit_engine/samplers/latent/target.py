"""The log posterior density of θ and z, in two parts."""

import math

import numpy as np

from postfit_engine.families.kernels import log_lik_and_slopes
from postfit_engine.numerics.hyperprior import log_density
from postfit_engine.numerics.jit import inlined, kernel
from postfit_engine.samplers.latent import system
from postfit_engine.samplers.latent.arrays import Chain


@inlined
def marginal(chain: Chain) -> float:
    """log p(θ) and the surrogate's marginal likelihood. Leaves the factor at this θ."""
    prior, theta, total = chain.prior, chain.state.theta, 0.0
    for k in range(len(theta)):
        if not prior.bounds[k, 0] < theta[k] < prior.bounds[k, 1]:
            return -math.inf
        total += log_density(prior.densities[k], theta[k])
    total += system.factorise(chain)
    return total if math.isfinite(total) else -math.inf


@inlined
def correction_at_delta(chain: Chain) -> float:
    """The true log-likelihood less the surrogate's. Leaves its derivative in each row in `slopes`."""
    table, prior, surrogate, state = chain.table, chain.prior, chain.surrogate, chain.state
    delta, slopes, eta = state.delta, state.slopes, chain.factor.row_work
    a = prior.floors[0] + math.exp(state.theta[0]) if prior.n_extras > 0 else 1.0
    b = prior.floors[1] + math.exp(state.theta[1]) if prior.n_extras > 1 else 1.0
    for i in range(len(eta)):
        eta[i] = table.base[i] + delta[i]
    total = log_lik_and_slopes(surrogate.loop, table.observed, eta, a, b, slopes)
    scale = system.scale_of(surrogate, state.theta)
    for i in range(len(eta)):
        bend = surrogate.weight[i] * delta[i]
        total -= scale * (surrogate.slope[i] - bend / 2) * delta[i]
        slopes[i] -= scale * (surrogate.slope[i] - bend)
    return total if math.isfinite(total) else -math.inf


@inlined
def correction(chain: Chain) -> float:
    """The correction at the state's z, which x follows."""
    state = chain.state
    system.colour(chain.pattern, chain.factor, state.z, state.x)
    system.times_design(chain.table, state.x, state.delta)
    return correction_at_delta(chain)


@inlined
def update_gradient(chain: Chain) -> None:
    """Of the correction that was last worked out."""
    system.times_transposed_design(chain.table, chain.state.slopes, chain.state.gradient)
    system.pull_back(chain.pattern, chain.factor, chain.state.gradient)


@kernel
def evaluate(chain: Chain, from_x: bool | np.bool_) -> tuple[float, float]:
    """Both parts of the target. With `from_x` the state's x stays and its z follows, or else the reverse."""
    outer = marginal(chain)
    if outer == -math.inf or chain.surrogate.exact:
        return outer, 0.0
    if from_x:
        system.whiten(chain.pattern, chain.factor, chain.state.x, chain.state.z)
    return outer, correction(chain)

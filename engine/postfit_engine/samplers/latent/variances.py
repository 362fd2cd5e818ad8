"""The update for `variance_by`: a residual variance for each group, σ_j² ~ IG(ν/2, ν s²/2)."""

import math

import numpy as np

from postfit_engine.numerics.dense import fill
from postfit_engine.numerics.elementary import log, log_gamma
from postfit_engine.numerics.hyperprior import log_density
from postfit_engine.numerics.jit import compiled
from postfit_engine.samplers.latent import system
from postfit_engine.samplers.latent.arrays import Chain, Variances

_TRIES = 10


@compiled
def _log_marginal(variances: Variances, nu: float, log_s: float) -> float:
    """Of the residuals, with every σ_j integrated out, and with ν's prior."""
    prior_squares, total = nu * math.exp(2 * log_s), 0.0
    for j in range(len(variances.counts)):
        shape = (nu + variances.counts[j]) / 2
        total += log_gamma(shape) - shape * log(prior_squares + variances.squares[j])
    each = nu / 2 * math.log(prior_squares) - log_gamma(nu / 2)
    return total + len(variances.counts) * each - variances.nu_rate * nu


@compiled
def reweight(chain: Chain, variances: Variances) -> None:
    """Make the likelihood follow the state's ratios."""
    observed, surrogate = chain.table.observed, chain.surrogate
    for i in range(len(surrogate.weight)):
        surrogate.weight[i] = observed.weight[i] / chain.state.ratios[variances.group[i]]
        surrogate.slope[i] = surrogate.weight[i] * (observed.y[i] - chain.table.base[i])
    system.assemble(chain.table, chain.pattern, surrogate)


@compiled
def update(chain: Chain, variances: Variances, rng: np.random.Generator) -> None:
    """ν and s by Metropolis steps of many sizes, so that none needs tuning; then each σ_j exactly."""
    table, prior, state, squares = chain.table, chain.prior, chain.state, variances.squares
    system.times_design(table, state.x, state.delta)
    fill(squares, 0.0)
    for i in range(len(state.delta)):
        residual = table.observed.y[i] - table.base[i] - state.delta[i]
        squares[variances.group[i]] += table.observed.weight[i] * residual**2
    value = -math.inf
    for turn in range(_TRIES + 1):
        nu, log_s = state.nu[0], state.theta[0]
        if turn % 2:
            nu += (1 if rng.random() < 0.5 else -1) * math.floor(variances.nu_max ** (rng.random() ** 1.5))
        elif turn:
            log_s += rng.standard_normal() * 2 ** (3 * rng.random() - 2) / math.sqrt(len(squares))
        if 1 <= nu <= variances.nu_max and prior.bounds[0, 0] < log_s < prior.bounds[0, 1]:
            proposed = _log_marginal(variances, nu, log_s) + log_density(prior.densities[0], log_s)
            if proposed + rng.standard_exponential() > value:
                state.nu[0], state.theta[0], value = nu, log_s, proposed
    nu, square_s = state.nu[0], math.exp(2 * state.theta[0])
    for j in range(len(squares)):
        state.ratios[j] = (nu + squares[j] / square_s) / (
            2 * rng.standard_gamma((nu + variances.counts[j]) / 2)
        )
    reweight(chain, variances)

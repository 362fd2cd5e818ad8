"""Student's t as a normal whose variance has a scale ψ_i ~ IG(ν/2, ν/2) in each row.

Given those scales the surrogate is exact. No fixed surrogate would do, because which rows are outliers can
change from draw to draw.
"""

import math

import numpy as np

from postfit_engine.arrays import Floats, Ints
from postfit_engine.families.kernels import log_lik_and_slopes
from postfit_engine.numerics.hyperprior import log_density
from postfit_engine.numerics.jit import compiled, inlined
from postfit_engine.samplers.latent import system
from postfit_engine.samplers.latent.arrays import Chain, Contests
from postfit_engine.samplers.latent.target import evaluate

SIGMA, NU = 0, 1  # their places in θ


def contests_among(rows: Ints, rivals: Ints, leaps: Floats) -> Contests:
    return Contests(rows, rivals, leaps, best_odds=np.full(len(rows), -np.inf))


@compiled
def update(chain: Chain, root: Floats, rng: np.random.Generator) -> None:
    """`root` is the Cholesky factor of θ's posterior covariance, roughly."""
    table, theta, eta = chain.table, chain.state.theta, chain.factor.row_work
    system.times_design(table, chain.state.x, eta)
    for i in range(len(eta)):
        eta[i] += table.base[i]
    _move_sigma_and_nu(chain, eta, root, rng)
    variance, nu = math.exp(2 * theta[SIGMA]), chain.prior.floors[NU] + math.exp(theta[NU])
    for i in range(len(eta)):
        misfit = table.observed.weight[i] * (table.observed.y[i] - eta[i]) ** 2 / variance
        _set_scale(chain, i, (nu + misfit) / (2 * rng.standard_gamma((nu + 1) / 2)))
    system.assemble(table, chain.pattern, chain.surrogate)


@compiled
def tries(n_rows: int) -> int:
    """At σ and ν in one iteration: more where the rows are so few that each is all but free."""
    return 12 if n_rows < 300 else 5


@inlined
def _move_sigma_and_nu(chain: Chain, eta: Floats, root: Floats, rng: np.random.Generator) -> None:
    """Metropolis steps with the scales integrated out, since they would pin both."""
    prior, state, theta = chain.prior, chain.state, chain.state.theta
    value = -math.inf
    for turn in range(tries(len(eta)) + 1):
        size = min(turn, 1) * 2 ** (2 * rng.random() - 0.5)
        # Under the g prior the coefficients have a say in σ too, and it is left to the slice sampler.
        first = 0.0 if prior.shrinkage == system.SIGMA else rng.standard_normal()
        t_sigma = theta[SIGMA] + size * root[SIGMA, SIGMA] * first
        t_nu = theta[NU] + size * (root[NU, SIGMA] * first + root[NU, NU] * rng.standard_normal())
        bounds = prior.bounds
        if bounds[NU, 0] < t_nu < bounds[NU, 1] and bounds[SIGMA, 0] < t_sigma < bounds[SIGMA, 1]:
            sigma, nu = math.exp(t_sigma), prior.floors[NU] + math.exp(t_nu)
            observed = chain.table.observed
            proposed = log_lik_and_slopes(chain.surrogate.loop, observed, eta, sigma, nu, state.slopes)
            proposed += log_density(prior.densities[SIGMA], t_sigma) + log_density(prior.densities[NU], t_nu)
            if proposed + rng.standard_exponential() > value:
                theta[SIGMA], theta[NU], value = t_sigma, t_nu, proposed


@compiled
def _set_scale(chain: Chain, i: int, scale: float) -> None:
    surrogate, observed = chain.surrogate, chain.table.observed
    surrogate.weight[i] = observed.weight[i] / scale
    surrogate.slope[i] = surrogate.weight[i] * (observed.y[i] - chain.table.base[i])


@compiled
def jump(chain: Chain, contests: Contests, count: int, rng: np.random.Generator) -> None:
    """Metropolis moves between modes, with the latent vector integrated out.

    A row changes from an outlier to a fitted row or back, either alone or by trading scales with its rival.
    """
    given, weight = chain.table.observed.weight, chain.surrogate.weight
    nu = chain.prior.floors[NU] + math.exp(chain.state.theta[NU])
    current, accepted = evaluate(chain, np.False_)[0], True
    for _ in range(count):
        k = int(rng.random() * len(contests.rows))
        row, rival = contests.rows[k], contests.rivals[k]
        own, other, prior_odds = given[row] / weight[row], given[rival] / weight[rival], 0.0
        if rng.random() < 0.5:
            _set_scale(chain, row, other)
            _set_scale(chain, rival, own)
        else:
            leap = (contests.leaps[k] + rng.standard_normal()) * (1 if rng.random() < 0.5 else -1)
            _set_scale(chain, row, own * math.exp(leap))
            prior_odds = -nu / 2 * (leap + (math.exp(-leap) - 1) / own)
        system.assemble(chain.table, chain.pattern, chain.surrogate)
        proposed = evaluate(chain, np.False_)[0]
        contests.best_odds[k] = max(contests.best_odds[k], proposed + prior_odds - current)
        accepted = proposed + prior_odds + rng.standard_exponential() > current
        if accepted:
            current = proposed
        else:
            _set_scale(chain, row, own)
            _set_scale(chain, rival, other)
    if not accepted:
        system.assemble(chain.table, chain.pattern, chain.surrogate)

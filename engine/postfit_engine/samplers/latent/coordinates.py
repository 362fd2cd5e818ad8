"""A second set of coordinates for θ: variances and covariances themselves.

The covariance of the data is linear in these. So where only a sum of variances is known, as with one row
a group, the posterior is a straight ridge here and a sharply bent one in logarithms.
"""

import math

from postfit_engine.arrays import Floats
from postfit_engine.numerics.dense import cholesky, dot
from postfit_engine.numerics.jit import compiled, kernel
from postfit_engine.samplers.latent.arrays import Prior
from postfit_engine.samplers.latent.covariance import fill_root


@compiled
def to_variances(prior: Prior, theta: Floats, out: Floats, work: Floats) -> float:
    """Returns the log Jacobian of the change, up to a constant."""
    total = 0.0
    for k in range(len(prior.variance_powers)):
        out[k] = math.exp(prior.variance_powers[k] * theta[k])
        total += prior.variance_powers[k] * theta[k]
    for term in range(len(prior.terms)):
        q, first = prior.terms[term, 2], prior.terms[term, 3]
        fill_root(theta[first:], q, work)
        position = first + q
        for i in range(q):
            out[first + i] = math.exp(2 * theta[first + i])
            total += (q + 1) * theta[first + i]
            for j in range(i):
                out[position] = dot(work[j][: j + 1], work[i])
                total -= (q - j) * math.log(math.cosh(theta[position]))
                position += 1
    return total


@compiled
def from_variances(prior: Prior, variances: Floats, theta: Floats, work: Floats) -> bool:
    """False where no θ gives these."""
    for k in range(len(prior.variance_powers)):
        if not variances[k] > 0:
            return False
        theta[k] = math.log(variances[k]) / prior.variance_powers[k]
    for term in range(len(prior.terms)):
        q, first = prior.terms[term, 2], prior.terms[term, 3]
        position = first + q
        for i in range(len(work)):
            for j in range(i):
                work[i, j] = variances[position + i * (i - 1) // 2 + j] if i < q else 0.0
            work[i, i] = variances[first + i] if i < q else 1.0
        if not cholesky(work):
            return False
        for i in range(q):
            theta[first + i] = math.log(variances[first + i]) / 2
            for j in range(i):
                rest = work[i][j + 1 : i + 1]
                theta[position] = math.asinh(work[i, j] / math.sqrt(dot(rest, rest)))
                position += 1
    return True


@kernel
def all_to_variances(prior: Prior, thetas: Floats, out: Floats, log_jacobians: Floats, work: Floats) -> None:
    for s in range(len(thetas)):
        log_jacobians[s] = to_variances(prior, thetas[s], out[s], work)

"""Fisher scoring: the maximum of the likelihood or, given a normal prior, of the posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import linalg

from postfit_engine.arrays import Floats
from postfit_engine.model.likelihood import Likelihood
from postfit_engine.run import Run

_MOST_ITERATIONS = 200
_SETTLED = 1e-12  # the squared length of a step, in standard errors
_DIFFERENCE = 1e-3


@dataclass(frozen=True)
class Mode:
    beta: Floats
    t: Floats  # the extra parameters, unconstrained
    log_lik: float  # without its constant
    information: Floats  # about beta, the prior's included
    # Where there is no maximum: the direction in which the coefficients were leaving for infinity.
    runaway: Floats | None = None


def find_mode(
    likelihood: Likelihood, beta: Floats, t: Floats, run: Run, prior: tuple[Floats, Floats] | None = None
) -> Mode:
    """`prior` is the mean and precision of the coefficients; with it, the extras' priors count too."""
    x, p = likelihood.rows.x, len(beta)
    mean, precision = prior or (np.zeros(p), np.zeros((p, p)))
    eta = likelihood.rows.offset + x @ beta
    step = np.ones(p)

    def penalty(at: Floats) -> float:
        return float((at - mean) @ precision @ (at - mean) / 2)

    log_lik, slopes = likelihood.evaluate(eta, t)
    for _ in range(_MOST_ITERATIONS):
        run.progress(0)
        gain = 0.0
        if len(t):
            t, gain = _improve_extras(likelihood, eta, t, with_prior=prior is not None)
            log_lik, slopes = likelihood.evaluate(eta, t)
        information = likelihood.gram(likelihood.weights(eta, t)) + precision
        gradient = slopes @ x - precision @ (beta - mean)
        try:
            step = linalg.cho_solve(linalg.cho_factor(information), gradient)
        except (linalg.LinAlgError, ValueError):
            break
        change = x @ step
        if step @ gradient < _SETTLED and gain < 1e-7:
            # Under separation the gain vanishes while the steps do not.
            if likelihood.family.discrete and prior is None and np.abs(change).max() > 0.01:
                break
            return Mode(beta + step, t, log_lik, information)
        floor = log_lik - penalty(beta) - 1e-13 * (len(eta) + abs(log_lik))
        for share in 0.5 ** np.arange(60):
            log_lik, slopes = likelihood.evaluate(eta + share * change, t)
            if log_lik - penalty(beta + share * step) >= floor:
                break
        beta, eta = beta + share * step, eta + share * change
    return Mode(beta, t, log_lik, information, runaway=step)


def extras_objective(likelihood: Likelihood, eta: Floats, with_prior: bool) -> Callable[[Floats], float]:
    def objective(t: Floats) -> float:
        value = likelihood.evaluate(eta, t)[0]
        if with_prior:
            value += sum(float(hyper.density(t[k : k + 1])[0]) for k, hyper in enumerate(likelihood.extras))
        return value

    return objective


def differences(objective: Callable[[Floats], float], t: Floats) -> tuple[float, Floats, Floats]:
    """The value, gradient and negative Hessian, by finite differences."""
    steps = _DIFFERENCE * np.eye(len(t))
    middle = objective(t)
    up, down = (np.array([objective(t + sign * step) for step in steps]) for sign in (1, -1))
    curvature = np.diag(2 * middle - up - down)
    for i, j in combinations(range(len(t)), 2):
        curvature[i, j] = curvature[j, i] = up[i] + up[j] - middle - objective(t + steps[i] + steps[j])
    return middle, (up - down) / (2 * _DIFFERENCE), curvature / _DIFFERENCE**2


def _improve_extras(likelihood: Likelihood, eta: Floats, t: Floats, with_prior: bool) -> tuple[Floats, float]:
    """One guarded Newton step, and what it gained."""
    objective = extras_objective(likelihood, eta, with_prior)
    value, gradient, curvature = differences(objective, t)
    if not np.isfinite(curvature).all():
        return t, 0.0
    sizes, axes = np.linalg.eigh(curvature)
    step = axes @ np.clip(axes.T @ gradient / np.maximum(np.abs(sizes), 1e-12), -3, 3)
    lower, upper = np.array([hyper.bounds for hyper in likelihood.extras]).T
    for share in 0.25 ** np.arange(5):
        moved = np.clip(t + share * step, lower, upper)
        if (gain := objective(moved) - value) > 0:
            return moved, gain
    return t, 0.0

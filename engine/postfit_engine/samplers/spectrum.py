"""A Gaussian linear model, rotated so that its coefficients are independent given σ and λ.

With the prior whitened and the design's SVD taken, the data say

    target_k = singular_k c_k + border_k α + N(0, σ²),    c_k ~ N(0, 1/κ),

where α is an intercept with a prior of its own, if there is one, and κ is 1, λ², 1/σ² or (flat) 0.
So the marginal likelihood and a draw of the coefficients each cost O(p), whatever the rows.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from postfit_engine.arrays import Floats
from postfit_engine.model.model import Model
from postfit_engine.model.shrinkage import Shrinkage
from postfit_engine.numerics.elementary import LOG_2PI, exp, log
from postfit_engine.numerics.jit import kernel


@dataclass(frozen=True)
class Conditional:
    """The posterior given σ and κ, one column for each pair: α is normal, and so is c given α."""

    intercept_mean: Floats
    intercept_variance: Floats
    mean: Floats  # at α = 0
    slope: Floats  # how much the mean falls for each unit of α
    variance: Floats


class Spectrum:
    def __init__(self, model: Model) -> None:
        self.model, prior, reduction = model, model.prior, model.data.reduction
        self.apart = apart = prior.unpenalised
        self.flat = prior.n_flat > apart
        root = np.ones(len(prior.mean)) if self.flat else prior.root
        # β − prior mean = unwhiten @ (rotation @ c + whatever the data cannot see)
        self._unwhiten = 1 / root[apart:] if root.ndim == 1 else linalg.inv(root[apart:, apart:])
        design = reduction.r[:, apart:]
        design = design * self._unwhiten if root.ndim == 1 else design @ self._unwhiten
        left, singular, right = np.linalg.svd(design, full_matrices=False)
        self.rotation, self.rank = right.T, len(singular)
        border = reduction.r[:, 0] if apart else np.zeros(len(design))
        pair = np.column_stack([border, reduction.target - reduction.r @ prior.mean])
        seen = left.T @ pair
        # What the columns cannot explain adds two equations with a singular value of zero.
        unseen = np.linalg.qr(pair - left @ seen, mode="r") * (len(design) > self.rank)
        self.border, self.target = np.vstack([seen, unseen]).T.copy()
        self.singular = np.concatenate([singular, np.zeros(len(unseen))])
        self.intercept_precision = float(prior.full_root[0, 0] ** 2) if apart else 1.0
        self._constant = model.data.constant + prior.n_flat * LOG_2PI / 2
        self._constant += math.log(self.intercept_precision or 1) / 2

    def unwhiten(self, whitened: Floats) -> Floats:
        if self._unwhiten.ndim == 1:
            return whitened * self._unwhiten[:, None]
        return self._unwhiten @ whitened

    def logs(self, hyper: Floats) -> tuple[Floats, Floats]:
        """log σ and log κ."""
        log_sigma = hyper[0] if self.model.data.extras else np.zeros(hyper.shape[1])
        match self.model.prior.shrinkage:
            case Shrinkage.SIGMA:
                return log_sigma, -2 * log_sigma
            case Shrinkage.RIDGE:
                return log_sigma, 2 * hyper[-1]
            case _:
                return log_sigma, np.zeros(len(log_sigma))

    def log_posterior(self, hyper: Floats) -> Floats:
        """log p(y, hyperparameters), for hyperparameters × points."""
        log_sigma, log_kappa = self.logs(hyper)
        total = self._constant - len(self.model.data.rows) * log_sigma
        equations = self.singular, self.border, self.target, self.intercept_precision
        _add_marginal(*equations, self.flat, log_sigma, log_kappa, np.empty((4, len(total))), total)
        for row, parameter in zip(hyper, self.model.hypers, strict=True):
            total += parameter.density(row)
        total[~np.isfinite(total)] = -np.inf
        return total

    def conditional(self, hyper: Floats) -> Conditional:
        log_sigma, log_kappa = self.logs(hyper)
        sums = np.ones((4, len(log_sigma)))
        equations = self.singular, self.border, self.target, self.intercept_precision
        if self.apart:
            _add_marginal(*equations, self.flat, log_sigma, log_kappa, sums, np.zeros(len(log_sigma)))
        singular, border, target = (values[: self.rank, None] for values in equations[:3])
        noise = np.exp(2 * log_sigma)
        gain = singular**2 + (0 if self.flat else np.exp(log_kappa)) * noise
        np.reciprocal(gain, out=gain)
        slope = singular * border * gain if self.apart else np.zeros((self.rank, 1))
        return Conditional(
            self.apart * sums[3], self.apart / sums[2], singular * target * gain, slope, noise * gain
        )


@kernel
def _add_marginal(
    singular: Floats,
    border: Floats,
    target: Floats,
    intercept_precision: float,
    flat: bool,
    log_sigma: Floats,
    log_kappa: Floats,
    sums: Floats,
    total: Floats,
) -> None:
    """Leaves the precision and the mean of α in the last two rows of `sums`."""
    noise, spread, precision, mean = sums[0], sums[1], sums[2], sums[3]
    points = range(len(total))
    for s in points:
        noise[s], spread[s] = exp(2 * log_sigma[s]), exp(-log_kappa[s])
        precision[s], mean[s] = intercept_precision, 0.0
    for k in range(len(singular)):
        if border[k] != 0:
            for s in points:
                weight = border[k] / (noise[s] + singular[k] ** 2 * spread[s])
                precision[s] += weight * border[k]
                mean[s] += weight * target[k]
    for s in points:
        mean[s] /= precision[s]
        total[s] -= 0.5 * (log(precision[s]) + intercept_precision * mean[s] ** 2)
    for k in range(len(singular)):
        if flat and singular[k] > 0:
            for s in points:
                total[s] += log_sigma[s] - math.log(singular[k])
            continue
        for s in points:
            variance = noise[s] + singular[k] ** 2 * spread[s]
            misfit = (target[k] - border[k] * mean[s]) ** 2 / variance
            total[s] += log_sigma[s] - 0.5 * (log(variance) + misfit)

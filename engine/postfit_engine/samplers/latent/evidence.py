"""log p(y) by bridge sampling, in coordinates where the posterior is close to normal."""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg, special

from postfit_engine.arrays import Bools, Floats
from postfit_engine.model.shrinkage import Shrinkage
from postfit_engine.numerics import bridge
from postfit_engine.numerics.elementary import LOG_2PI
from postfit_engine.run import Run, spans
from postfit_engine.samplers.base import Evidence
from postfit_engine.samplers.latent.arrays import Trace
from postfit_engine.samplers.latent.revisit import log_targets
from postfit_engine.samplers.latent.runner import Runner


def bridged_evidence(
    runner: Runner, draws: Trace, run: Run, region: Callable[[Trace], Bools] | None = None
) -> Evidence:
    """Half the draws fit a normal proposal, and the other half are bridged to it. `draws.x` is overwritten.

    With a `region` that holds all the draws, the integral is over that alone.
    """
    coordinates = _Coordinates(runner)
    at_draws = coordinates.log_target(draws, False, run.between(0, 0.5))
    points, half = coordinates.of(draws), len(at_draws) // 2
    proposal = _Normal(points[:half], dense=len(runner.chain.state.theta))
    proposed = proposal.draw(len(points), runner.rng)
    visited = coordinates.trace_of(proposed)
    at_proposed = coordinates.log_target(visited, True, run.between(0.5, 1))
    if region is not None:
        at_proposed[~region(visited)] = -np.inf
    first = at_draws[half:] - proposal.log_density(points[half:])
    return Evidence(*bridge.log_ratio(first, at_proposed - proposal.log_density(proposed)))


class _Coordinates:
    """θ, the local scales as normal scores of their prior, each log σ_j², and z unless it integrates out."""

    def __init__(self, runner: Runner) -> None:
        self.runner, state = runner, runner.chain.state
        self.lasso = runner.layout.model.prior.shrinkage == Shrinkage.LASSO
        self.cuts = np.cumsum([len(state.theta), len(state.local), len(state.ratios)])

    def of(self, trace: Trace) -> Floats:
        log_variances = np.log(trace.ratios) + 2 * trace.theta[:, :1] if trace.ratios.size else trace.ratios
        z = trace.x[:, :0] if self.runner.layout.exact else trace.x
        return np.hstack([trace.theta, self._scores(trace.local), log_variances, z])

    def trace_of(self, points: Floats) -> Trace:
        theta, scores, ratios, z = (np.array(part, order="C") for part in np.split(points, self.cuts, axis=1))
        local = (
            -2 * special.log_ndtr(scores) if self.lasso else np.tan(math.pi / 2 * special.ndtr(scores)) ** -2
        )
        ratios = np.exp(ratios - 2 * theta[:, :1]) if ratios.size else ratios
        return Trace(theta, z, local, ratios, np.zeros((len(points), 0)))

    def _scores(self, local: Floats) -> Floats:
        if self.lasso:
            scores: Floats = special.ndtri_exp(-local / 2)
        else:
            scores = special.ndtri(2 / math.pi * np.arctan(local**-0.5))
        return scores

    def log_target(self, trace: Trace, whitened: bool, run: Run) -> Floats:
        runner, costs, out = self.runner, self.runner.layout.costs, np.empty(len(trace.theta))
        for part in spans(len(out), int(0.1 / (costs.factorise + costs.gradient))):
            run.progress(part.start / len(out))
            log_targets(runner.chain, runner.variances, Trace(*(a[part] for a in trace)), whitened, out[part])
        out -= np.sum(self._scores(trace.local) ** 2 + LOG_2PI, axis=1) / 2
        return np.nan_to_num(out + self._log_prior_of_ratios(trace.ratios), nan=-np.inf, neginf=-np.inf)

    def _log_prior_of_ratios(self, ratios: Floats) -> Floats:
        """Of their logarithms, with ν summed out."""
        variances, total = self.runner.variances, np.zeros(len(ratios))
        if not ratios.size:
            return total
        half_nu = np.arange(1, variances.nu_max + 1) / 2
        log_prior = special.log_softmax(-2 * variances.nu_rate * half_nu)
        log_prior += ratios.shape[1] * (half_nu * np.log(half_nu) - special.gammaln(half_nu))
        spread = np.sum(np.log(ratios) + 1 / ratios, axis=1)
        for part in spans(len(ratios), (1 << 20) // len(half_nu)):
            total[part] = special.logsumexp(log_prior - spread[part, None] * half_nu, axis=1)
        return total


class _Normal:
    """Correlated in the first `dense` coordinates, and independent in the rest."""

    def __init__(self, points: Floats, dense: int) -> None:
        self.mean, self.sd, self.dense = points.mean(axis=0), points.std(axis=0) + 1e-12, dense
        standard = (points[:, :dense] - self.mean[:dense]) / self.sd[:dense]
        self.root = np.linalg.cholesky(standard.T @ standard / len(points) + 1e-6 * np.eye(dense))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        standard = rng.standard_normal((size, len(self.mean)))
        standard[:, : self.dense] = standard[:, : self.dense] @ self.root.T
        points: Floats = self.mean + self.sd * standard
        return points

    def log_density(self, points: Floats) -> Floats:
        standard = (points - self.mean) / self.sd
        standard[:, : self.dense] = standard[:, : self.dense] @ linalg.inv(self.root).T
        log_volume = np.log(self.sd).sum() + np.log(np.diag(self.root)).sum()
        density: Floats = -log_volume - np.sum(standard**2 + LOG_2PI, axis=1) / 2
        return density

"""Independence Metropolis–Hastings from the Laplace approximation, with heavy tails.

The proposals do not depend on the chain, so all are scored at once.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from postfit_engine.arrays import Floats
from postfit_engine.model.model import Model
from postfit_engine.numerics.elementary import LOG_2PI
from postfit_engine.numerics.psis import pareto_smoothed
from postfit_engine.run import Run, spans
from postfit_engine.samplers import independence
from postfit_engine.samplers.approximation import SEVERAL_MODES, log_posterior, normal_approximation
from postfit_engine.samplers.base import Evidence, Sample, Sampler, check_resolvable, pass_work
from postfit_engine.spec.model import SamplerSpec

_TAIL_FREEDOM = 4
_PILOT = 128
_GOOD, _HOPELESS = 0.75, 0.08  # importance-sampling efficiency: no need, and no use, to refit the proposal


@dataclass(frozen=True)
class Proposal:
    """A normal distribution mixed with a Student t, whose tails cover what the normal misses."""

    centre: Floats
    root: Floats
    heavy_share: float

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Points, and the log density at each."""
        d, nu = len(self.centre), _TAIL_FREEDOM
        standard = rng.standard_normal((d, size))
        heavy = np.flatnonzero(rng.random(size) < self.heavy_share)
        standard[:, heavy] *= np.sqrt(nu / rng.chisquare(nu, len(heavy)))
        radius = np.sum(standard**2, axis=0)
        normal = math.log1p(-self.heavy_share) - (d * LOG_2PI + radius) / 2
        student = math.log(self.heavy_share) + gammaln((nu + d) / 2) - gammaln(nu / 2)
        student -= d / 2 * math.log(nu * math.pi) + (nu + d) / 2 * np.log1p(radius / nu)
        log_density = np.logaddexp(normal, student) - np.linalg.slogdet(self.root)[1]
        return self.centre[:, None] + self.root @ standard, log_density


class LaplaceSampler(Sampler):
    name = "laplace"

    def __init__(self, model: Model, spec: SamplerSpec, rng: np.random.Generator, run: Run) -> None:
        super().__init__(model, spec, rng)
        approximation = normal_approximation(model, run)
        self.proposal = Proposal(approximation.mode, approximation.root, heavy_share=0.05)
        self.flaw = SEVERAL_MODES if approximation.has_rivals else None
        points, log_weights = self._propose(_PILOT, run.between(0, 0.2))
        check_resolvable(float(log_weights.max()))
        if _HOPELESS < _efficiency(log_weights) < _GOOD:
            points, log_weights = self._refit_proposal(points, log_weights, run.between(0.2, 1))
        self.efficiency = _efficiency(log_weights)
        # Resampled from the pilot, the chains start as good as warmed up.
        starts = rng.choice(len(log_weights), spec.chains, p=_normalised(log_weights))
        self._current, self._current_weight = points[:, starts], log_weights[starts]
        self._log_weights = log_weights

    def _propose(self, size: int, run: Run) -> tuple[Floats, Floats]:
        points, log_proposal = self.proposal.draw(size, self.rng)
        self.work += size * (pass_work(self.model) + 2e-8 * len(points))
        return points, log_posterior(self.model, points, run) - log_proposal

    def _refit_proposal(self, points: Floats, log_weights: Floats, run: Run) -> tuple[Floats, Floats]:
        """Skew moves the mass off the mode. Follow it, as far as weighted draws can tell where it went."""
        d = len(points)
        self.proposal = Proposal(self.proposal.centre, self.proposal.root, heavy_share=0.25)
        for turn in range(2):
            points, log_weights = self._propose(1000, run.between(turn / 2, (turn + 1) / 2))
            weights = _normalised(log_weights)
            effective = 1 / (weights @ weights)
            standard = np.linalg.solve(self.proposal.root, points - self.proposal.centre[:, None])
            shift = standard @ weights
            deviations = standard - shift[:, None]
            trust = effective / (effective + 2 * d * d)
            covariance = trust * (deviations * weights) @ deviations.T + (1 - trust) * np.eye(d)
            centre = self.proposal.centre + self.proposal.root @ shift * effective / (effective + d)
            self.proposal = Proposal(centre, self.proposal.root @ np.linalg.cholesky(covariance), 0.25)
        return self._propose(2 * _PILOT, run.between(1, 1))

    def draw(self, thin: int, run: Run) -> Sample:
        chains, warmup, d = self.spec.chains, self.spec.warmup or 0, len(self._current)
        steps = warmup + thin * self.spec.draws
        kept, accepted = [], 0.0
        for part in spans(steps, max(64, min(8192, (1 << 23) // max(d, 1)) // chains)):
            length = part.stop - part.start
            points, fresh = self._propose(chains * length, run.between(part.start / steps, part.stop / steps))
            points = np.concatenate([self._current[:, :, None], points.reshape(d, chains, length)], axis=2)
            log_weights = np.column_stack([self._current_weight, fresh.reshape(chains, length)])
            held = independence.walk(log_weights, self.rng)
            points = points.reshape(d, log_weights.size)
            self._current, self._current_weight = points[:, held[:, -1]], log_weights.ravel()[held[:, -1]]
            done = np.arange(part.start, part.stop) + 1 - warmup
            kept.append(points[:, held[:, 1:][:, (done > 0) & (done % thin == 0)]])
            accepted += independence.acceptance_rate(held) * length
            if part.start == 0:
                self._log_weights = fresh
        draws = np.concatenate(kept, axis=2).reshape(d, chains * self.spec.draws)
        draws, p = np.ascontiguousarray(draws), len(self.model.prior.mean)
        return Sample(
            draws[:p], draws[p:], warmup, thin, accepted / steps, trouble=self.flaw or self._trouble()
        )

    def _trouble(self) -> str | None:
        """A chain that has not yet met a region its proposal starves looks healthy. The weights do not."""
        weights = _normalised(self._log_weights)
        if weights.max() * len(weights) > 20 and pareto_smoothed(-self._log_weights[None])[1][0] > 0.6:
            return "the Laplace proposal does not cover the posterior's tails"
        return None

    def evidence(self, sample: Sample, run: Run) -> Evidence:
        weights = np.exp(self._log_weights - self._log_weights.max())
        error = weights.std() / weights.mean() / math.sqrt(len(weights))
        return Evidence(float(self._log_weights.max() + np.log(weights.mean())), float(error))


def _normalised(log_weights: Floats) -> Floats:
    weights = np.exp(np.fmax(log_weights - log_weights.max(), -700))
    normalised: Floats = weights / weights.sum()
    return normalised


def _efficiency(log_weights: Floats) -> float:
    weights = _normalised(log_weights)
    return float(1 / (weights @ weights) / len(weights))

"""Metropolis–Hastings whose proposal is one weighted least-squares step (Gamerman 1997).

From far out in a skewed posterior that step overshoots, so on its own the chain seldom goes there, and
nothing shows it. A random-walk step after each one reaches the tails.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from postfit_engine.arrays import Floats
from postfit_engine.model.model import Model
from postfit_engine.model.scoring import extras_objective
from postfit_engine.run import Run
from postfit_engine.samplers.approximation import SEVERAL_MODES, normal_approximation
from postfit_engine.samplers.base import Evidence, Sample, Sampler, pass_work
from postfit_engine.samplers.laplace import LaplaceSampler
from postfit_engine.spec.model import SamplerSpec

_DEFAULT_WARMUP = 100


class _Step(NamedTuple):
    """A value of the coefficients, and the normal proposal that starts from it."""

    beta: Floats
    log_posterior: float
    mean: Floats
    root: Floats  # upper triangular, of the precision

    def log_proposal(self, beta: Floats) -> float:
        standard = self.root @ (beta - self.mean)
        return float(np.log(self.root.diagonal()).sum() - standard @ standard / 2)


class GamermanSampler(Sampler):
    name = "gamerman"

    def __init__(self, model: Model, spec: SamplerSpec, rng: np.random.Generator, run: Run) -> None:
        super().__init__(model, spec, rng)
        self._likelihood, self._precision = model.data.likelihood, model.prior.precision()
        approximation = normal_approximation(model, run)
        mode, root = approximation.mode, approximation.root
        self.flaw = SEVERAL_MODES if approximation.has_rivals else None
        p = len(model.prior.mean)
        self._walk_root, self._extras_root = 2.4 / math.sqrt(max(p, 1)) * root[:p, :p], 2 * root[p:, p:]
        self._states = [mode + root @ rng.standard_normal(len(mode)) for _ in range(spec.chains)]
        self._states = [mode if self._step_from(at[:p], at[p:]) is None else at for at in self._states]

    def _step_from(self, beta: Floats, t: Floats) -> _Step | None:
        likelihood, x = self._likelihood, self._likelihood.rows.x
        eta = likelihood.rows.offset + x @ beta
        log_lik, slopes = likelihood.evaluate(eta, t)
        root, failed = lapack.dpotrf(likelihood.gram(likelihood.weights(eta, t)) + self._precision)
        if failed or not math.isfinite(log_lik):
            return None
        away = beta - self.model.prior.mean
        pull = self._precision @ away
        return _Step(
            beta, log_lik - float(away @ pull) / 2, beta + lapack.dpotrs(root, slopes @ x - pull)[0], root
        )

    def _update_extras(self, beta: Floats, t: Floats) -> Floats:
        """Random-walk Metropolis, as the weighted least-squares step knows only the coefficients."""
        rows = self._likelihood.rows
        objective = extras_objective(self._likelihood, rows.offset + rows.x @ beta, with_prior=True)
        value = objective(t)
        for _ in range(3):
            moved = t + self._extras_root @ self.rng.standard_normal(len(t))
            if (proposed := objective(moved)) + self.rng.standard_exponential() > value:
                t, value = moved, proposed
        return t

    def draw(self, thin: int, run: Run) -> Sample:
        spec, p = self.spec, len(self.model.prior.mean)
        warmup = _DEFAULT_WARMUP if spec.warmup is None else spec.warmup
        steps, accepted = warmup + thin * spec.draws, 0
        draws = np.empty((len(self._states[0]), spec.chains, spec.draws))
        for chain, state in enumerate(self._states):
            beta, t = state[:p], state[p:]
            here = self._step_from(beta, t)
            for step in range(steps):
                run.progress((chain + step / steps) / spec.chains)
                if len(t):
                    t = self._update_extras(beta, t)
                    here = self._step_from(beta, t)
                if here is not None:
                    moved = self._move(here, t)
                    accepted += moved is not here
                    here = self._walk(moved, t)
                    beta = here.beta
                if step >= warmup:
                    draws[:, chain, (step - warmup) // thin] = np.concatenate([beta, t])
            self._states[chain] = np.concatenate([beta, t])
        self.work += spec.chains * steps * (1e-4 + pass_work(self.model) * (5 + p)) * (2 + 2 * len(t))
        flat = draws.reshape(len(draws), -1)
        return Sample(flat[:p], flat[p:], warmup, thin, accepted / (spec.chains * steps), trouble=self.flaw)

    def _move(self, here: _Step, t: Floats) -> _Step:
        noise = lapack.dtrtrs(here.root, self.rng.standard_normal(len(here.beta)))[0]
        if (there := self._step_from(here.mean + noise, t)) is None:
            return here
        # The proposal is not symmetric. Without this ratio the posterior comes out too narrow.
        hastings = there.log_proposal(here.beta) - here.log_proposal(there.beta)
        log_ratio = there.log_posterior - here.log_posterior + hastings
        return there if log_ratio + self.rng.standard_exponential() > 0 else here

    def _walk(self, here: _Step, t: Floats) -> _Step:
        there = self._step_from(here.beta + self._walk_root @ self.rng.standard_normal(len(here.beta)), t)
        if there is None or there.log_posterior + self.rng.standard_exponential() < here.log_posterior:
            return here
        return there

    def evidence(self, sample: Sample, run: Run) -> Evidence:
        importance = LaplaceSampler(self.model, SamplerSpec(), self.rng, run.between(0, 0.2))
        return importance.evidence(importance.draw(1, run.between(0.2, 1)), run)

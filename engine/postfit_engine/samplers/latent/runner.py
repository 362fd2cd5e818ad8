"""Drives one chain from Python, in stretches short enough to report progress and to be stopped."""

import math
from copy import deepcopy

import numpy as np

from postfit_engine.model.shrinkage import Shrinkage
from postfit_engine.run import Run
from postfit_engine.samplers.latent import nuts
from postfit_engine.samplers.latent.arrays import Chain, Tally, Trace, Tuning
from postfit_engine.samplers.latent.chain import advance
from postfit_engine.samplers.latent.setup import Layout

_STRETCH = 0.15  # work between two reports


class Runner:
    def __init__(self, layout: Layout, chain: Chain, tuning: Tuning, rng: np.random.Generator) -> None:
        self.layout, self.chain, self.tuning, self.rng = layout, chain, tuning, rng
        self.variances = layout.new_variances()
        self.work = 0.0
        costs = layout.costs
        self.iteration_work = 10 * (len(chain.state.theta) + 1) * costs.factorise + 30 * costs.gradient

    def fork(self, rng: np.random.Generator) -> "Runner":
        """Another chain at the same point, sharing whatever no update writes to."""
        surrogate = deepcopy(self.chain.surrogate) if len(self.chain.state.ratios) else self.chain.surrogate
        chain = self.layout.new_chain(surrogate)._replace(state=deepcopy(self.chain.state))
        other = Runner(self.layout, chain, deepcopy(self.tuning), rng)
        other.iteration_work = self.iteration_work
        return other

    def advance(self, first: int, last: int, thin: int, trace: Trace, run: Run) -> Tally:
        total, position = np.zeros(len(Tally._fields)), first
        while position < last:
            run.progress((position - first) / (last - first))
            end = min(last, position + math.ceil(_STRETCH / self.iteration_work))
            tally = advance(self.chain, self.variances, self.tuning, position, end, thin, trace, self.rng)
            work = self._work_of(tally, end - position)
            self.work, self.iteration_work = self.work + work, work / (end - position)
            total, position = total + tally, end
        return Tally(*total.tolist())

    def _work_of(self, tally: Tally, iterations: int) -> float:
        costs = self.layout.costs
        each = (
            costs.solve + self.tuning.sweeps * costs.sweep + bool(len(self.variances.counts)) * costs.assemble
        )
        factorise = costs.factorise + (not self.layout.exact) * costs.gradient
        return iterations * each + tally.factorisations * factorise + tally.gradients * costs.gradient


def initial_tuning(layout: Layout, chain: Chain) -> Tuning:
    costs, state = layout.costs, chain.state
    d = len(state.theta)
    others = costs.solve if layout.exact else 4 * costs.gradient
    # Cheap updates are repeated until they cost about what the dear ones do.
    sweeps = 0
    if len(state.local):
        lasso = layout.model.prior.shrinkage == Shrinkage.LASSO
        sweeps = min(
            4 if lasso else 32, int((1 if lasso else 3) * (costs.factorise + others) / costs.sweep + 0.6)
        )
    every = 1
    if costs.factorise > 1e-3 and not len(state.ratios):
        every = 3 if sweeps > 8 else 1 if sweeps else int(np.clip(costs.factorise / (3 * others), 1, 3))
    return Tuning(
        centres=np.zeros((2, d)),
        roots=np.zeros((2, d, d)),
        references=0,
        trusted=False,
        widths=np.ones(d),
        powers=np.zeros(d),
        hyper_steps=(d + 3) // 4,
        hyper_every=every,
        sweeps=sweeps,
        step=np.array([0.5, 0.0, 0.0]),
        adapting=True,
        hyper_work=np.zeros((5, d)),
        tree=np.zeros((0 if layout.exact else nuts.TREE_SIZE, 3, len(state.z))),
    )

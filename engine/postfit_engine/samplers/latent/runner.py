"""Drives one chain from Python, in stretches short enough to report progress and to be stopped."""

import math
from copy import deepcopy

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.model.shrinkage import Shrinkage
from postfit_engine.run import Run
from postfit_engine.samplers.latent import nuts, row_scales
from postfit_engine.samplers.latent.arrays import Chain, Contests, Tally, Trace, Tuning
from postfit_engine.samplers.latent.chain import advance
from postfit_engine.samplers.latent.setup import Layout

_STRETCH = 0.15  # work between two reports
_JUMP_WORK = 1e-4  # in one iteration; each jump is a pass over the rows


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

    def switch_to_row_scales(self, contests: Contests, theta: Floats) -> None:
        """Go on by Gibbs sampling, from the same point. `theta` has draws to size its slices by."""
        chain, tuning = self.chain, self.tuning
        self.chain = chain._replace(surrogate=self.layout.new_surrogate()._replace(exact=True))
        jumps = min(len(contests.rows), int(np.clip(_JUMP_WORK / self.layout.costs.assemble, 1, 4)))
        self.tuning = tuning._replace(
            has_row_scales=True, contests=contests, jumps=jumps, references=0, trusted=False
        )
        self.size_slices(theta)

    def size_slices(self, theta: Floats) -> None:
        """For moves along the axes alone, which leave ν to the row scales' update."""
        self.tuning.powers[:], self.tuning.widths[:] = 0, 3 * theta.std(axis=0) + 1e-3
        self.tuning.widths[row_scales.NU] = 0
        self.tuning.roots[0] = np.linalg.cholesky(np.cov(theta.T) + 1e-8 * np.eye(theta.shape[1]))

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
        if self.tuning.has_row_scales:
            jumps = self.tuning.jumps
            each += (
                (1 + row_scales.tries(len(self.layout.table.base))) * costs.gradient
                + costs.assemble
                + (jumps + bool(jumps)) * (costs.assemble + costs.factorise)
            )
        factorise = costs.factorise + (not self.chain.surrogate.exact) * costs.gradient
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
        has_row_scales=False,
        jumps=0,
        contests=row_scales.contests_among(
            rows=np.zeros(0, np.int64), rivals=np.zeros(0, np.int64), leaps=np.zeros(0)
        ),
    )

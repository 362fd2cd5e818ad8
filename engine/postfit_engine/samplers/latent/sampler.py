"""Runs the chains, and turns their traces into a sample."""

from dataclasses import replace
from functools import partial

import numpy as np

from postfit_engine.arrays import Ints
from postfit_engine.model.model import Model
from postfit_engine.run import Run, spans
from postfit_engine.samplers.base import Evidence, Integrated, Integrator, Sample, Sampler
from postfit_engine.samplers.latent import lines, revisit
from postfit_engine.samplers.latent.arrays import Tally, Trace
from postfit_engine.samplers.latent.evidence import bridged_evidence
from postfit_engine.samplers.latent.setup import Layout, new_trace
from postfit_engine.samplers.latent.tuning import retune, scatter, tune
from postfit_engine.spec.model import SamplerSpec

_DIVERGENT_SHARE = 0.002  # of the iterations; beyond this, a region may be going unvisited
_THREADS_PAY_FROM = 0.02  # work for one chain
_FEWEST_STATES = 100


class LatentSampler(Sampler):
    def __init__(self, model: Model, spec: SamplerSpec, rng: np.random.Generator, run: Run) -> None:
        super().__init__(model, spec, rng)
        exact = model.data.family.normal and spec.method != "nuts"
        self.name = "collapsed_gibbs" if exact else "nuts"
        self.layout = Layout(model, exact, run)
        self._pilot, window = tune(self.layout, rng, run)
        self._runners = [self._pilot.fork(own) for own in rng.spawn(spec.chains)]
        for runner, start in zip(
            self._runners, np.arange(spec.chains) * len(window.x) // spec.chains, strict=True
        ):
            scatter(runner, Trace(*(values[start] for values in window)))
        self.work, self._last_theta = self._pilot.work, window.theta

    def draw(self, thin: int, run: Run) -> Sample:
        spec, state = self.spec, self._pilot.chain.state
        usual = 150 if len(state.local) or len(state.ratios) else 30
        warmup = usual * min(thin, 10) if spec.warmup is None else spec.warmup
        if thin > spec.thin:  # the last run fell short, so learn from it and use every kind of move
            retune(self._runners, self._last_theta)
        trace, done = new_trace(state, spec.chains * spec.draws), np.zeros(spec.chains)

        def run_chain(k: int) -> Tally:
            def progress(fraction: float) -> None:
                done[k] = fraction
                run.progress(float(done.mean()))

            own = Trace(*(values[k * spec.draws : (k + 1) * spec.draws] for values in trace))
            reporting, share = replace(run, progress=progress), warmup / (warmup + thin * spec.draws)
            self._runners[k].advance(-warmup, 0, thin, own, reporting.between(0, share))
            return self._runners[k].advance(0, thin * spec.draws, thin, own, reporting.between(share, 1))

        long = self._pilot.iteration_work * thin * spec.draws > _THREADS_PAY_FROM
        tallies = Run(threads=run.threads if long else 1).map(run_chain, range(spec.chains))
        self.work = self._pilot.work + sum(runner.work for runner in self._runners)
        tally, iterations = Tally(*np.sum(tallies, axis=0).tolist()), len(trace.x) * thin
        trouble = None
        if tally.divergences > _DIVERGENT_SHARE * iterations:
            trouble = f"{tally.divergences:.0f} of {iterations} NUTS trajectories diverged"
            for runner in self._runners:
                runner.tuning.step[0] /= 2
        self._last_theta = trace.theta
        hyper, by_group = np.ascontiguousarray(trace.theta.T), bool(len(state.ratios))
        return Sample(
            latent=self.layout.to_latent(trace.x),
            hyper=hyper,
            warmup=warmup,
            thin=thin,
            acceptance_rate=None if self.layout.exact else tally.acceptance / iterations,
            divergences=int(tally.divergences),
            trouble=trouble,
            local_scales=trace.local.T,
            group_sigmas=np.ascontiguousarray(np.sqrt(trace.ratios.T) * np.exp(hyper[0]))
            if by_group
            else None,
            group_nu=trace.nu[:, 0] if by_group else None,
        )

    def _revisit_work(self) -> float:
        costs = self.layout.costs
        reweighting = bool(len(self._pilot.chain.state.ratios)) * costs.assemble
        return costs.factorise + reweighting + (costs.solve if self.layout.exact else costs.gradient)

    def _evidence_draws(self) -> int:
        state = self._pilot.chain.state
        return (
            4000
            if len(state.local) or len(state.ratios) or (len(state.z) > 50 and not self.layout.exact)
            else 600
        )

    def evidence(self, sample: Sample, run: Run) -> Evidence:
        draws = self.layout.states(sample, self._evidence_draws(), with_latent=not self.layout.exact)
        return bridged_evidence(self._pilot, draws, run)

    def evidence_work(self) -> float:
        return 2 * self._evidence_draws() * self._revisit_work()

    def integrators(self) -> list[Integrator]:
        if self.layout.exact:
            return [partial(self._integrated_exactly, draws) for draws in (200, 2000)]
        if self.model.data.error_covariance is not None:
            return []
        thorough = partial(lines.along_influence, self._pilot)
        if self.model.groups:
            return [partial(lines.along_group_effects, self.model), thorough]
        # The first integrator also gets the rows that are merely doubtful, which are not worth a long wait.
        return [lambda sample, rows, budget, run: thorough(sample, rows, budget / 8, run), thorough]

    def _integrated_exactly(
        self, wanted: int, sample: Sample, rows: Ints, budget: float, run: Run
    ) -> Integrated:
        each_row, each_state = 5e-8 + 3e-10 * self.layout.tail**2 + 2e-9 * self.layout.p, self._revisit_work()
        # Few draws suffice, as these values vary little; spend on more only while it stays cheap.
        count = int(np.clip(max(0.05 * self.work, 3e-3) / (each_state + each_row * len(rows)), wanted, 4000))
        count = max(_FEWEST_STATES, min(count, int(budget / (each_state + each_row * len(rows)))))
        affordable = int(max(budget / count - each_state, each_state) / each_row)
        states, rows = self.layout.states(sample, count, with_latent=False), rows[:affordable]
        pilot, count = self._pilot, len(states.theta)
        data = self.model.data
        scored = (
            self.layout.table if data.error_covariance is None else self.layout.table_of(data.scored_rows)
        )
        for block in spans(len(rows), (1 << 24) // count):
            chosen = np.sort(rows[block])
            out = np.empty((count, len(chosen)))
            for part in spans(count, int(0.1 / (each_state + each_row * len(chosen)))):
                run.progress((block.start + len(chosen) * part.start / count) / len(rows))
                own = Trace(*(values[part] for values in states))
                revisit.leave_one_out(pilot.chain, pilot.variances, own, scored, chosen, out[part])
            yield chosen, np.ascontiguousarray(out.T)

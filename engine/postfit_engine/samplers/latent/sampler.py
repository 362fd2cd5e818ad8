"""Runs the chains, and turns their traces into a sample."""

from functools import partial

import numpy as np

from postfit_engine.arrays import Ints
from postfit_engine.model.model import Model
from postfit_engine.run import Run, spans
from postfit_engine.samplers.approximation import SEVERAL_MODES
from postfit_engine.samplers.base import Evidence, Integrated, Integrator, Sample, Sampler
from postfit_engine.samplers.latent import lines, mixture, revisit
from postfit_engine.samplers.latent.arrays import Tally, Trace
from postfit_engine.samplers.latent.chains import Chains
from postfit_engine.samplers.latent.evidence import bridged_evidence
from postfit_engine.samplers.latent.modes import contests_of, find_modes
from postfit_engine.samplers.latent.setup import Layout
from postfit_engine.spec.model import SamplerSpec

_DIVERGENT_SHARE = 0.002  # of the iterations; beyond this, a region may be going unvisited
_FEWEST_STATES = 100


class LatentSampler(Sampler):
    def __init__(self, model: Model, spec: SamplerSpec, rng: np.random.Generator, run: Run) -> None:
        super().__init__(model, spec, rng)
        exact = model.data.family.normal and spec.method != "nuts"
        by_row_scales = model.data.family.heavy_tailed and spec.method != "nuts"
        self.name = "collapsed_gibbs" if exact or by_row_scales else "nuts"
        self.layout = Layout(model, exact, run)
        search = find_modes(self.layout, rng, run)
        # With several modes, a chain that started far out could land in the wrong one.
        spread = 2.0 if len(search.modes) == 1 else 1.0
        self._by_mode = [Chains(mode.pilot, mode.window, spec.chains, spread) for mode in search.modes]
        self._pilot, self.work = search.modes[0].pilot, search.work
        self._regions = mixture.Regions(self.layout, [mode.window for mode in search.modes])
        self._rough_shares = search.shares
        self._evidence_of_modes: Evidence | None = None
        if model.data.family.heavy_tailed:
            contests = contests_of(search.modes, run.between(1, 1))
            for chains in self._by_mode if by_row_scales else ():
                chains.switch_to_row_scales(contests)
            self.flaw = SEVERAL_MODES if len(contests.rows) and not by_row_scales else None

    def draw(self, thin: int, run: Run) -> Sample:
        spec, state = self.spec, self._pilot.chain.state
        usual = 150 if len(state.local) or len(state.ratios) else 30
        warmup = usual * min(thin, 10) if spec.warmup is None else spec.warmup
        traces, tallies, count = [], [], len(self._by_mode)
        for k, chains in enumerate(self._by_mode):
            if thin > spec.thin:  # the last run fell short, so use every kind of move
                chains.learn_from_last_run()
            self.work -= chains.work
            trace, tally = chains.run(warmup, spec.draws, thin, run.between(k / count, (k + 1) / count))
            self.work += chains.work
            traces.append(trace)
            tallies.append(tally)
        tally, iterations = Tally(*np.sum(tallies, axis=0).tolist()), count * len(trace.x) * thin
        trouble = None
        if count > 1 and mixture.reaches_all(traces[0], self._regions, self._rough_shares):
            trace, self._by_mode, self._evidence_of_modes = traces[0], self._by_mode[:1], None
        elif count > 1:
            pilots = [chains.pilot for chains in self._by_mode]
            mixed = mixture.mix(
                pilots, traces, self._regions, self._rough_shares, spec.chains, run.between(1, 1)
            )
            trace, self._evidence_of_modes, trouble = mixed.trace, mixed.evidence, mixed.trouble
        if tally.divergences > _DIVERGENT_SHARE * iterations:
            # Otherwise they only hit a wall, as a far-out row makes, and R-hat and ESS can judge that.
            if not self.model.is_log_concave:
                trouble = f"{tally.divergences:.0f} of {iterations} NUTS trajectories diverged"
            for chains in self._by_mode:
                chains.halve_steps()
        hyper, by_group = np.ascontiguousarray(trace.theta.T), bool(len(state.ratios))
        return Sample(
            latent=self.layout.to_latent(trace.x),
            hyper=hyper,
            warmup=warmup,
            thin=thin,
            acceptance_rate=tally.acceptance / iterations if self.name == "nuts" else None,
            divergences=int(tally.divergences),
            trouble=self.flaw or trouble,
            modes=len(self._by_mode),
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
        if self._evidence_of_modes is not None:
            return self._evidence_of_modes
        draws = self.layout.states(sample, self._evidence_draws(), with_latent=not self.layout.exact)
        return bridged_evidence(self._pilot, draws, run)

    def evidence_work(self) -> float:
        return 2 * self._evidence_draws() * self._revisit_work() * (self._evidence_of_modes is None)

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

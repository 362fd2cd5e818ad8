"""The chains that start from one pilot."""

from dataclasses import replace

import numpy as np

from postfit_engine.run import Run
from postfit_engine.samplers.latent.arrays import Contests, Tally, Trace
from postfit_engine.samplers.latent.runner import Runner
from postfit_engine.samplers.latent.setup import new_trace
from postfit_engine.samplers.latent.tuning import retune, scatter

_THREADS_PAY_FROM = 0.02  # work for one chain


class Chains:
    def __init__(self, pilot: Runner, window: Trace, count: int, spread: float) -> None:
        """They start `spread` times as far apart as the pilot's draws are."""
        self.pilot, self._last_theta = pilot, window.theta
        self._runners = [pilot.fork(own) for own in pilot.rng.spawn(count)]
        for runner, start in zip(self._runners, np.arange(count) * len(window.x) // count, strict=True):
            scatter(runner, Trace(*(values[start] for values in window)), spread)

    @property
    def work(self) -> float:
        return sum(runner.work for runner in self._runners)

    def run(self, warmup: int, draws: int, thin: int, run: Run) -> tuple[Trace, Tally]:
        count = len(self._runners)
        trace, done = new_trace(self.pilot.chain.state, count * draws), np.zeros(count)

        def run_chain(k: int) -> Tally:
            def progress(fraction: float) -> None:
                done[k] = fraction
                run.progress(float(done.mean()))

            own = Trace(*(values[k * draws : (k + 1) * draws] for values in trace))
            reporting, share = replace(run, progress=progress), warmup / (warmup + thin * draws)
            self._runners[k].advance(-warmup, 0, thin, own, reporting.between(0, share))
            return self._runners[k].advance(0, thin * draws, thin, own, reporting.between(share, 1))

        long = self.pilot.iteration_work * thin * draws > _THREADS_PAY_FROM
        tallies = Run(threads=run.threads if long else 1).map(run_chain, range(count))
        self._last_theta = trace.theta
        return trace, Tally(*np.sum(tallies, axis=0).tolist())

    def learn_from_last_run(self) -> None:
        for runner in self._runners:
            if runner.tuning.has_row_scales:
                runner.size_slices(self._last_theta)
            else:
                retune(runner, self._last_theta)

    def switch_to_row_scales(self, contests: Contests) -> None:
        for runner in self._runners:
            runner.switch_to_row_scales(contests, self._last_theta)

    def halve_steps(self) -> None:
        for runner in self._runners:
            runner.tuning.step[0] /= 2

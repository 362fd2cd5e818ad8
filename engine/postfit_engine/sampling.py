"""Samples until the draws pass their diagnostics, or the budget is spent."""

import math
from dataclasses import dataclass

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.diagnostics.summary import Summary, summarise
from postfit_engine.diagnostics.verdict import MIN_ESS, Verdict, judge
from postfit_engine.errors import ModelError, listed
from postfit_engine.model.model import Model
from postfit_engine.parameters import Names, name_parameters, reported_draws
from postfit_engine.run import Run, Stopwatch
from postfit_engine.samplers.base import OutOfScale, Sample, Sampler
from postfit_engine.samplers.choice import choose, fallback
from postfit_engine.spec.model import SamplerSpec

# Going on may take this much work in all, or this many times the first run if that is more.
_BUDGET, _BUDGET_RUNS = 40.0, 12
_MOST_ROUNDS, _ROUNDS_FOR_LUCK = 8, 3
_WANTED_SHARE = 1 / 8  # of the draws, as effective ones: whoever asks for more draws wants more precision


@dataclass(frozen=True)
class Sampled:
    sampler: Sampler
    sample: Sample
    names: Names
    draws: Floats
    summary: Summary
    verdict: Verdict


def sample_posterior(model: Model, spec: SamplerSpec, run: Run, stopwatch: Stopwatch) -> Sampled:
    """A longer run keeps the same number of draws, further apart, and counts the last run as warm-up."""
    names, size = name_parameters(model), spec.chains * spec.draws
    wanted = min(max(MIN_ESS, _WANTED_SHARE * size), size / 2)
    with stopwatch.on("sampling"):
        try:
            sampler = choose(
                model, spec, np.random.Generator(np.random.SFC64(spec.seed)), run.between(0, 0.1)
            )
        except OutOfScale as error:
            raise ModelError(f"{error} {_remedy_for_scale(model)}") from None
    thin, budget = spec.thin, 0.0
    for turn in range(_MOST_ROUNDS):
        # How many rounds there will be is unknown, so each takes a fixed share of the progress that is left.
        part, before = run.between(1 - 0.9 * 0.3**turn, 1 - 0.9 * 0.3 ** (turn + 1)), sampler.work
        with stopwatch.on("sampling"):
            sample = sampler.draw(thin, part.between(0, 0.9))
            draws = reported_draws(model, sample, spec.chains)
        if sampler.bounded:
            _check_in_range(model, sample)
        with stopwatch.on("diagnostics"):
            summary = summarise(draws, part.between(0.9, 1))
            verdict = judge(names.all, summary, sample, spec, sampler.flaw)
        sampled = Sampled(sampler, sample, names, draws, summary, verdict)
        mixes_well = verdict.min_ess >= size / 2 and sample.trouble is None
        if (verdict.converged and verdict.min_ess >= wanted) or sampler.flaw:
            break
        if (mixes_well or sampler.independent) and (size < MIN_ESS or turn + 1 >= _ROUNDS_FOR_LUCK):
            break
        budget = budget or max(_BUDGET, _BUDGET_RUNS * sampler.work)
        with stopwatch.on("sampling"):
            successor = sampler if mixes_well else fallback(sampler, part.between(1, 1))
        if successor is sampler:
            affordable = int(thin * (budget - sampler.work) / (sampler.work - before))
            longer = min(
                thin * int(np.clip(math.ceil(2 * wanted / max(verdict.min_ess, 1)), 2, 8)), affordable
            )
            if longer <= thin:
                break
            thin = longer
        sampler = successor
    return sampled


def _check_in_range(model: Model, sample: Sample) -> None:
    """A posterior pressed against the end of a parameter's range is not the model's."""
    for hyper, t in zip(model.hypers, sample.hyper, strict=True):
        lower, upper = hyper.bounds
        if np.mean((t < lower + 0.5) | (t > upper - 0.5)) > 0.05:
            raise ModelError(
                f"{hyper.name} runs to a value too extreme to compute with. {_remedy_for_scale(model)}"
            )


def _remedy_for_scale(model: Model) -> str:
    rows = "most rows of the response" if model.data.family.heavy_tailed else "the response"
    remedy = (
        f"The model may reproduce {rows} almost exactly, as when a term is computed from it or its values "
        "repeat, or the response may hold a wild value. Drop that term, or correct that value."
    )
    if given := model.given_priors:
        remedy += f" Or {listed(given)} may be on a very different scale from the data: check its units."
    return remedy

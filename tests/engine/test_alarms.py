"""The alarms that R-hat and ESS would not raise, and what `auto` does about them."""

from dataclasses import replace

import numpy as np
import pytest
from engine_tools import RUN, assert_moments, fit_of, model_of, respond, row_of

from postfit_engine import sampling
from postfit_engine.diagnostics.summary import summarise
from postfit_engine.diagnostics.verdict import judge
from postfit_engine.parameters import name_parameters, reported_draws
from postfit_engine.run import quiet_numerics
from postfit_engine.samplers import choice
from postfit_engine.samplers.laplace import LaplaceSampler
from postfit_engine.samplers.latent.sampler import LatentSampler


@pytest.fixture
def counts(rng):
    x = rng.normal(size=40)
    return {"x": x, "y": respond(rng, "poisson", 0.5 * x), "g": np.arange(40) % 20}


def verdict_on(sampler):
    with quiet_numerics():
        sample = sampler.draw(1, RUN)
        draws = reported_draws(sampler.model, sample, sampler.spec.chains)
        return sample, judge(
            name_parameters(sampler.model).all, summarise(draws, RUN), sample, sampler.spec, None
        )


def narrowed(sampler):
    """Too thin in the tails for its posterior."""
    sampler.proposal = replace(sampler.proposal, root=0.4 * sampler.proposal.root, heavy_share=1e-9)
    return sampler


def test_divergences_fail_a_run_and_shorten_the_next_ones_steps(rng, counts):
    model, spec = model_of(counts | {"y": 0 * counts["y"]}, "y ~ x + (1 | g)", family="poisson")
    with quiet_numerics():
        sampler = LatentSampler(model, spec.sampler, rng, RUN)
    for runner in sampler._by_mode[0]._runners:
        runner.tuning.step[0] = 1.2
    sample, verdict = verdict_on(sampler)
    assert sample.divergences > 8
    assert not verdict.converged
    assert f"{sample.divergences} of 4000 NUTS trajectories diverged" in verdict.words
    assert verdict_on(sampler)[0].divergences < sample.divergences / 2


def test_a_laplace_proposal_that_starves_the_tails_is_caught(rng, counts):
    model, spec = model_of(counts, "y ~ x", family="poisson")
    sampler = LaplaceSampler(model, spec.sampler, rng, RUN)
    assert verdict_on(sampler)[1].converged
    sample, verdict = verdict_on(narrowed(sampler))
    assert "does not cover the posterior's tails" in sample.trouble
    assert not verdict.converged


def test_auto_goes_on_with_nuts_after_laplace_fails_and_a_chosen_method_does_not(counts, monkeypatch):
    sound = row_of(fit_of(counts, "y ~ x", family="poisson", sampler={"draws": 20_000}), "x")
    draw = LaplaceSampler.draw

    def draw_narrowly(sampler, thin, run):
        proposal = sampler.proposal
        sample = draw(narrowed(sampler), thin, run)
        sampler.proposal = proposal
        return sample

    monkeypatch.setattr(choice.LaplaceSampler, "draw", draw_narrowly)
    rescued = fit_of(counts, "y ~ x", family="poisson")
    assert (rescued.result.method, rescued.result.converged) == ("nuts", True)
    assert_moments(rescued, "x", sound["mean"], sound["sd"])
    monkeypatch.setattr(sampling, "_BUDGET", 0.1)
    stuck = fit_of(counts, "y ~ x", family="poisson", sampler={"method": "laplace", "draws": 400})
    assert (stuck.result.method, stuck.result.converged) == ("laplace", False)

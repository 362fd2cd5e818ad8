"""Which sampler suits a model."""

from collections.abc import Callable

import numpy as np

from postfit_engine.model.model import Model
from postfit_engine.model.shrinkage import Shrinkage
from postfit_engine.run import Run
from postfit_engine.samplers.base import Sampler
from postfit_engine.samplers.gamerman import GamermanSampler
from postfit_engine.samplers.laplace import LaplaceSampler
from postfit_engine.samplers.latent.sampler import LatentSampler
from postfit_engine.samplers.linear import LinearSampler
from postfit_engine.spec.model import SamplerSpec

_LEAST_EFFICIENCY = 0.4  # of the Laplace proposal; below this NUTS gives more for the same work
_MOST_LAPLACE_COLUMNS = 1000
_REQUESTED: dict[str, Callable[[Model, SamplerSpec, np.random.Generator, Run], Sampler]] = {
    "laplace": LaplaceSampler,
    "gamerman": GamermanSampler,
    "nuts": LatentSampler,
}


def choose(model: Model, spec: SamplerSpec, rng: np.random.Generator, run: Run) -> Sampler:
    if spec.method != "auto":
        return _REQUESTED[spec.method](model, spec, rng, run)
    n, p = model.data.rows.x.shape
    if not model.has_levels:
        if model.data.family.normal and not model.prior.has_local_scales:
            return LinearSampler(model, spec, rng, run)
        if model.prior.shrinkage == Shrinkage.NONE and p <= min(max(n, 8), _MOST_LAPLACE_COLUMNS):
            laplace = LaplaceSampler(model, spec, rng, run.between(0, 0.5))
            if laplace.efficiency >= _LEAST_EFFICIENCY and laplace.flaw is None:
                return laplace
            run = run.between(0.5, 1)
    return LatentSampler(model, spec, rng, run)


def fallback(sampler: Sampler, run: Run) -> Sampler:
    """What `auto` goes on with after a run that fell short."""
    if isinstance(sampler, LaplaceSampler) and sampler.spec.method == "auto":
        return LatentSampler(sampler.model, sampler.spec, sampler.rng, run)
    return sampler

"""What every sampler is given and gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from postfit_engine import cost
from postfit_engine.arrays import Floats, Ints
from postfit_engine.errors import ModelError
from postfit_engine.model.model import Model
from postfit_engine.run import Run
from postfit_engine.spec.model import SamplerSpec


@dataclass(frozen=True)
class Sample:
    """Draws in the engine's own coordinates. The last axis holds the chains, one after another."""

    latent: Floats  # scaled coefficients, then group effects
    hyper: Floats  # `Model.hypers`, unconstrained
    warmup: int
    thin: int
    acceptance_rate: float | None = None
    divergences: int = 0
    trouble: str | None = None  # a reason for distrust that R-hat and ESS would not show
    modes: int = 1  # that were sampled apart, and mixed in proportion to their mass
    local_scales: Floats | None = None  # ψ of the lasso and the horseshoe
    group_sigmas: Floats | None = None  # with `variance_by`
    group_nu: Floats | None = None

    @property
    def size(self) -> int:
        return int(self.latent.shape[1])


# Yields (rows, rows × draws) of log p(y_i | other rows, what was not integrated out), at some of the draws.
Integrated = Iterator[tuple[Ints, Floats]]
# Takes a sample, rows with the worst first, and a budget of work, and goes as far as that allows.
Integrator = Callable[[Sample, Ints, float, Run], Integrated]


class Evidence(NamedTuple):
    log_value: float
    error: float


class Sampler(ABC):
    """Making one tunes it, and each `draw` carries on from the last.

    Budgets are counted in `work`: seconds as estimated from the number of operations, never from a
    clock, so that a seed gives the same draws on any machine load.
    """

    name: str
    independent: ClassVar[bool] = False  # if so, thinning changes nothing
    bounded: ClassVar[bool] = True  # whether it keeps within each hyperparameter's bounds

    def __init__(self, model: Model, spec: SamplerSpec, rng: np.random.Generator) -> None:
        self.model, self.spec, self.rng = model, spec, rng
        self.work = 0.0
        self.flaw: str | None = None  # a reason for distrust that no longer run of this sampler would mend

    @abstractmethod
    def draw(self, thin: int, run: Run) -> Sample: ...

    @abstractmethod
    def evidence(self, sample: Sample, run: Run) -> Evidence:
        """log p(y), for a model that has one."""

    def evidence_work(self) -> float:
        return 0.0

    def integrators(self) -> list[Integrator]:
        """Ways to repair leave-one-out short of a refit, cheapest first. Each gets what the last left."""
        return []


def evenly_spaced(size: int, count: int) -> Ints:
    return np.arange(min(count, size)) * size // min(count, size)


def pass_work(model: Model) -> float:
    """The work of the likelihood of all rows at one draw."""
    rows = model.data.rows
    return cost.likelihood_work(len(rows), rows.x.size, rows.z.values.size)


class OutOfScale(ModelError):
    """Rounding would decide the posterior. `sampling.py` knows what to blame."""

    def __init__(self) -> None:
        super().__init__("The model's numbers are on scales too far apart to compute with.")


def check_resolvable(log_posterior: float) -> None:
    """Past this size, rounding would decide between draws, and their diagnostics would not show it."""
    if not abs(log_posterior) < 1e13:
        raise OutOfScale

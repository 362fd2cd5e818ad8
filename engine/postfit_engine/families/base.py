"""What a family has to provide."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import ClassVar

import numpy as np
from pydantic import JsonValue
from scipy.special import logsumexp

from postfit_engine.arrays import Bools, Floats, Ints
from postfit_engine.errors import ModelError
from postfit_engine.families.kernels import Formula, Loops, Observed
from postfit_engine.families.table import FAMILY_MODULES
from postfit_engine.numerics.hyperprior import Hyper, gamma_on_power

# Values of the extra parameters: numbers, or arrays that broadcast against the linear predictor.
Value = float | Floats


@dataclass(frozen=True)
class Link:
    """A family under one link."""

    name: str
    to_eta: Callable[[Floats], Floats]
    to_mean: Callable[[Floats], Floats]  # for one trial
    log_density: Formula  # up to `Family.constant`
    slope: Formula  # its derivative in eta
    # Fisher information about eta from one trial of weight 1, given eta and the extra parameters.
    information: Callable[[Floats, Value, Value], Floats]
    # Optional: a quicker way to add rows × draws of `log_density` to each draw's total, given y, eta and
    # scratch, for rows of one trial and weight 1.
    add_unit_rows: Callable[[Floats, Floats, Floats, Floats], None] | None = None
    unitless: bool = True  # as a log or a logit is, so that a change of 1 is sizeable on any data
    unit: Callable[[Observed], float] = lambda _rows: 1.0  # of eta, for a family without `sigma`

    @cached_property
    def loops(self) -> Loops:
        return Loops(self.log_density, self.slope)


class Family(ABC):
    """Methods take `rows` as columns when the mean is rows × draws, so that everything broadcasts."""

    links: ClassVar[tuple[Link, ...]]  # the default first
    support: ClassVar[str] = "a number"
    discrete: ClassVar[bool] = False  # if so, a weight repeats its row instead of dividing the dispersion
    has_trials: ClassVar[bool] = False
    has_sigma: ClassVar[bool] = (
        False  # if so, `a` is a scale in the response's units, under `priors.residual`
    )
    normal: ClassVar[bool] = False  # if so, the coefficients integrate out in closed form
    # If so, the response is normal given a scale for each row, as `samplers/latent/row_scales.py` has it.
    # A row can then be written off as an outlier, and each choice of such rows may be a mode.
    heavy_tailed: ClassVar[bool] = False
    log_concave: ClassVar[bool] = True  # in the linear predictor
    information_power: ClassVar[float] = 0.0  # the information about eta grows as `a` to this power
    pearson_errors: ClassVar[bool] = False  # classical standard errors use the Pearson dispersion
    overdispersion_remedy: ClassVar[str] = ""  # for a family whose variance is fixed by its mean

    def __init__(self, name: str, link: Link) -> None:
        self.name, self.link = name, link

    def outside_support(self, rows: Observed) -> Bools:
        return np.zeros(len(rows.y), dtype=np.bool_)

    def extras(self, rows: Observed) -> list[Hyper]:
        """The extra parameters, `sigma` aside."""
        return []

    def centre(self, rows: Observed, offset: Floats) -> float:
        """Where the default prior on the intercept sits."""
        repeats = rows.weight if self.discrete else np.ones(len(offset))
        total = repeats @ rows.y or min(repeats.min(), 1) / 2
        return float(np.log(total) - logsumexp(offset, b=repeats))

    @abstractmethod
    def constant(self, rows: Observed) -> Floats:
        """The part of each row's log-likelihood that depends on no parameter."""

    @abstractmethod
    def variance(self, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        """Of a response, given the mean of one trial."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, mean: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        """Random responses, given the mean of one trial."""

    def information(self, eta: Floats, rows: Observed, a: Value, b: Value) -> Floats:
        """How much each row says about its linear predictor."""
        return self.link.information(eta, a, b) * (rows.size * rows.weight)

    def check_response(self, rows: Observed, name: str, positions: Ints) -> None:
        outside = self.outside_support(rows)
        if outside.any():
            i = int(outside.argmax())
            of_trials = f" with {rows.size[i]:g} trial(s)" if self.has_trials else ""
            raise ModelError(
                f"The response '{name}' is {rows.y[i]:g}{of_trials} in row {positions[i] + 1}, but a "
                f"{self.name} response must be {self.support}. Correct the value, or choose another family."
            )


def not_a_count(y: Floats) -> Bools:
    outside: Bools = (y < 0) | (y != np.floor(y)) | (y > 2.0**53)
    return outside


def shape_parameter(unit: float = 1.0) -> Hyper:
    """A `shape` for which (unit / shape)^½, a coefficient of variation, is Exponential(1)."""
    rate = math.sqrt(unit)
    prior: dict[str, JsonValue] = {"type": "exponential", "on": "shape^(-1/2)", "rate": rate}
    return Hyper(
        "shape", gamma_on_power(-0.5, 1, rate), math.log(unit), above=22, variance_power=-1, described=prior
    )


@cache
def family_named(name: str, link: str | None = None) -> Family:
    kind: type[Family] = import_module(f"{__package__}.{FAMILY_MODULES[name]}").FAMILY
    for option in kind.links:
        if link in (None, option.name):
            return kind(name, option)
    options = " or ".join(option.name for option in kind.links)
    raise ModelError(f"link '{link}' does not suit the {name} family. Use {options}.")

"""A model and how to sample it."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from postfit_engine.families.table import FAMILY_MODULES
from postfit_engine.spec.base import Real, Seed, Spec
from postfit_engine.spec.priors import Priors

Method = Literal["auto", "laplace", "gamerman", "nuts"]
if TYPE_CHECKING:
    FamilyName = str
else:
    FamilyName = Literal[*FAMILY_MODULES]


class SamplerSpec(Spec):
    """The same request and seed give the same draws."""

    chains: int = Field(4, ge=1, le=64, description="Independent chains.")
    draws: int = Field(1000, ge=10, le=1_000_000, description="Kept draws in each chain.")
    warmup: int | None = Field(
        None,
        ge=0,
        le=1_000_000,
        description="Discarded iterations in each chain; by default the method's own.",
    )
    thin: int = Field(1, ge=1, le=10_000, description="Keep one iteration in this many, at the least.")
    seed: Seed | None = Field(None, description="Drawn and reported when left out.")
    method: Method = Field("auto", description="`auto` picks by the model's structure.")


class ModelSpec(Spec):
    formula: str = Field(min_length=1, description="In R's notation, such as `y ~ x + (1 | g)`.")
    family: FamilyName = Field("gaussian", description="The distribution of the response.")
    link: str | None = Field(None, max_length=40, description="By default the family's usual link.")
    priors: Priors = Field(Priors(), description="Priors; each has a default.")
    sampler: SamplerSpec = Field(SamplerSpec(), description="How to sample.")
    weights: str | None = Field(
        None, description="A column that divides each row's dispersion or, for counts, repeats the row."
    )
    trials: str | None = Field(None, description="Binomial only: the column of numbers of trials.")
    known_sd: str | None = Field(None, description="Gaussian only: a column of known residual sds.")
    variance_by: str | None = Field(
        None, description="Gaussian only: a column whose groups each get a residual variance."
    )
    error_correlation: list[list[Real]] | None = Field(
        None, description="Gaussian only: a known matrix V, one row a data row, so that Cov(y) = σ²V."
    )

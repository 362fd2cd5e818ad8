"""A finished fit: all that is stored, and all that an analysis starts from."""

from dataclasses import dataclass

import pyarrow as pa
from pydantic import Field

from postfit_engine.arrays import Floats
from postfit_engine.design.recipe import Recipe
from postfit_engine.results.base import Notice, Result
from postfit_engine.results.fit import Diagnostics, FitResult
from postfit_engine.spec.model import ModelSpec

# Raise this when a request would get other priors, or other criteria, than a stored fit of it has.
RULES = 2


class Block(Result):
    """A run of parameters that hold one value for each level of a grouping."""

    name: str = Field(description="Such as `Days|Subject`; the parameters are `name[level]`.")
    grouping: str
    levels: tuple[str, ...]
    start: int = Field(description="Position of the first among all the parameters.")


class Response(Result):
    """Enough about the response to tell, without the data, whether two fits can be compared."""

    name: str
    n_obs: int
    discrete: bool
    digest: str = Field(description="Of the values in row order, with their weights if counts.")
    n_written_out: int | None = Field(None, description="Rows, where weights repeat them.")
    tally_cells: int | None = Field(None, description="`simulated_cells`, where weights repeat rows.")

    @property
    def simulated_cells(self) -> int:
        """Random draws in one replicate of the response."""
        return self.tally_cells or self.n_obs


class FittedModel(Result):
    """What gives the draws their meaning."""

    spec: ModelSpec = Field(description="With its link and seed filled in.")
    recipe: Recipe
    response: Response
    names: tuple[str, ...] = Field(description="Coefficients, other shared parameters, then the blocks.")
    blocks: tuple[Block, ...]
    extras: tuple[str, ...] = Field(description="The names of the family's own parameters.")
    converged: bool
    has_evidence: bool = Field(description="Whether the priors give p(y) a meaning.")
    flat_intercept: bool = Field(description="If so, p(y) has a meaning only beside another such model's.")
    rules: int = Field(1, description="The `RULES` that it was fitted under.")

    @property
    def can_be_refitted(self) -> bool:
        """Whether its request still means the same model."""
        return self.rules == RULES

    def doubts(self) -> list[Notice]:
        """What every analysis of this fit has to pass on."""
        detail = "The fit did not converge, so these results should not be trusted. See its diagnostics."
        return [] if self.converged else [Notice(code="not_converged", detail=detail)]


@dataclass(frozen=True)
class Posterior:
    model: FittedModel
    draws: Floats  # parameters × chains × draws, C order


@dataclass(frozen=True)
class Fit:
    posterior: Posterior
    result: FitResult
    diagnostics: Diagnostics
    summary: pa.Table  # a row for every parameter, with the fields of `Estimate`
    # A row for every row used: row (from 1), observed, fitted, lppd, p_waic, elpd_loo, pareto_k.
    # The three scores are sums over the row's copies.
    pointwise: pa.Table

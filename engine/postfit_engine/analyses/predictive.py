"""The posterior predictive distribution of some rows, which predictions, checks and folds all draw on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from postfit_engine.arrays import Floats, Ints
from postfit_engine.design.build import apply_recipe, complete_rows
from postfit_engine.design.matrices import Design, GroupTerm
from postfit_engine.families.base import family_named
from postfit_engine.families.kernels import Extras, Observed, log_lik_of_block
from postfit_engine.fitted import FittedModel, Posterior
from postfit_engine.model.copies import copies_of
from postfit_engine.model.rows import Effects, Rows
from postfit_engine.model.sd_priors import correlation_names, sd_names
from postfit_engine.run import Run

Outcome = TypeVar("Outcome")


@lru_cache(maxsize=4)
def _normal_quantiles(count: int) -> Floats:
    quantiles: Floats = ndtri((np.arange(count) + 0.5) / count)
    return quantiles


def fitted_copies(model: FittedModel, table: pa.Table, run: Run) -> tuple[Floats, Floats | None]:
    """The copies of each row that was fitted and, in a frequency table, its weight."""
    if not (model.response.discrete and model.spec.weights):
        return np.ones(model.response.n_obs), None
    design = apply_recipe(model.recipe, table.take(complete_rows(model.recipe, table)), run.limits)
    return copies_of(family_named(model.spec.family), design), design.weights


@dataclass(frozen=True)
class Predicted:
    """Some rows under every draw."""

    rows: slice
    eta: Floats
    a: Floats  # one row for all, or with `variance_by` one each


class Predictive:
    """Of one copy of each row.

    A group that the fit never saw gets effects, and a variance, drawn from the groups' distribution.
    """

    def __init__(self, posterior: Posterior, design: Design, chosen: Ints | None = None) -> None:
        """`chosen` picks some of the draws."""
        self.model = model = posterior.model
        self.design, self.family = design, family_named(model.spec.family, model.spec.link)
        self.copies, self.rows = copies_of(self.family, design), Rows.of(design, design.x)
        self.rows = self.rows.reweighted(self.rows.observed.weight / np.maximum(self.copies, 1))
        draws = posterior.draws.reshape(len(posterior.draws), -1)
        self._draws = draws if chosen is None else draws.take(chosen, axis=1)
        self._first_draw = 0 if chosen is None else int(chosen[0])
        self.size, p = self._draws.shape[1], len(design.columns)
        self._shared = model.names[: model.blocks[0].start] if model.blocks else model.names
        # Copy only the effects that these rows use: one new row must not cost as much as all the groups.
        used, columns = np.unique(self.rows.z.columns, return_inverse=True)
        self.rows = replace(self.rows, z=Effects(columns, self.rows.z.values, len(used)))
        self._latent = self._draws[np.concatenate([np.arange(p), len(self._shared) + used])]
        extras = [self._named(name) for name in model.extras]
        self._a, self.b = extras + [np.ones(self.size)] * (2 - len(extras))
        self._new_terms = [
            (k, term, self._covariance_root(term))
            for k, term in enumerate(design.groups)
            if term.grouping.index.max(initial=0) >= len(term.grouping.levels)
        ]

    def _named(self, name: str) -> Floats:
        return np.array(self._draws[self._shared.index(name, len(self.design.columns))])

    def _covariance_root(self, term: GroupTerm) -> Floats:
        """Cholesky's, by hand: a slope on calendar years has a correlation within rounding of −1."""
        q = len(term.columns)
        lower = np.tile(np.eye(q), (self.size, 1, 1))
        for name, i, j in zip(correlation_names(term), *np.tril_indices(q, -1), strict=True):
            shared = self._named(name) - np.sum(lower[:, i, :j] * lower[:, j, :j], axis=1)
            most = lower[:, i, i].copy()
            lower[:, i, j] = np.clip(shared / np.maximum(lower[:, j, j], 1e-150), -most, most)
            lower[:, i, i] = np.sqrt(most**2 - lower[:, i, j] ** 2)
        sds = np.array([self._named(name) for name in sd_names(term)]).T
        root: Floats = sds[:, :, None] * lower
        return root

    def rng(self, *purpose: int) -> np.random.Generator:
        """The same stream for the same purpose, whichever block or thread asks."""
        return np.random.default_rng(
            [len(purpose), *purpose, self._first_draw, self.model.spec.sampler.seed or 0]
        )

    def scan(self, work: Callable[[Iterator[Predicted]], Outcome], run: Run) -> list[Outcome]:
        return self.rows.scan(
            self._latent, lambda blocks: work(self._complete(*block) for block in blocks), run
        )

    def _complete(self, rows: slice, eta: Floats) -> Predicted:
        for k, term, root in self._new_terms:
            index = term.grouping.index[rows]
            for level in np.unique(index[index >= len(term.grouping.levels)]).tolist():
                effects = np.einsum(
                    "sij,js->is", root, self.rng(k, level).standard_normal((root.shape[1], self.size))
                )
                eta[index == level] += term.values[rows][index == level] @ effects
        if (by := self.design.variance_by) is None:
            return Predicted(rows, eta, self._a[None])
        index, known = by.index[rows], len(by.levels)
        sigmas = self._draws[self.model.blocks[-1].start + np.minimum(index, known - 1)]
        for level in np.unique(index[index >= known]).tolist():
            nu = self._named("sigma_nu")
            sigmas[index == level] = self._a * np.sqrt(
                nu / self.rng(len(self.design.groups), level).chisquare(nu)
            )
        return Predicted(rows, eta, sigmas)

    def expected(self, block: Predicted) -> Floats:
        """The mean of the response, which for a binomial counts successes."""
        mean = self.family.link.to_mean(block.eta)
        return mean * self.rows.observed.size[block.rows, None] if self.family.has_trials else mean

    def responses(self, block: Predicted) -> Floats:
        mean, rng = self.family.link.to_mean(block.eta), self.rng(block.rows.start)
        return self.family.draw(rng, mean, self.rows.as_columns(block.rows), block.a, self.b)

    def marginal_responses(self, block: Predicted) -> Floats:
        """Right for each row alone. Normal noise is shared by all rows, which is several times quicker."""
        if not self.family.normal:
            return self.responses(block)
        values: Floats = block.a * self._noise * self.rows.observed.weight[block.rows, None] ** -0.5
        values += block.eta
        return values

    @cached_property
    def _noise(self) -> Floats:
        """Evenly spaced quantiles in a random order, so that the rows share next to no simulation error."""
        return self.rng().permutation(_normal_quantiles(self.size))

    def log_lik(self, block: Predicted) -> Floats:
        return self._log_lik(block, Observed(*(values[block.rows] for values in self.rows.observed)))

    def log_lik_of_count(self, block: Predicted, count: Floats) -> Floats:
        """If that were each row's response."""
        size, ones = self.rows.observed.size[block.rows], np.ones(len(block.eta))
        return self._log_lik(block, Observed(y=ones * np.ravel(count), size=size, weight=ones))

    def _log_lik(self, block: Predicted, observed: Observed) -> Floats:
        extras = Extras(block.a, np.log(block.a), self.b, np.arange(len(block.eta)) * (len(block.a) > 1))
        out = np.empty_like(block.eta)
        log_lik_of_block(self.family.link.loops.across_draws, observed, 0, block.eta, extras, out)
        out += self.family.constant(observed)[:, None]
        return out

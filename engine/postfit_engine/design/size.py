"""How large a design will be, told from its factors' levels without building it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from postfit_engine.arrays import Ints
from postfit_engine.design.build import complete_rows, largest_factor_advice
from postfit_engine.design.factors import Factors
from postfit_engine.design.fill import term_width
from postfit_engine.design.recipe import Effects, GroupingRecipe, Recipe
from postfit_engine.design.rows import Rows, positions_with_values
from postfit_engine.design.variables import Variables
from postfit_engine.errors import ModelError
from postfit_engine.formula.parser import parse_stored
from postfit_engine.formula.tree import names_under

# Levels are counted in a sample of this size, which bounds the memory and may miss only rare ones.
_SAMPLE_CELLS, _FEWEST_SAMPLED_ROWS = 1_000_000, 1000
_MANY_LEVELS = 20


@dataclass(frozen=True)
class UnreadTable:
    """A table that may be too large to load just for a look."""

    schema: pa.Schema
    rows: int
    bytes: int
    pieces: Callable[[], Iterable[pa.Table]]

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        return cls(table.schema, table.num_rows, table.get_total_buffer_size(), lambda: [table])


@dataclass(frozen=True)
class GroupSize:
    levels: int
    columns: int  # effects at each level
    correlated: bool
    crossed_levels: int  # those that the largest grouping links to one another, as nesting does not

    @property
    def hyperparameters(self) -> int:
        return self.columns * (self.columns + 1) // 2 if self.correlated else self.columns


@dataclass(frozen=True)
class DesignSize:
    table_bytes: int
    rows: int
    columns: int  # of the fixed effects
    needs_recoding: bool = False  # as interactions do, and a factor in place of the intercept
    indicator_columns: int = 0  # those of them that a factor makes, and that are mostly zero
    groups: tuple[GroupSize, ...] = ()
    variance_levels: int = 0
    advice: str = ""  # on making it smaller, where a factor has made it large

    @property
    def group_columns(self) -> int:
        return sum(group.columns for group in self.groups)

    @property
    def group_effects(self) -> int:
        return sum(group.columns * group.levels for group in self.groups)

    @property
    def parameters(self) -> int:
        """All but the few hyperparameters."""
        return self.columns + self.group_effects + self.variance_levels


def measure(recipe: Recipe, fewest_columns: int, table: UnreadTable) -> DesignSize:
    """The recipe may be a draft. The table is read only if the formula has a factor or a grouping."""
    needs_recoding = not recipe.fixed.has_intercept or any(len(term) > 1 for term in recipe.fixed.terms)
    smallest = DesignSize(table.bytes, table.rows, fewest_columns, needs_recoding)
    # The job meets such a fault before it builds anything, and can say in which row it is.
    with suppress(ModelError):
        return _with_levels(smallest, recipe, table)
    return smallest


def count_levels(table: UnreadTable, recipe: Recipe, column: str) -> int:
    """Of one column, in the rows that the recipe uses."""
    sample, _ = _sample(table, recipe, [column])
    return len(Rows.of(sample, positions_with_values(sample, [column])).labels(column).levels)


def _with_levels(smallest: DesignSize, draft: Recipe, table: UnreadTable) -> DesignSize:
    parts = dict.fromkeys(part for effects in draft.all_effects for term in effects.terms for part in term)
    predictors = list(dict.fromkeys(variable for variable, coding in parts if coding != "numbers"))
    groupings = [group.grouping for group in draft.groups]
    labelled = [*predictors, *(v for g in (*groupings, draft.variance_by) if g for v in g.variables)]
    if not labelled:
        return smallest
    sample, rows = _sample(table, draft, names_under(*map(parse_stored, labelled)))
    if not sample.num_rows:
        return replace(smallest, rows=rows)

    factors = Factors(Variables(Rows.of(sample, np.arange(sample.num_rows)), {}, training=True), {})
    levels = {variable: len(factors.learn(variable)) for variable in predictors}
    no_values = Variables(Rows.none_of(table.schema), {}, training=True)
    numeric = {v: no_values.columns(parse_stored(v)) for v, coding in parts if coding == "numbers"}

    def columns_of(effects: Effects) -> int:
        return effects.has_intercept + sum(term_width(term, numeric, factors) for term in effects.terms)

    def group_of_rows(grouping: GroupingRecipe) -> Ints:
        return factors.grouping(factors.learn_grouping(grouping)).index

    indices = [group_of_rows(grouping) for grouping in groupings]
    largest = max(indices, key=_count, default=np.zeros(0, np.int64))
    with_factors = (term for term in draft.fixed.terms if any(coding != "numbers" for _, coding in term))
    return replace(
        smallest,
        rows=rows,
        columns=columns_of(draft.fixed),
        indicator_columns=sum(term_width(term, numeric, factors) for term in with_factors),
        groups=tuple(
            GroupSize(_count(index), columns_of(group.effects), group.correlated, _crossed(index, largest))
            for group, index in zip(draft.groups, indices, strict=True)
        ),
        variance_levels=_count(group_of_rows(draft.variance_by)) if draft.variance_by else 0,
        advice=_advice(levels),
    )


def _advice(levels: Mapping[str, int]) -> str:
    return largest_factor_advice(levels) if max(levels.values(), default=0) >= _MANY_LEVELS else ""


def _sample(table: UnreadTable, recipe: Recipe, columns: Sequence[str]) -> tuple[pa.Table, int]:
    """These columns of the complete rows, or of a random share of them, and how many are complete."""
    share = max(_SAMPLE_CELLS // max(len(columns), 1), _FEWEST_SAMPLED_ROWS) / max(table.rows, 1)
    rng, kept, complete = np.random.default_rng(0), [table.schema.empty_table().select(columns)], 0
    for piece in table.pieces():
        positions = complete_rows(recipe, piece)
        complete += len(positions)
        if share < 1:
            positions = positions[rng.random(len(positions)) < share]
        kept.append(piece.select(columns).take(positions))
    return pa.concat_tables(kept), complete


def _count(index: Ints) -> int:
    return int(index.max()) + 1


def _crossed(index: Ints, largest: Ints) -> int:
    """A level of the largest grouping links two of this one's for each one past the first that it meets."""
    if index is largest:
        return 0
    links = len(np.unique(largest * _count(index) + index)) - _count(largest)
    return min(_count(index), links)

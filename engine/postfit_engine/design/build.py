"""Learn a recipe from a table, and follow it."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from postfit_engine.arrays import Bools, Floats, Ints
from postfit_engine.design.amounts import (
    known_sds_of,
    successes_of,
    trials_of,
    weights_of,
    with_weights_as_trials,
)
from postfit_engine.design.factors import Factors
from postfit_engine.design.fill import fill, term_width
from postfit_engine.design.matrices import Design, Grouping, GroupTerm, TermSpan
from postfit_engine.design.names import column_names
from postfit_engine.design.outline import check_columns, check_new_data, outline, require_columns
from postfit_engine.design.recipe import Effects, GroupingRecipe, Recipe
from postfit_engine.design.rows import Rows, positions_with_values
from postfit_engine.design.table_notes import notices_of
from postfit_engine.design.text_checks import slopes_of_labels
from postfit_engine.design.variables import Column, Variables
from postfit_engine.errors import ModelError, listed
from postfit_engine.families.base import family_named
from postfit_engine.formula.labels import spellings_of_one_number
from postfit_engine.formula.parser import parse_stored
from postfit_engine.formula.tree import Name, names_under
from postfit_engine.formula.wording import clipped, quoted
from postfit_engine.limits import Limits
from postfit_engine.results.base import Notice
from postfit_engine.spec.model import ModelSpec


def learn_design(spec: ModelSpec, table: pa.Table, limits: Limits) -> tuple[Recipe, Design]:
    sketch = outline(spec, table.schema, limits)
    draft = sketch.draft
    if family_named(spec.family, spec.link).discrete:
        draft = draft.model_copy(update={"counted_by": spec.weights})
    positions = complete_rows(draft, table)
    if not positions.size:
        raise ModelError(f"{_why_no_row_is_kept(draft, table)}, so there is nothing to fit.")
    _check_cells(positions.size, max(sketch.n_terms, sketch.n_variable_columns), limits)
    builder = _Builder(draft, table, positions, training=True)
    if spec.family == "binomial":
        builder.recipe = with_weights_as_trials(draft, builder.variables)
    builder.learn(limits)
    return builder.recipe, builder.design()


def relearn_design(recipe: Recipe, table: pa.Table, limits: Limits) -> tuple[Recipe, Design]:
    """The same terms in the same coding, with levels, means and knots learned again from these rows."""
    draft = recipe.model_copy(update={"factors": {}, "transforms": {}})
    builder = _Builder(draft, table, complete_rows(recipe, table), training=True)
    builder.learn(limits)
    return builder.recipe, builder.design()


def apply_recipe(recipe: Recipe, table: pa.Table, limits: Limits) -> Design:
    """The design of new data. It leaves out the rows that lack a predictor, which may be all of them."""
    check_new_data(recipe, table.schema)
    positions = positions_with_values(table, recipe.needed_columns)
    _check_cells(positions.size, sum(len(effects.columns) for effects in recipe.all_effects), limits)
    return _Builder(recipe, table, positions, training=False).design()


def complete_rows(recipe: Recipe, table: pa.Table) -> Ints:
    """The rows that `learn_design` keeps."""
    positions = positions_with_values(table, recipe.used_columns)
    return positions[~_counted_no_times(recipe, table)[positions]]


def factor_codes(recipe: Recipe, table: pa.Table) -> dict[str, Ints]:
    """For a table of complete rows: the level codes of each fixed-effect factor and of a text response."""
    factors = _Builder(recipe, table, np.arange(table.num_rows), training=False).factors
    variables = [recipe.response] if recipe.text_response else []
    variables += _factor_variables(recipe.fixed)
    return {variable: factors.codes(variable) for variable in variables}


def grouping_of(table: pa.Table, column: str) -> Grouping:
    rows = Rows.of(table, np.arange(table.num_rows))
    require_columns([column], rows.kinds, "The request")
    rows.check_usable([column])
    if table.column(column).null_count:
        first = int(np.argmax(table.column(column).is_null().to_numpy()))
        raise ModelError(
            f"Column {quoted(column)} is missing {rows.place(first)}, and every row needs a group."
        )
    labels = rows.labels(column)
    return Grouping(column, labels.levels, labels.codes)


def largest_factor_advice(levels: Mapping[str, int]) -> str:
    largest = max(levels, key=levels.__getitem__)
    return (
        f"The factor {clipped(largest)} has {levels[largest]:,} levels. "
        f"Leave it out, or make it a grouping: (1 | {clipped(largest)})."
    )


class _Builder:
    """Evaluates each variable once, for learning and for the matrices alike."""

    def __init__(self, recipe: Recipe, table: pa.Table, positions: Ints, training: bool) -> None:
        self.recipe = recipe
        self.table = table
        self.training = training
        rows = Rows.of(table, positions, None if training else recipe.typed_labels)
        self.variables = Variables(rows, dict(recipe.transforms), training)
        self.factors = Factors(self.variables, dict(recipe.factors))
        self.numeric: dict[str, list[Column]] = {}

    def learn(self, limits: Limits) -> None:
        """Fill in the draft recipe."""
        draft, factors = self.recipe, self.factors
        if draft.text_response and len(levels := factors.learn(draft.response)) != 2:
            remedy = f'To model one level against the rest, write I({clipped(draft.response)} == "level").'
            loss = self._lost_levels(draft.response) if len(levels) == 1 else None
            raise ModelError(
                f"The response {quoted(draft.response_name)} is text, so it must have two levels, and it has "
                f"{len(levels)}: {listed([quoted(level) for level in levels])}. " + (loss or remedy)
            )
        predictors = _factor_variables(*draft.all_effects)
        for variable in predictors:
            if len(levels := factors.learn(variable)) < 2:
                raise ModelError(
                    f"The factor {clipped(variable)} has only one level, {quoted(levels[0])}, in the rows "
                    "used, so it has no effect to estimate. "
                    + (self._lost_levels(variable) or "Remove it from the formula.")
                )
        self._read_numeric_variables()
        self._check_size(predictors, limits)

        widths = {variable: len(columns) for variable, columns in self.numeric.items()}

        def named(effects: Effects) -> Effects:
            return effects.model_copy(update={"columns": column_names(effects, factors.known, widths)})

        groups = tuple(
            group.model_copy(
                update={"effects": named(group.effects), "grouping": self._learn_grouping(group.grouping)}
            )
            for group in draft.groups
        )
        variance_by = draft.variance_by and self._learn_grouping(draft.variance_by)
        # The response, the offsets and the groupings may hold transforms too.
        for spelling in (draft.response, draft.failures, *draft.offsets):
            if spelling and not isinstance(node := parse_stored(spelling), Name):
                self.variables.evaluate(node)
        self.recipe = draft.model_copy(
            update={
                "fixed": named(draft.fixed),
                "groups": groups,
                "variance_by": variance_by,
                "factors": factors.known,
                "typed_labels": self._typed_labels(),
                "transforms": self.variables.learned,
            }
        )

    def design(self) -> Design:
        recipe, rows = self.recipe, self.variables.rows
        self._read_numeric_variables()
        y, trials, dropped = self._response(), trials_of(recipe, self.variables), self._dropped_rows()
        if recipe.response_is_share and y is not None and trials is not None:
            y = successes_of(recipe, self.variables, y, trials)
        offsets = [self.variables.vector(parse_stored(offset)) for offset in recipe.offsets]
        return Design(
            rows=rows.positions,
            n_dropped=dropped.size,
            columns=recipe.columns,
            has_intercept=recipe.fixed.has_intercept,
            spans=self._spans(recipe.fixed),
            response_name=recipe.response_name,
            y=y,
            success_level=recipe.factors[recipe.response].levels[1] if recipe.text_response else None,
            offset=np.sum(offsets, axis=0) if offsets else None,
            weights=weights_of(recipe, self.variables),
            trials=trials,
            known_sd=known_sds_of(recipe, self.variables),
            groups=self._group_terms(),
            variance_by=self.factors.grouping(recipe.variance_by) if recipe.variance_by else None,
            x=fill(recipe.fixed, self.numeric, self.factors, self.variables),
            warnings=(*notices_of(self.table), *(self._warnings(dropped) if self.training else ())),
        )

    def _learn_grouping(self, draft: GroupingRecipe) -> GroupingRecipe:
        grouping = self.factors.learn_grouping(draft)
        if len(levels := self.factors.level_names(grouping)) < 2:
            raise ModelError(
                f"The grouping {quoted(grouping.name)} has only one level, {quoted(levels[0])}, in the rows "
                "used, so nothing can vary by it. "
                + (self._lost_levels(*grouping.variables) or "Remove it, or add other groups.")
            )
        return grouping

    def _typed_labels(self) -> tuple[str, ...]:
        names = [name for name in self.recipe.used_columns if self.variables.rows.has_typed_labels(name)]
        for variable, factor in self.factors.known.items():
            if factor.from_text and spellings_of_one_number(factor.levels):
                names += names_under(parse_stored(variable))
        return tuple(dict.fromkeys(names))

    def _lost_levels(self, *spellings: str) -> str | None:
        """Why these variables have one level each, if their other levels went with the dropped rows."""
        nodes = [parse_stored(spelling) for spelling in spellings]
        present = positions_with_values(self.table, names_under(*nodes))
        present = present[~_counted_no_times(self.recipe, self.table)[present]]
        variables = Variables(Rows.of(self.table, present), dict(self.variables.learned), training=False)
        try:
            codes = np.array([variables.labels(node).codes for node in nodes])
        except ModelError:  # The dropped rows need not hold values that the formula can use.
            return None
        a_kept_row = np.searchsorted(present, self.variables.rows.positions[0])
        lost = present[(codes != codes[:, [a_kept_row]]).any(axis=0)]
        if not lost.size:
            return None
        return (
            f"Its {lost.size:,} row(s) of other levels were dropped for missing values in "
            f"{_gaps(self.recipe, self.table, lost)}. Fill those in, or leave out the column that "
            "lacks them."
        )

    def _read_numeric_variables(self) -> None:
        for effects in self.recipe.all_effects:
            for term in effects.terms:
                for variable, coding in term:
                    if coding == "numbers" and variable not in self.numeric:
                        self.numeric[variable] = self.variables.columns(parse_stored(variable))

    def _check_size(self, predictors: list[str], limits: Limits) -> None:
        n_columns = sum(
            effects.has_intercept
            + sum(term_width(term, self.numeric, self.factors) for term in effects.terms)
            for effects in self.recipe.all_effects
        )
        levels = {variable: len(self.factors.known[variable].levels) for variable in predictors}
        advice = largest_factor_advice(levels) if levels else "Use fewer terms or rows."
        check_columns(n_columns, limits, advice)
        _check_cells(self.variables.rows.count, n_columns, limits, advice)

    def _response(self) -> Floats | None:
        recipe, rows = self.recipe, self.variables.rows
        if not all(name in rows.kinds for name in recipe.response_columns):
            return None
        observed = rows.positions if self.training else positions_with_values(self.table, recipe.used_columns)
        source = (
            self if observed.size == rows.count else _Builder(recipe, self.table, observed, training=False)
        )
        if recipe.text_response:
            values = source.factors.codes(recipe.response).astype(np.float64)
        else:
            values = source.variables.vector(parse_stored(recipe.response))
        if source is self:
            return values
        y = np.full(rows.count, np.nan)
        y[np.searchsorted(rows.positions, observed)] = values
        return y

    def _group_terms(self) -> tuple[GroupTerm, ...]:
        terms = []
        for group in self.recipe.groups:
            grouping, columns = self.factors.grouping(group.grouping), group.effects.columns
            values = fill(group.effects, self.numeric, self.factors, self.variables)
            has_intercept = group.effects.has_intercept
            if group.correlated:
                terms.append(GroupTerm(grouping, columns, values, has_intercept, self._spans(group.effects)))
            else:
                terms += (
                    GroupTerm(grouping, (name,), values[:, [j]].copy(), has_intercept and j == 0, spans=())
                    for j, name in enumerate(columns)
                )
        return tuple(terms)

    def _spans(self, effects: Effects) -> tuple[TermSpan, ...]:
        spans, start = [], int(effects.has_intercept)
        for term in effects.terms:
            stop = start + term_width(term, self.numeric, self.factors)
            sources = names_under(*(parse_stored(variable) for variable, _ in term))
            spans.append(TermSpan(start, stop, frozenset(sources)))
            start = stop
        return tuple(spans)

    def _dropped_rows(self) -> Ints:
        """Those that miss a value, but for the ones that are counted no times."""
        is_dropped = (
            ~_counted_no_times(self.recipe, self.table) if self.training else np.ones(len(self.table), bool)
        )
        is_dropped[self.variables.rows.positions] = False
        return np.flatnonzero(is_dropped)

    def _warnings(self, dropped: Ints) -> tuple[Notice, ...]:
        doubts = (*self.factors.warnings, *slopes_of_labels(self.numeric, self.variables.rows))
        if not dropped.size:
            return doubts
        gaps, numbers = _gaps(self.recipe, self.table, dropped), listed((dropped + 1).tolist())
        detail = (
            f"Dropped {dropped.size:,} of {self.table.num_rows:,} rows for missing values in {gaps}. "
            f"The rows, counted from 1: {numbers}."
        )
        return (Notice(code="rows_dropped", detail=detail), *doubts)


def _counted_no_times(recipe: Recipe, table: pa.Table) -> Bools:
    """The empty cells of a frequency table, which stand for no rows at all."""
    is_zero = np.zeros(table.num_rows, dtype=bool)
    if recipe.counted_by is not None:
        rows = Rows.of(table, positions_with_values(table, [recipe.counted_by]))
        is_zero[rows.positions] = rows.values(recipe.counted_by) == 0
    return is_zero


def _why_no_row_is_kept(recipe: Recipe, table: pa.Table) -> str:
    if not table.num_rows:
        return "The data has no rows"
    if positions_with_values(table, recipe.used_columns).size:
        return "`weights` is 0 in every complete row"
    return f"Every row is missing a value, in {_gaps(recipe, table, np.arange(table.num_rows))}"


def _factor_variables(*all_effects: Effects) -> list[str]:
    parts = (part for effects in all_effects for term in effects.terms for part in term)
    return list(dict.fromkeys(variable for variable, coding in parts if coding != "numbers"))


def _gaps(recipe: Recipe, table: pa.Table, among: Ints) -> str:
    """The used columns that have missing values in these rows, those with the most first."""
    counts = {name: table.column(name).take(among).null_count for name in recipe.used_columns}
    worst_first = sorted(counts.items(), key=lambda item: -item[1])
    return listed([f"{quoted(name)} ({count:,})" for name, count in worst_first if count])


def _check_cells(
    n_rows: int, n_columns: int, limits: Limits, advice: str = "Use fewer terms or rows."
) -> None:
    if n_rows * n_columns > limits.design_cells:
        raise ModelError(
            f"The design would have {n_rows:,} rows × {n_columns:,} columns, and the limit is "
            f"{limits.design_cells:,} cells. {advice}"
        )

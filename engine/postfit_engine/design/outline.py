"""All that can be told of a design from the formula and the columns' types, without reading a value."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Literal

import pyarrow as pa

from postfit_engine.design.names import variable_name
from postfit_engine.design.recipe import Coding, Effects, GroupingRecipe, GroupRecipe, Recipe
from postfit_engine.design.rows import Rows
from postfit_engine.design.variables import Variables, dates_need_a_reading
from postfit_engine.errors import ModelError, listed
from postfit_engine.formula.expressions import bind
from postfit_engine.formula.labels import Labels
from postfit_engine.formula.parser import parse_formula, parse_stored
from postfit_engine.formula.terms import Predictors, Sum, Term, expand
from postfit_engine.formula.tree import Call, Name, Node, names_under, spell
from postfit_engine.formula.wording import quoted, shown, suggestion
from postfit_engine.limits import Limits
from postfit_engine.spec.model import ModelSpec


@dataclass(frozen=True)
class _Shape:
    """What a variable gives to a design."""

    kind: Literal["numbers", "factor", "truth"]
    width: int = 1  # of numbers, which are several columns if they are a basis


@dataclass(frozen=True)
class Outline:
    draft: Recipe  # without column names, levels or anything else that is learned
    n_terms: int  # the design has at least this many columns, the intercept included
    n_group_terms: int
    n_variable_columns: int  # held at once while the design is built

    @property
    def has_intercept(self) -> bool:
        return self.draft.fixed.has_intercept

    @property
    def has_trials(self) -> bool:
        return self.draft.trials is not None or self.draft.failures is not None

    @property
    def text_response(self) -> bool:
        return self.draft.text_response

    @property
    def used_columns(self) -> tuple[str, ...]:
        return self.draft.used_columns


def outline(spec: ModelSpec, schema: pa.Schema, limits: Limits) -> Outline:
    left, right = parse_formula(spec.formula, limits)
    variables = Variables(Rows.none_of(schema), {}, training=True)
    kinds = variables.rows.kinds
    roles = {"weights": spec.weights, "trials": spec.trials, "known_sd": spec.known_sd}
    roles["variance_by"] = spec.variance_by
    require_columns(names_under(left, right), kinds, "The formula")
    for role, column in roles.items():
        require_columns([] if column is None else [column], kinds, f"`{role}`")

    response, failures = _split_response(left, spec)
    response_columns = names_under(left)
    role_columns = [column for column in roles.values() if column is not None]
    reserved = {*response_columns, *role_columns}
    predictors = expand(right, [name for name in kinds if name not in reserved], limits)

    in_terms = _by_spelling(node for terms in _sums(predictors) for term in terms.terms for node in term)
    in_groupings = _by_spelling(node for group in predictors.varying for node in group.grouping)
    offsets = [bind(offset)[0] for offset in predictors.offsets if isinstance(offset, Call)]
    on_the_right = [*in_terms.values(), *in_groupings.values(), *offsets]
    predictor_columns = names_under(*on_the_right)
    _check_response_is_apart(response, response_columns, on_the_right, predictor_columns)
    needed = [*predictor_columns, *role_columns, *(response_columns if failures else [])]
    variables.rows.check_usable((*response_columns, *needed))
    for name in (*response_columns, *needed):
        if kinds[name] == "empty":
            raise ModelError(f"Column {quoted(name)} has no values, so no row is complete. Leave it out.")

    if isinstance(response, Name):
        variables.rows.check_no_odd_cell(response.name)
    shapes = {spelling: _shape(node, variables) for spelling, node in in_terms.items()}
    draft = Recipe(
        response_name=left.name if isinstance(left, Name) else spell(left),
        response=spell(response),
        failures=spell(failures) if failures else None,
        text_response=_shape(response, variables).kind == "factor" and not failures,
        fixed=_code(predictors.fixed, shapes),
        offsets=tuple(map(spell, offsets)),
        groups=tuple(
            GroupRecipe(
                grouping=_grouping(group.grouping),
                effects=_code(group.effects, shapes),
                correlated=group.correlated,
            )
            for group in predictors.varying
        ),
        weights=spec.weights,
        trials=spec.trials,
        known_sd=spec.known_sd,
        variance_by=None if spec.variance_by is None else _grouping((Name(spec.variance_by),)),
        response_columns=tuple(response_columns),
        needed_columns=tuple(dict.fromkeys(needed)),
    )
    for node in in_groupings.values():
        _shape(node, variables, as_grouping=True)
    _check_vectors(draft, variables, with_response=True)
    _check_no_effect_repeats(draft.groups)
    n_terms, *group_widths = (_fewest_columns(effects, shapes) for effects in draft.all_effects)
    check_columns(n_terms + sum(group_widths), limits)
    return Outline(
        draft,
        n_terms,
        n_group_terms=sum(1 if g.correlated else w for g, w in zip(draft.groups, group_widths, strict=True)),
        n_variable_columns=sum(shape.width for shape in shapes.values()) + len(draft.groups),
    )


def check_new_data(recipe: Recipe, schema: pa.Schema) -> None:
    variables = Variables(Rows.none_of(schema, recipe.typed_labels), {}, training=False)
    kinds = variables.rows.kinds
    if absent := [name for name in recipe.needed_columns if name not in kinds]:
        unused = set(kinds).difference(recipe.used_columns)
        hint = suggestion(absent[0], [name for name in kinds if name in unused], "others") if unused else ""
        why = " With cbind, the response's columns give each row's trials." if recipe.failures else ""
        names = listed([quoted(name) for name in absent])
        raise ModelError(f"The new data lacks columns that the model needs: {names}.{why} {hint}".strip())
    variables.rows.check_usable(name for name in recipe.used_columns if name in kinds)
    parts = {part: None for effects in recipe.all_effects for term in effects.terms for part in term}
    for variable, coding in parts:
        read = variables.columns if coding == "numbers" else variables.labels
        read(parse_stored(variable))
    _check_vectors(recipe, variables, with_response=all(name in kinds for name in recipe.response_columns))


def require_columns(names: Iterable[str], known: Mapping[str, object], user: str) -> None:
    for name in names:
        if name not in known:
            hint = suggestion(name, known, "columns")
            raise ModelError(f"{user} names {quoted(name)}, which is not a column of the data. {hint}")


def check_columns(count: int, limits: Limits, advice: str = "Use fewer terms.") -> None:
    if count > limits.design_columns:
        shown_count = f"{count:,}" if count < 10**15 else "far too many"
        raise ModelError(
            f"The formula makes {shown_count} columns, and the limit is {limits.design_columns:,}. {advice}"
        )


def _sums(predictors: Predictors) -> list[Sum]:
    return [predictors.fixed, *(group.effects for group in predictors.varying)]


def _by_spelling(nodes: Iterable[Node]) -> dict[str, Node]:
    return {spell(node): node for node in {id(node): node for node in nodes}.values()}


def _split_response(left: Node, spec: ModelSpec) -> tuple[Node, Node | None]:
    if not (isinstance(left, Call) and left.function == "cbind"):
        return left, None
    if len(left.arguments) != 2:
        raise ModelError(f"{shown(left)} must have two parts, as in cbind(successes, failures).")
    if spec.trials is not None:
        raise ModelError("cbind(successes, failures) already gives the trials, so leave out `trials`.")
    return left.arguments[0][1], left.arguments[1][1]


def _check_response_is_apart(
    response: Node, response_columns: list[str], on_the_right: list[Node], predictor_columns: list[str]
) -> None:
    # A response made of several columns may share some, as in I(after - before) ~ before.
    shares_its_column = len(response_columns) == 1 and response_columns[0] in predictor_columns
    if shares_its_column or response in on_the_right:
        raise ModelError(
            f"The response {shown(response)} is also on the right of the formula. Remove it there."
        )


def _shape(node: Node, variables: Variables, as_grouping: bool = False) -> _Shape:
    if isinstance(node, Name) and variables.rows.kinds[node.name] == "date" and not as_grouping:
        raise dates_need_a_reading(node)
    value = variables.labels(node) if as_grouping else variables.evaluate(node)
    dimensions = value.codes.shape if isinstance(value, Labels) else value.shape
    if not dimensions:
        raise ModelError(f"{shown(node)} uses no column. Put backticks, not quotes, around a column's name.")
    if isinstance(value, Labels):
        return _Shape("factor")
    return _Shape("truth") if value.dtype == bool else _Shape("numbers", prod(dimensions[1:]))


def _check_vectors(recipe: Recipe, variables: Variables, with_response: bool) -> None:
    """Check the types of what gives one number a row."""
    spellings = [*recipe.offsets, recipe.failures]
    if with_response and not recipe.text_response:
        spellings.append(recipe.response)
    for spelling in filter(None, spellings):
        variables.numbers(parse_stored(spelling))
    for role, name in (("weights", recipe.weights), ("trials", recipe.trials), ("known_sd", recipe.known_sd)):
        if name is not None and variables.rows.kinds[name] in ("text", "date"):
            variables.rows.check_no_odd_cell(name)
            raise ModelError(f"`{role}` needs a column of numbers, and {quoted(name)} holds text or dates.")


def _code(terms: Sum, shapes: Mapping[str, _Shape]) -> Effects:
    """R's marginality rule: a factor takes contrasts if the rest of its term lies in an earlier term."""
    earlier: set[frozenset[str]] = {frozenset()}
    holders: defaultdict[str, set[int]] = defaultdict(set)  # the earlier terms that hold each variable
    # Without an intercept, the first factor stands in for it.
    lacks_baseline = not terms.has_intercept
    coded = []
    for position, term in enumerate(terms.terms):
        spellings = [spell(node) for node in term]
        parts: list[tuple[str, Coding]] = []
        for variable in spellings:
            if shapes[variable].kind == "numbers":
                parts.append((variable, "numbers"))
                continue
            margin = frozenset(spellings) - {variable}
            has_margin = margin in earlier or bool(
                set.intersection(*sorted((holders[other] for other in margin), key=len))
            )
            if lacks_baseline or not has_margin:
                parts.append((variable, "indicators"))
            else:
                # The one contrast of a truth value is its own column of 0 and 1, under its own name.
                parts.append((variable, "numbers" if shapes[variable].kind == "truth" else "contrasts"))
            lacks_baseline = False
        for variable in spellings:
            holders[variable].add(position)
        earlier.add(frozenset(spellings))
        coded.append(tuple(parts))
    return Effects(has_intercept=terms.has_intercept, terms=tuple(coded))


def _fewest_columns(effects: Effects, shapes: Mapping[str, _Shape]) -> int:
    """Counts each factor as having two levels."""
    return effects.has_intercept + sum(
        prod(2 if coding == "indicators" else shapes[variable].width for variable, coding in term)
        for term in effects.terms
    )


def _grouping(term: Term) -> GroupingRecipe:
    name = ":".join(node.name if isinstance(node, Name) else spell(node) for node in term)
    return GroupingRecipe(name=name, variables=tuple(map(spell, term)))


def _check_no_effect_repeats(groups: Iterable[GroupRecipe]) -> None:
    seen = set()
    for group in groups:
        effects = [[variable for variable, _ in term] for term in group.effects.terms]
        for effect in [[], *effects] if group.effects.has_intercept else effects:
            if (key := (frozenset(effect), frozenset(group.grouping.variables))) in seen:
                name = ":".join(map(variable_name, effect)) or "The intercept"
                raise ModelError(
                    f"{name} varies by {quoted(group.grouping.name)} in two group terms. Keep it in one: "
                    "(x | g) includes the intercept, and (0 + x | g) leaves it out."
                )
            seen.add(key)

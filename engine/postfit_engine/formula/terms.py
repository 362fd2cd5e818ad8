"""The right side of a formula as terms, by R's version of the algebra of Wilkinson and Rogers (1973)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from postfit_engine.errors import ModelError
from postfit_engine.formula.tree import (
    Brackets,
    Call,
    Chain,
    Constant,
    Dot,
    Name,
    Node,
    Prefix,
    names_under,
    spell,
    walk,
)
from postfit_engine.formula.wording import shown
from postfit_engine.limits import Limits

Term = tuple[Node, ...]  # the variables that it multiplies
# While expanding, a term is a bit mask of its variables, and a dict is an ordered set of terms.
_Masks = dict[int, None]
# Products can repeat the same few terms without end, so steps are bounded as well as terms.
_STEPS_PER_TERM = 100


@dataclass(frozen=True)
class Sum:
    has_intercept: bool
    terms: tuple[Term, ...]  # main effects first, then by the number of variables


@dataclass(frozen=True)
class Varying:
    """`(effects | grouping)`."""

    effects: Sum
    grouping: Term
    correlated: bool


@dataclass(frozen=True)
class Predictors:
    fixed: Sum
    offsets: tuple[Node, ...]
    varying: tuple[Varying, ...]


def expand(right_side: Node, spare_columns: Sequence[str], limits: Limits) -> Predictors:
    """`.` stands for the spare columns, less those that an offset or a grouping uses."""
    taken: set[str] = set()
    for node in walk(right_side):
        if _is_offset(node):
            taken.update(names_under(node))
        elif bar := _split_bar(node):
            taken.update(names_under(bar[2]))
    budget = _Budget(limits)
    whole = _Expansion(budget, [name for name in spare_columns if name not in taken]).sum(right_side)

    fixed, offsets, varying = [], [], []
    for term in whole.terms:
        if len(term) == 1 and _is_offset(term[0]):
            offsets.append(term[0])
        elif len(term) == 1 and _split_bar(term[0]):
            varying += _expand_bar(term[0], budget)
            budget.allow_terms(len(varying))
        else:
            fixed.append(_ordinary(term))
    if not (whole.has_intercept or fixed or varying):
        raise ModelError("The formula has no terms and no intercept, so there is nothing to estimate.")
    budget.allow_terms(len(fixed) + sum(len(group.effects.terms) for group in varying))
    return Predictors(Sum(whole.has_intercept, tuple(fixed)), tuple(offsets), tuple(varying))


def _is_offset(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "offset"


def _split_bar(node: Node) -> tuple[Node, str, Node] | None:
    match node:
        case Brackets(Chain(effects, (("|" | "||" as bar, grouping),))):
            return effects, bar, grouping
    return None


def _ordinary(term: Term) -> Term:
    for node in term:
        if _is_offset(node) or _split_bar(node):
            raise ModelError(
                f"{shown(node)} must be added to the formula on its own, not inside an "
                "interaction or a group term."
            )
    return term


def _expand_bar(node: Node, budget: "_Budget") -> list[Varying]:
    parts = _split_bar(node)
    assert parts is not None
    left, bar, right = parts
    effects, groupings = _Expansion(budget, None).sum(left), _Expansion(budget, None).sum(right)
    if not (effects.has_intercept or effects.terms):
        raise ModelError(f"{shown(node)} has no effect to vary. For group means, write 1 before the bar.")
    if not groupings.terms:
        raise ModelError(f"{shown(node)} needs a grouping column after the bar, as in (1 | g).")
    budget.spend(len(effects.terms) * len(groupings.terms))
    for term in effects.terms:
        _ordinary(term)
    return [Varying(effects, _ordinary(grouping), correlated=bar == "|") for grouping in groupings.terms]


class _Budget:
    def __init__(self, limits: Limits) -> None:
        self._most_terms = limits.formula_terms
        self._steps_left = _STEPS_PER_TERM * limits.formula_terms

    def allow_terms(self, count: int) -> None:
        if count > self._most_terms:
            raise self._refusal()

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise self._refusal()

    def _refusal(self) -> ModelError:
        return ModelError(
            f"The formula expands past the limit of {self._most_terms:,} terms. "
            "Use fewer columns, or lower-order interactions."
        )


class _Expansion:
    """Expands one sum: the right side, or one side of a bar."""

    def __init__(self, budget: _Budget, dot_columns: Sequence[str] | None) -> None:
        self._budget = budget
        self._dot_columns = dot_columns
        self._positions: dict[str, int] = {}
        self._variables: list[Node] = []
        self._has_intercept = True

    def sum(self, node: Node) -> Sum:
        masks = sorted(self._terms(node, adding=True), key=int.bit_count)
        self._budget.spend(sum(mask.bit_count() ** 2 for mask in masks))  # the cost of finding their margins
        return Sum(self._has_intercept, tuple(tuple(self._variables_of(mask)) for mask in masks))

    def _variables_of(self, mask: int) -> Iterator[Node]:
        while mask:
            lowest = mask & -mask
            yield self._variables[lowest.bit_length() - 1]
            mask ^= lowest

    def _mask(self, node: Node) -> int:
        position = self._positions.setdefault(spell(node), len(self._variables))
        if position == len(self._variables):
            self._variables.append(node)
        return 1 << position

    def _terms(self, node: Node, adding: bool) -> _Masks:
        match node:
            case Name() | Call():
                return {self._mask(node): None}
            case Dot():
                return self._dot()
            case Constant(float(value)) if value in (0, 1):
                self._has_intercept = (value == 1) == adding
                return {}
            case Brackets(inner):
                return {self._mask(node): None} if _split_bar(node) else self._terms(inner, adding)
            case Prefix("+", operand):
                return self._terms(operand, adding)
            case Prefix("-", operand):
                self._terms(operand, not adding)
                return {}
            case Chain(_, (("+" | "-", _), *_)):
                return self._add(node, adding)
            case Chain(base, (("^", exponent),)):
                return self._power(self._terms(base, adding), exponent, node)
            case Chain(_, ((":" | "*" | "/" | "%in%", _), *_)):
                return self._multiply(node, adding)
            case Chain(_, (("|" | "||", _), *_)):
                raise ModelError(
                    f"In {shown(node)}, a group term needs its own brackets and one bar, as in y "
                    "~ x + (1 | g)."
                )
            case Constant(value):
                remedy = "Put backticks, not quotes, around a column's name"
                if not isinstance(value, str):
                    remedy = "Only 0 and 1 stand alone; put arithmetic inside I(), as in I(x + 2)"
                raise ModelError(f"{shown(node)} is not a term. {remedy}.")
        raise _needs_identity(node)

    def _dot(self) -> _Masks:
        if self._dot_columns is None:
            raise ModelError("A group term cannot use '.'. Name its columns.")
        if not self._dot_columns:
            raise ModelError("'.' stands for the columns that have no other role, and the data has none.")
        self._budget.allow_terms(len(self._dot_columns))
        self._budget.spend(10 * len(self._dot_columns))  # naming a variable costs about ten products
        return dict.fromkeys(self._mask(Name(name)) for name in self._dot_columns)

    def _add(self, chain: Chain, adding: bool) -> _Masks:
        total = self._terms(chain.first, adding)
        for operator, operand in chain.rest:
            if operator == "+":
                total |= self._terms(operand, adding)
                self._budget.allow_terms(len(total))
            else:
                for mask in self._terms(operand, not adding):
                    total.pop(mask, None)
        return total

    def _multiply(self, chain: Chain, adding: bool) -> _Masks:
        def factor(node: Node) -> _Masks:
            if isinstance(node, Constant) and isinstance(node.value, str):
                return self._terms(node, adding)
            if isinstance(node, Constant) or not (terms := self._terms(node, adding)):
                raise _needs_identity(chain)
            return terms

        left = factor(chain.first)
        for operator, operand in chain.rest:
            right = factor(operand)
            match operator:
                case ":":
                    left = self._cross(left, right)
                case "*":
                    left = left | right | self._cross(left, right)
                case "/":
                    self._budget.spend(len(left))
                    left |= self._cross([reduce(or_, left)], right)
                case "%in%":
                    left = self._cross(left, {reduce(or_, right): None})
                case _:
                    raise _needs_identity(chain)
            self._budget.allow_terms(len(left))
        return left

    def _power(self, base: _Masks, exponent: Node, whole: Node) -> _Masks:
        # R reads x^2 as x, which is never what was meant.
        if len(base) < 2:
            raise ModelError(
                f"In a formula ^ crosses terms, so {shown(whole)} is not a power. Write I({shown(whole)})."
            )
        match exponent:
            case Constant(float(order)) if order >= 1 and order.is_integer():
                terms = base
                for _ in range(min(int(order), len(base)) - 1):
                    terms = self._cross(base, terms)
                return terms
        raise ModelError(f"In {shown(whole)}, the order of interaction must be a whole number from 1.")

    def _cross(self, left: Iterable[int], right: _Masks) -> _Masks:
        crossed: _Masks = {}
        for mask in left:
            self._budget.spend(len(right))
            crossed.update({mask | other: None for other in right})
            self._budget.allow_terms(len(crossed))
        return crossed


def _needs_identity(node: Node) -> ModelError:
    return ModelError(f"{shown(node)} is not a term. For arithmetic or a comparison, write I({shown(node)}).")

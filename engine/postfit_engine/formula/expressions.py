"""Arithmetic, comparisons and logic: the language inside `I()`, and of contrasts."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postfit_engine.arrays import Floats
from postfit_engine.errors import ModelError
from postfit_engine.formula.labels import Labels
from postfit_engine.formula.parser import parse_expression
from postfit_engine.formula.tree import (
    Brackets,
    Call,
    Chain,
    Constant,
    Name,
    Node,
    Prefix,
    names_under,
    spell_name,
    spell_value,
)
from postfit_engine.formula.wording import clipped, quoted, shown, suggestion
from postfit_engine.limits import Limits

# Numbers or truth values: a scalar, one a row, or rows × columns.
Numbers = NDArray[Any]
Value = Numbers | Labels
Option = bool | float | str | tuple["Option", ...]

_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
}
_PREFIXES: dict[str, np.ufunc] = {"+": np.positive, "-": np.negative, "!": np.logical_not}
_OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "&&": np.logical_and,
    "|": np.logical_or,
    "||": np.logical_or,
}
_OF_OTHER_PACKAGES = {
    **dict.fromkeys(
        ("Treatment", "contr.treatment"), 'To choose the reference level, write factor(x, ref = "level").'
    ),
    **dict.fromkeys(("cens", "Surv"), "Postfit does not fit censored responses."),
    "Q": "Put backticks around an unusual name, as in `mean income`.",
    "ln": "The natural logarithm is log.",
}


class Evaluator:
    """Interprets a tree over a fixed table of functions. Subclasses supply the values of names."""

    def read(self, name: str) -> Value:
        raise ModelError(
            f"An option must be a constant, and {quoted(name)} is a name. Put quotes around text."
        )

    def place(self, position: int) -> str:
        """Where a value stands, for messages."""
        return "here"

    def function_names(self) -> list[str]:
        return ["I", *_FUNCTIONS]

    def evaluate(self, node: Node) -> Value:
        match node:
            case Name(name):
                return self.read(name)
            case Constant(str(text)):
                return Labels((text,), np.zeros((), dtype=np.int64), from_text=True)
            case Constant(value):
                return np.asarray(value)
            case Brackets(inner):
                return self.evaluate(inner)
            case Prefix(operator, operand):
                return np.asarray(_PREFIXES[operator](self.numbers(operand)))
            case Chain():
                return self._chain(node)
            case Call():
                return self.call(node)
        raise ModelError("'.' stands for columns only as a term of a formula, as in y ~ . or y ~ .^2.")

    def numbers(self, node: Node) -> Floats:
        """One number a row, or a scalar."""
        return self._as_numbers(self.evaluate(node), node)

    def labels(self, node: Node) -> Labels:
        return self.as_labels(self.evaluate(node), node)

    def call(self, call: Call) -> Value:
        if call.function == "I":
            return self.evaluate(bind(call)[0])
        if call.function not in _FUNCTIONS:
            raise ModelError(
                f"There is no function {quoted(call.function)}. {self._instead_of(call.function)}"
            )
        subject, options = bind(call, ("base",) if call.function == "log" else ())
        with np.errstate(all="ignore"):
            result = _FUNCTIONS[call.function](self.numbers(subject))
            if "base" in options:
                base = np.log(self.numbers(options["base"]))
                result = result / self.finite(base, call)
        return self.finite(result, call)

    def _instead_of(self, function: str) -> str:
        without_package = function.removeprefix("np.").removeprefix("numpy.")
        if known := _OF_OTHER_PACKAGES.get(function):
            return known
        # Names are so short that a loose match would offer ns for cens.
        return suggestion(without_package, self.function_names(), "functions", likeness=0.75)

    def finite(self, values: Numbers, node: Node) -> Numbers:
        """Checked at every step, because a later comparison would hide a NaN."""
        if not (good := np.isfinite(values)).all():
            first = np.unravel_index(np.argmin(good), good.shape)
            where = f" {self.place(int(first[0]))}" if first else ""
            raise ModelError(
                f"{shown(node)} is {values[first]}{where}, and must be a finite number. "
                "Change the expression, or correct the values that it uses."
            )
        return np.asarray(values)

    def _chain(self, chain: Chain) -> Value:
        left = self.evaluate(chain.first)
        for step, (operator, operand) in enumerate(chain.rest):
            so_far = chain if step else chain.first
            if operator == ":":
                raise ModelError(
                    f"':' is not arithmetic, in {shown(chain)}. Multiply with *, "
                    "and put backticks around a name that holds a colon."
                )
            if operator == "%in%":
                left = self._is_among(left, so_far, as_tuple(option_value(operand)))
                continue
            right = self.evaluate(operand)
            if operator in ("==", "!=") and (isinstance(left, Labels) or isinstance(right, Labels)):
                ours, theirs = self.as_labels(left, so_far), self.as_labels(right, operand)
                self.check_comparable(ours, theirs, chain)
                same = ours.positions_in(theirs.levels, theirs.from_text)[ours.codes] == theirs.codes
                left = np.asarray(same == (operator == "=="))
                continue
            with np.errstate(all="ignore"):
                result = _OPERATORS[operator](
                    self._as_numbers(left, so_far), self._as_numbers(right, operand)
                )
            left = self.finite(result, chain)
        return left

    def _is_among(self, value: Value, node: Node, choices: Iterable[Option]) -> Numbers:
        labels = self.as_labels(value, node)
        levels = [spell_value(choice) for choice in choices if not isinstance(choice, tuple)]
        return np.asarray((labels.positions_in(levels, from_text=True) >= 0)[labels.codes])

    def _as_numbers(self, value: Value, node: Node) -> Floats:
        if isinstance(value, Labels):
            raise self.not_numbers(value, node)
        return _one_column(value, node).astype(np.float64, copy=False)

    def as_labels(self, value: Value, node: Node) -> Labels:
        return value if isinstance(value, Labels) else Labels.of_numbers(_one_column(value, node))

    def check_comparable(self, left: Labels, right: Labels, comparison: Node) -> None:
        """For subclasses that can tell a misspelled level from one that these values happen to lack."""

    def not_numbers(self, labels: Labels, node: Node) -> ModelError:
        return ModelError(f"{shown(node)} is text, and a number is needed there.")


def _one_column(values: Numbers, node: Node) -> Numbers:
    if values.ndim > 1:
        raise ModelError(f"{shown(node)} makes several columns, and one is needed there.")
    return values


def bind(
    call: Call, options: tuple[str, ...] = (), others_allowed: bool = False
) -> tuple[Node, dict[str, Node]]:
    """A call's first argument and its options by name. Unnamed ones take the free names in order, as in R."""
    bound: dict[str, Node] = {}
    for keyword, value in call.arguments:
        if keyword is None:
            continue
        if keyword in bound:
            raise ModelError(f"{shown(call)} gives {clipped(keyword)} twice.")
        if keyword not in ("x", *options) and not others_allowed:
            remedy = f"Its options are: {', '.join(options)}" if options else "To compare, write =="
            raise ModelError(f"In {shown(call)}, there is no option {quoted(keyword)}. {remedy}.")
        bound[keyword] = value
    free = [name for name in ("x", *options) if name not in bound]
    unnamed = [value for keyword, value in call.arguments if keyword is None]
    if len(unnamed) > len(free):
        raise ModelError(f"{shown(call)} has too many arguments.")
    bound.update(zip(free, unnamed, strict=False))
    if "x" not in bound:
        raise ModelError(f"{shown(call)} needs something to work on, as in {call.function}(x).")
    return bound.pop("x"), bound


def option_value(node: Node) -> Option:
    """A constant, constant arithmetic, or `c(...)` of those."""
    match node:
        case Call("c", arguments):
            return tuple(item for _, argument in arguments for item in as_tuple(option_value(argument)))
        case Constant(value):
            return value
    return float(Evaluator().numbers(node))


def as_tuple(option: Option) -> tuple[Option, ...]:
    return option if isinstance(option, tuple) else (option,)


class _OverDraws(Evaluator):
    def __init__(self, values: Mapping[str, Floats]) -> None:
        self._values = values

    def read(self, name: str) -> Value:
        return np.ravel(self._values[name])

    def place(self, position: int) -> str:
        return "at some of the draws"


def names_in(text: str, limits: Limits) -> set[str]:
    return set(names_under(parse_expression(text, limits)))


def evaluate_text(text: str, values: Mapping[str, Floats], limits: Limits) -> Floats:
    """Evaluate an expression over arrays of one shape, which the result has too.

    Empty arrays check an expression without computing anything.
    """
    node = parse_expression(text, limits)
    if not (names := names_under(node)):
        raise ModelError(f"{shown(node)} uses no parameter. Put backticks, not quotes, around unusual names.")
    for name in names:
        if name not in values:
            hint = suggestion(name, values, "parameters")
            raise ModelError(f"There is no parameter {clipped(spell_name(name))}. {hint}")
    return _OverDraws(values).numbers(node).reshape(values[names[0]].shape)

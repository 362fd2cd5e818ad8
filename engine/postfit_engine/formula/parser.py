"""Text to tree, with R's precedence."""

import math
import re
from functools import cache, lru_cache
from typing import cast

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from postfit_engine.errors import ModelError
from postfit_engine.formula.tree import (
    PLAIN_NAME,
    TRUTH_VALUES,
    Brackets,
    Call,
    Chain,
    Constant,
    Dot,
    Name,
    Node,
    Prefix,
    children,
    is_plain,
)
from postfit_engine.formula.wording import quoted
from postfit_engine.limits import Limits

_GRAMMAR = rf"""
formula: either "~" either
expression: either

?either: both (OR both)*                -> chain
?both: negation (AND negation)*         -> chain
?negation: comparison
    | NOT negation                      -> prefix
?comparison: sum (COMPARE sum)?         -> chain
?sum: product (SIGN product)*           -> chain
?product: special (TIMES special)*      -> chain
?special: crossing (SPECIAL crossing)*  -> chain
?crossing: signed (COLON signed)*       -> chain
?signed: power
    | SIGN signed                       -> prefix
?power: atom (POWER signed)?            -> chain
?atom: NAME                             -> name
    | BACKTICKED                        -> backticked
    | NUMBER                            -> number
    | STRING                            -> string
    | "."                               -> dot
    | "(" either ")"                    -> brackets
    | NAME "(" (argument ("," argument)*)? ")" -> call
argument: [NAME "="] either

OR: "||" | "|"
AND: "&&" | "&"
NOT: "!"
COMPARE.2: "<=" | ">=" | "==" | "!=" | "<" | ">"
SIGN: "+" | "-"
TIMES: "*" | "/"
SPECIAL: "%%" | "%/%" | "%in%"
COLON: ":"
POWER.2: "^" | "**"
NAME: /{PLAIN_NAME.pattern}/
BACKTICKED: /`(?:[^`\\]|\\.)*`/s
STRING: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/s
NUMBER: /(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?/
%ignore /\s+/
"""
# Trees are read recursively, so their height must stay well inside Python's stack.
_TALLEST_TREE = 160
_ESCAPE = re.compile(r"""\\([\\`"'])""")


def _unquote(token: Token) -> str:
    return _ESCAPE.sub(r"\1", token[1:-1])


@v_args(inline=True)
class _TreeBuilder(Transformer[Token, Node]):
    def formula(self, response: Node, predictors: Node) -> Node:
        return Chain(response, (("~", predictors),))

    def expression(self, node: Node) -> Node:
        return node

    def chain(self, first: Node, *rest: Token | Node) -> Node:
        if not rest:
            return first
        operators = ("^" if token == "**" else str(token) for token in rest[::2])
        return Chain(first, tuple(zip(operators, cast(tuple[Node, ...], rest[1::2]), strict=True)))

    def prefix(self, operator: Token, operand: Node) -> Node:
        return Prefix(str(operator), operand)

    def name(self, token: Token) -> Node:
        return Constant(TRUTH_VALUES[token]) if token in TRUTH_VALUES else Name(str(token))

    def backticked(self, token: Token) -> Node:
        return Name(_unquote(token))

    def number(self, token: Token) -> Node:
        if math.isinf(value := float(token)):
            raise ModelError(f"The number {quoted(str(token))} is too large.")
        return Constant(value)

    def string(self, token: Token) -> Node:
        return Constant(_unquote(token))

    def dot(self) -> Node:
        return Dot()

    def brackets(self, inner: Node) -> Node:
        return Brackets(inner)

    def call(self, function: Token, *arguments: tuple[str | None, Node]) -> Node:
        return Call(str(function), arguments)

    def argument(self, keyword: Token | None, value: Node) -> tuple[str | None, Node]:
        if keyword not in (None, "x") and value in (Name("T"), Name("F")):  # as in raw = T
            value = Constant(value == Name("T"))
        return (None if keyword is None else str(keyword)), value


@cache
def _parser() -> Lark:
    return Lark(
        _GRAMMAR, parser="lalr", lexer="basic", start=["formula", "expression"], transformer=_TreeBuilder()
    )


def parse_formula(text: str, limits: Limits) -> tuple[Node, Node]:
    """The response and the predictors."""
    response, predictors = children(_parse_within(text, "formula", limits))
    return response, predictors


def parse_expression(text: str, limits: Limits) -> Node:
    return _parse_within(text, "expression", limits)


def parse_stored(text: str) -> Node:
    """Read back what `spell` wrote. It passed the limits of its day, so today's do not apply."""
    return Name(text) if is_plain(text) else _parse_cached(text, "expression")[0]


def _parse_within(text: str, start: str, limits: Limits) -> Node:
    if len(text) > limits.formula_length:
        raise ModelError(
            f"The {start} has {len(text):,} characters, and the limit is {limits.formula_length:,}."
        )
    node, depth = _parse_cached(text, start)
    if depth > limits.formula_depth:
        raise ModelError(f"The {start} nests brackets {depth} deep, and the limit is {limits.formula_depth}.")
    return node


def _parse_cached(text: str, start: str) -> tuple[Node, int]:
    """A recipe can have thousands of short variables, and the tree of a long formula takes megabytes."""
    return (_parse_short if len(text) <= 120 else _parse_long)(text, start)


def _parse(text: str, start: str) -> tuple[Node, int]:
    """The tree, and how deep its brackets nest."""
    try:
        node = cast(Node, _parser().parse(text, start=start))
    except UnexpectedInput as error:
        raise ModelError(_explain(error, text, start)) from None
    deepest, level = 0, [(node, 0)]
    for _ in range(_TALLEST_TREE):
        level = [
            (child, depth + isinstance(parent, Brackets | Call))
            for parent, depth in level
            for child in children(parent)
        ]
        if not level:
            return node, deepest
        deepest = max(deepest, *(depth for _, depth in level))
    raise ModelError(f"The {start} nests brackets and operators past the limit of {_TALLEST_TREE} levels.")


_parse_short, _parse_long = lru_cache(maxsize=10_000)(_parse), lru_cache(maxsize=16)(_parse)


def _explain(error: UnexpectedInput, text: str, start: str) -> str:
    if start == "formula" and ("~" not in text or text.lstrip().startswith("~")):
        return "The formula needs a response, then ~, then the predictors, as in y ~ x."
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        lacking = "a closing bracket" if text.count("(") > text.count(")") else "its last term"
        return f"The {start} ends too soon, after {quoted(text[-30:])}: it lacks {lacking}."
    at = error.pos_in_stream or 0
    found = str(error.token) if isinstance(error, UnexpectedToken) else text[at]
    if found in ("`", '"', "'"):
        advice = "It is never closed."
    elif found == "=":
        advice = "To compare, write == inside I()."
    elif found in (")", "~", ","):
        advice = "Check the brackets, and that every operator has a term on each side."
    else:
        advice = "Put one operator between terms, and backticks around a name that holds spaces or symbols."
    after = f", after {quoted(text[max(0, at - 30) : at])}" if at else ""
    return f"The {start} has an unexpected {quoted(found)} at character {at + 1}{after}. {advice}"

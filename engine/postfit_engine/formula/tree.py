"""The syntax tree, and its one standard spelling."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# Combining accents are not `\w`, yet some systems store every accented letter that way.
PLAIN_NAME = re.compile(r"(?:[^\W\d]|\.(?=[^\W\d]|\.))[\w.\u0300-\u036f]*")
TRUTH_VALUES = {"TRUE": True, "FALSE": False}
_UNSPACED = {"/", "^", ":"}  # as R prints them


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Constant:
    value: bool | float | str


@dataclass(frozen=True, slots=True)
class Dot:
    """Every column that has no other role."""


@dataclass(frozen=True, slots=True)
class Brackets:
    inner: "Node"


@dataclass(frozen=True, slots=True)
class Prefix:
    operator: str
    operand: "Node"


@dataclass(frozen=True, slots=True)
class Chain:
    """Operators of one precedence, applied from the left. Flat, so that a long sum is not a deep tree."""

    first: "Node"
    rest: tuple[tuple[str, "Node"], ...]


@dataclass(frozen=True, slots=True)
class Call:
    function: str
    arguments: tuple[tuple[str | None, "Node"], ...]  # each with its keyword, if it has one


Node = Name | Constant | Dot | Brackets | Prefix | Chain | Call


def children(node: Node) -> list[Node]:
    match node:
        case Brackets(inner) | Prefix(_, inner):
            return [inner]
        case Chain(first, rest):
            return [first, *(operand for _, operand in rest)]
        case Call(_, arguments):
            return [argument for _, argument in arguments]
    return []


def walk(node: Node) -> Iterator[Node]:
    """The node and all below it, from left to right."""
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending.extend(reversed(children(current)))


def names_under(*nodes: Node) -> list[str]:
    """Each name that the nodes use, once, in order of appearance."""
    return list(
        dict.fromkeys(found.name for node in nodes for found in walk(node) if isinstance(found, Name))
    )


def is_plain(name: str) -> bool:
    return PLAIN_NAME.fullmatch(name) is not None and name not in TRUTH_VALUES


def enclose(text: str, mark: str) -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


def spell_name(name: str) -> str:
    return name if is_plain(name) else enclose(name, "`")


def spell_value(value: bool | float | str) -> str:
    """A value as the name of a level: 4 and 4.0 are both `4`."""
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e18:
        return str(int(value))
    return str(value)


def spell(node: Node) -> str:
    """The node as R would print it. Parsing the result gives the same node, so recipes store this."""
    match node:
        case Name(name):
            return spell_name(name)
        case Constant(value):
            return enclose(value, '"') if isinstance(value, str) else spell_value(value)
        case Dot():
            return "."
        case Brackets(inner):
            return f"({spell(inner)})"
        case Prefix(operator, operand):
            return operator + spell(operand)
        case Chain(first, rest):
            return spell(first) + "".join(
                (operator if operator in _UNSPACED else f" {operator} ") + spell(operand)
                for operator, operand in rest
            )
        case Call(function, arguments):
            spelled = (f"{key} = {spell(value)}" if key else spell(value) for key, value in arguments)
            return f"{function}({', '.join(spelled)})"

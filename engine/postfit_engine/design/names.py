"""Names of design columns, which become the names of parameters."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

from postfit_engine.design.recipe import Effects, Factor
from postfit_engine.errors import ModelError
from postfit_engine.formula.parser import parse_stored
from postfit_engine.formula.tree import Name, enclose
from postfit_engine.formula.wording import quoted

INTERCEPT = "Intercept"
# Every name that the engine gives to a parameter other than a coefficient.
_RESERVED = re.compile(
    r"Intercept|sigma|lambda|tau|shape|nu|sigma_scale|sigma_nu|sigma\[.*\]|(sd|cor)\(.*\|.*|[^|]*\|.*\]|",
    re.DOTALL,
)


def variable_name(variable: str, keep_backticks: bool = False) -> str:
    node = parse_stored(variable)
    if not isinstance(node, Name):
        return variable
    if _RESERVED.fullmatch(node.name):
        return enclose(node.name, "`")
    return variable if keep_backticks else node.name


def column_names(
    effects: Effects, factors: Mapping[str, Factor], widths: Mapping[str, int]
) -> tuple[str, ...]:
    """`widths` has the number of columns of each numeric variable."""
    names = _names(effects, factors, widths, keep_backticks=False)
    if len(set(names)) < len(names):
        # A column of the data is called something like `log(x)` or `a:b`, beside the real thing.
        clashing = _repeated(names)
        fuller = _names(effects, factors, widths, keep_backticks=True)
        names = [full if name in clashing else name for name, full in zip(names, fuller, strict=True)]
        if clashing := _repeated(names):
            raise ModelError(
                f"Two coefficients would be named {quoted(min(clashing))}. Rename a column or a level."
            )
    return tuple(names)


def _repeated(names: Sequence[str]) -> set[str]:
    return {name for name, count in Counter(names).items() if count > 1}


def _names(
    effects: Effects, factors: Mapping[str, Factor], widths: Mapping[str, int], keep_backticks: bool
) -> list[str]:
    names = [INTERCEPT] if effects.has_intercept else []
    for term in effects.terms:
        choices = []
        for variable, coding in term:
            name = variable_name(variable, keep_backticks)
            if coding != "numbers":
                choices.append(
                    [f"{name}[{level}]" for level in factors[variable].levels[coding == "contrasts" :]]
                )
            elif widths[variable] > 1:
                choices.append([f"{name}[{k + 1}]" for k in range(widths[variable])])
            else:
                choices.append([name])
        # As in R, the first variable changes fastest.
        names += (":".join(reversed(parts)) for parts in product(*reversed(choices)))
    return names

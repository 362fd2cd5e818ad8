"""How a table becomes a design, with all that was learned from the training rows.

This is a stored format: add fields with defaults, and never change what an existing one means.
A variable is an expression in its standard spelling, such as `age`, `log(x)` or `factor(period)`.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict

# A factor is coded by contrasts with its first level, or by an indicator for every level.
Coding = Literal["numbers", "contrasts", "indicators"]
Term = tuple[tuple[str, Coding], ...]  # the variables that it multiplies


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class Factor(_Stored):
    levels: tuple[str, ...]
    from_text: bool


class Effects(_Stored):
    """The columns of one matrix."""

    has_intercept: bool
    terms: tuple[Term, ...]
    columns: tuple[str, ...] = ()


class GroupingRecipe(_Stored):
    name: str
    variables: tuple[str, ...]
    # With several variables: the combinations of their levels' positions that were seen.
    combinations: tuple[tuple[int, ...], ...] = ()


class GroupRecipe(_Stored):
    grouping: GroupingRecipe
    effects: Effects
    correlated: bool


class Recipe(_Stored):
    version: Literal[1] = 1
    response_name: str
    response: str  # with `cbind`, the successes
    failures: str | None
    text_response: bool
    fixed: Effects
    offsets: tuple[str, ...]
    groups: tuple[GroupRecipe, ...]
    weights: str | None
    trials: str | None
    response_is_share: bool = False  # of `trials`, which the request gave as `weights`
    counted_by: str | None = None  # `weights` that count rows, so that a row with 0 is not fitted
    known_sd: str | None
    variance_by: GroupingRecipe | None
    response_columns: tuple[str, ...]
    needed_columns: tuple[str, ...]  # those that new data must have
    factors: dict[str, Factor] = {}  # by variable
    typed_labels: tuple[str, ...] = ()  # columns whose levels, such as 1.1 and 1.10, numbers would merge
    transforms: dict[str, dict[str, tuple[float, ...]]] = {}  # means, knots and the like, by call

    @property
    def columns(self) -> tuple[str, ...]:
        return self.fixed.columns

    @property
    def used_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.response_columns + self.needed_columns))

    @property
    def all_effects(self) -> tuple[Effects, ...]:
        return (self.fixed, *(group.effects for group in self.groups))

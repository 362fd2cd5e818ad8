"""The numbers that a formula makes of a table."""

from dataclasses import dataclass

from postfit_engine.arrays import Floats, Ints
from postfit_engine.results.base import Notice


@dataclass(frozen=True)
class Grouping:
    """Which group each row is in.

    On new data, groups that the fit never saw are numbered on from `len(levels)`, one number each.
    """

    name: str
    levels: tuple[str, ...]
    index: Ints


@dataclass(frozen=True)
class TermSpan:
    """The neighbouring columns that one term of a formula fills. An intercept is no term."""

    start: int
    stop: int
    sources: frozenset[str]  # the columns of the data that it is made from


@dataclass(frozen=True)
class GroupTerm:
    """Effects that vary by group and correlate with each other. `(x || g)` makes one term a column."""

    grouping: Grouping
    columns: tuple[str, ...]
    values: Floats  # rows × columns
    has_intercept: bool  # if so, it is the first column
    spans: tuple[TermSpan, ...]


@dataclass(frozen=True)
class Design:
    """Every array has one entry for each row that was kept."""

    rows: Ints  # their positions in the table, from 0
    n_dropped: int
    columns: tuple[str, ...]
    x: Floats  # rows × columns, C order, in the data's own units
    has_intercept: bool  # if so, it is the first column
    spans: tuple[TermSpan, ...]
    response_name: str
    y: Floats | None  # on new data: None without the response's columns, and NaN where it is missing
    success_level: str | None  # the level that counts as 1, when the response is text
    offset: Floats | None
    weights: Floats | None
    trials: Floats | None  # from `trials` or `cbind`
    known_sd: Floats | None
    groups: tuple[GroupTerm, ...]
    variance_by: Grouping | None
    warnings: tuple[Notice, ...]

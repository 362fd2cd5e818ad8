"""Text that is probably not meant as a factor. Writing `factor(x)` skips the refusals."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from postfit_engine.arrays import Bools
from postfit_engine.design.odd_cells import LIKE_A_NUMBER, describe_odd_cell, odd_cell_error
from postfit_engine.design.rows import Rows
from postfit_engine.design.variables import dates_need_a_reading
from postfit_engine.errors import ModelError
from postfit_engine.formula.labels import Labels, spellings_of_one_number
from postfit_engine.formula.parser import parse_stored
from postfit_engine.formula.tree import Name
from postfit_engine.formula.wording import quoted, shown
from postfit_engine.results.base import Notice

_WHOLE_NUMBER = r"^-?\d+$"
_MONTH = r"[A-Za-z\x{c0}-\x{17f}]{3,9}\.?"  # A class of all letters takes milliseconds to compile.
_DATE = (
    r"^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    r"|\d\d?[- ]" + _MONTH + r"[- ](\d\d|\d{4})|" + _MONTH + r" \d\d?, \d{4})([ T]\d\d?:\d\d.*)?\s*$"
)
_CLOCK = r"^(-?\d+ days?,? \+?)?\d+:\d\d(:\d\d(\.\d+)?)?$|^-?\d+ days?$"
# Up to this many times, or whole numbers sent as text that repeat, are taken for categories.
_MOST_CODES = 20


def check_is_categorical(column: Name, labels: Labels, rows: Rows) -> None:
    levels = pa.array(labels.levels, pa.string())
    if rows.has_declared_levels(column.name) or rows.kinds[column.name] == "number":
        return
    if not _matching(levels, r"\d").any():
        return
    counts = np.bincount(labels.codes, minlength=len(levels))

    def prevails(matches: Bools) -> bool:
        return bool(
            counts[matches].sum() > rows.count / 2 or matches.sum() > max(_MOST_CODES, len(levels) / 2)
        )

    if prevails(_matching(levels, _DATE)):
        raise dates_need_a_reading(column)
    if len(levels) > _MOST_CODES and prevails(_matching(levels, _CLOCK)):
        name = shown(column)
        raise ModelError(
            f"Column {name} holds times or durations. Write days({name}) for a slope by the day, "
            f"I(24 * days({name})) for one by the hour, or factor({name}) for an effect of each."
        )
    are_codes = len(levels) <= min(_MOST_CODES, rows.count / 2) and _matching(levels, _WHOLE_NUMBER).all()
    if prevails(_matching(levels, LIKE_A_NUMBER)) and not are_codes:
        cells = pa.chunked_array([levels.take(labels.codes)])
        raise odd_cell_error(column.name, describe_odd_cell(cells, rows.place))


def doubtful_levels(name: str, labels: Labels) -> Notice | None:
    """Point out a blank level, or two that differ only in letter case, in spaces, or as 5 and 5.0 do."""
    if any(not level.strip() for level in labels.levels):
        return Notice(
            code="blank_level",
            detail=f"{name} has blank text, which is fitted as a level. If it means missing, send null.",
        )
    twins = spellings_of_one_number(labels.levels)
    if twins and all(twin.isdecimal() for twin in twins) and int(twins[0][:100]) != int(twins[1][:100]):
        twins = None  # long ids, which only a double would confuse
    seen: dict[str, str] = {}
    for level in labels.levels:
        if (first := seen.setdefault(level.strip().casefold(), level)) != level:
            twins = first, level
            break
    if twins is None:
        return None
    return Notice(
        code="similar_levels",
        detail=f"{name} has the levels {quoted(twins[0])} and {quoted(twins[1])}, which are fitted as "
        "different. If they are the same, spell them alike.",
    )


def slopes_of_labels(numeric_variables: Iterable[str], rows: Rows) -> Iterator[Notice]:
    for variable in numeric_variables:
        if isinstance(node := parse_stored(variable), Name) and rows.has_typed_labels(node.name):
            yield Notice(
                code="labels_as_numbers",
                detail=f"{shown(node)} is fitted as a slope, so cells that were typed differently, as 1.1 "
                f"and 1.10 are, count as one number. If they are labels, write factor({shown(node)}).",
            )


def _matching(levels: pa.Array, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(levels, pattern).to_numpy(zero_copy_only=False))

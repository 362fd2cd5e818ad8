"""Text that is probably not meant as a factor. Writing `factor(x)` skips the refusals."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from postfit_engine.arrays import Bools
from postfit_engine.design.rows import Rows
from postfit_engine.design.variables import dates_need_a_reading
from postfit_engine.errors import ModelError
from postfit_engine.formula.labels import Labels
from postfit_engine.formula.tree import Name
from postfit_engine.formula.wording import quoted, shown
from postfit_engine.results.base import Notice

# Also as people dress them: 1,234.5, 1 234,5, $12, (3.50), 45%.
_NUMBER = r"^\s*[-+−(]?[$€£¥]?\s?[-+]?[.,]?\d[\d.,'\x{a0}\x{202f} ]*([eE][-+]?\d+)?\s?[-%$€£)]?\s*$"
_WHOLE_NUMBER = r"^-?\d+$"
_DATE = (
    r"^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    r"|\d\d?[- ]\pL{3,9}\.?[- ](\d\d|\d{4})|\pL{3,9}\.? \d\d?, \d{4})([ T]\d\d?:\d\d.*)?\s*$"
)
# Up to this many whole numbers sent as text, if they repeat, are taken for the codes of categories.
_MOST_CODES = 20


def check_is_categorical(column: Name, labels: Labels, rows: Rows) -> None:
    levels = pa.array(labels.levels, pa.string())
    if not _matching(levels, r"\d").any():
        return
    counts = np.bincount(labels.codes, minlength=len(levels))

    def prevails(matches: Bools) -> bool:
        return bool(
            counts[matches].sum() > rows.count / 2 or matches.sum() > max(_MOST_CODES, len(levels) / 2)
        )

    if prevails(_matching(levels, _DATE)):
        raise dates_need_a_reading(column)
    if not prevails(numeric := _matching(levels, _NUMBER)):
        return
    whole = _matching(levels, _WHOLE_NUMBER)
    if whole.all() and len(levels) <= min(_MOST_CODES, rows.count / 2):
        return
    plain = _matching(levels, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    odd = ~numeric if not numeric.all() else ~plain
    position = int(np.argmax(odd[labels.codes]))
    cell = f"{quoted(labels.levels[labels.codes[position]])} {rows.place(position)}"
    cause = f"holds numbers as text, such as {cell}" if numeric.all() else f"mixes numbers with text: {cell}"
    raise ModelError(
        f"Column {quoted(column.name)} {cause}. Send plain numbers, with null or an empty cell for a missing "
        f"one, or write factor({shown(column)}) if these are categories."
    )


def similar_levels(name: str, labels: Labels) -> Notice | None:
    """Point out two levels that differ only in letter case or in the spaces around them."""
    seen: dict[str, str] = {}
    for level in labels.levels:
        if (twin := seen.setdefault(level.strip().casefold(), level)) != level:
            return Notice(
                code="similar_levels",
                detail=f"{name} has the levels {quoted(twin)} and {quoted(level)}, which are fitted as "
                "different. If they are the same, spell them alike.",
            )
    return None


def _matching(levels: pa.Array, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(levels, pattern).to_numpy(zero_copy_only=False))

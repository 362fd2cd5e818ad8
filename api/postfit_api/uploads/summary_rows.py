"""Totals and averages under a table, which would be fitted as if they were one more case."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from postfit_api.uploads.columns import Column
from postfit_core.problems import Invalid
from postfit_engine.arrays import Floats
from postfit_engine.formula.wording import quoted

_SUMMARIES = r"(grand |overall )?(totals?|sum|average|avg\.?|mean|median|gesamt|summe|mittelwert|moyenne)"
_LABEL = re.compile(rf"(?i){_SUMMARIES}:?")
# The others prove nothing alone, since Max is also a name, but a block of them may hide a Mean above it.
_STATISTIC = re.compile(
    rf"(?i)({_SUMMARIES}|n|count|sd|se|sem|cv|std?\.? ?dev\.?|var(iance)?|(min|max)(imum)?):?"
)
_LAST_ROWS, _MOST_STATISTICS, _FEWEST_SUMMED = 3, 12, 3


def check_no_summary_row(columns: Sequence[Column], n_rows: int) -> None:
    last_rows = range(n_rows - 1, 0, -1)[:_MOST_STATISTICS]
    statistics = list(takewhile(lambda row: _labels_matching(_STATISTIC, columns, row), last_rows))
    for from_end in range(min(max(_LAST_ROWS, len(statistics)), n_rows - 1), 0, -1):
        row = n_rows - from_end
        if cause := _label(columns, row) or _arithmetic(columns, row):
            place = "The last row" if from_end == 1 else f"Row {from_end} from the end"
            raise Invalid(
                f"{place} {cause}, so it may be a summary. Pass skip_last={from_end} to leave it out, or "
                "skip_last=0 if it is data. A skip_last that was given must grow by as much."
            )


def _label(columns: Sequence[Column], row: int) -> str | None:
    labels = _labels_matching(_LABEL, columns, row)
    # A rating of Average, or a statistic called mean, comes more than once.
    return f"starts with {quoted(labels[row].as_py())}" if labels and not _occurs_above(labels, row) else None


def _labels_matching(pattern: re.Pattern[str], columns: Sequence[Column], row: int) -> pa.Array | None:
    """The column of the row's first cell, if that is such a label."""
    first = next((column.values for column in columns if column.values[row].is_valid), None)
    return (
        first if first and pa.types.is_string(first.type) and pattern.fullmatch(first[row].as_py()) else None
    )


def _arithmetic(columns: Sequence[Column], row: int) -> str | None:
    """Every number in the row sums or averages its column, and one at least can hardly do so by chance."""
    proof = None
    for column in columns:
        values = column.values
        if not values[row].is_valid:
            continue
        if pa.types.is_struct(values.type):
            values = pc.struct_field(values, "number")
        if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
            if not pa.types.is_string(values.type) or _occurs_above(values, row):
                return None
            continue
        above = values[:row].drop_null().to_numpy().astype(np.float64, copy=False)
        if (match := _summary_of(above, float(values[row].as_py()))) is None:
            return None
        what, is_telling = match
        if is_telling and not proof:
            proof = f"holds the {what} of the column {quoted(column.name)} above it"
    return proof


def _summary_of(above: Floats, value: float) -> tuple[str, bool] | None:
    """Which summary the value is, if any, and whether an ordinary value would hardly be."""
    with np.errstate(all="ignore"):
        total = float(above.sum())
    if len(above) < _FEWEST_SUMMED or not np.isfinite([total, value]).all():
        return None
    decimals = len(np.format_float_positional(value).partition(".")[2])
    slack = 0.5 * 10.0**-decimals * (decimals > 0) + 1e-9 * abs(value)
    if abs(value - total) <= slack:
        is_outside = abs(value) > np.abs(above).max() and np.count_nonzero(above) >= _FEWEST_SUMMED
        return "sum", bool(is_outside or (decimals >= 6 and value not in above))
    if abs(value - total / len(above)) <= slack:
        is_finer = decimals > 0 and bool((np.round(above, min(decimals - 1, 15)) == above).all())
        return "average", is_finer or (decimals >= 6 and value not in above)
    return None


def _occurs_above(labels: pa.Array, row: int) -> bool:
    return bool(pc.index(labels[:row], labels[row]).as_py() >= 0)

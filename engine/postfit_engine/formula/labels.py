"""Categorical values."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from postfit_engine.arrays import Floats, Ints
from postfit_engine.formula.tree import TRUTH_VALUES, spell_value

_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Labels:
    levels: tuple[str, ...]
    codes: Ints  # each row's position in `levels`
    from_text: bool  # as opposed to numbers, truth values or dates, which have several spellings

    @classmethod
    def of_numbers(cls, values: NDArray[Any]) -> "Labels":
        distinct, codes = np.unique(values, return_inverse=True)
        return cls(tuple(map(spell_value, distinct.tolist())), codes, from_text=False)

    @classmethod
    def of_text(cls, values: pa.ChunkedArray, from_text: bool = True) -> "Labels":
        distinct = pc.unique(values).sort()  # by UTF-8 bytes, which is by code point
        codes = pc.index_in(values, value_set=distinct).to_numpy().astype(np.int64)
        return cls(tuple(distinct.to_pylist()), codes, from_text)

    def first_position(self, level: int) -> int:
        return int(np.argmax(self.codes == level))

    def positions_in(self, levels: Sequence[str], from_text: bool) -> Ints:
        """Where each of these levels stands among the given ones, or -1.

        Text matches text letter for letter. Otherwise values decide, so that "4.0" finds 4.
        """
        by_spelling = {level: position for position, level in enumerate(levels)}
        positions = np.array([by_spelling.get(level, -1) for level in self.levels], dtype=np.int64)
        if not (self.from_text and from_text) and (unmatched := np.flatnonzero(positions < 0)).size:
            by_value = {_value_of(level): position for position, level in enumerate(levels)}
            positions[unmatched] = [by_value.get(_value_of(self.levels[i]), -1) for i in unmatched]
        return positions

    def days_of_levels(self) -> Floats:
        """Each level as days since 1970-01-01 (UTC, where it names a zone), or NaN if it is no ISO date."""
        return np.array([_days(level) for level in self.levels], dtype=np.float64)


def _value_of(level: str) -> object:
    for read in (int, float, datetime.fromisoformat):
        with suppress(ValueError):
            return read(level)
    return TRUTH_VALUES.get(level.upper(), level)


def _days(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return np.nan
    seconds = moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
    return seconds / 86_400

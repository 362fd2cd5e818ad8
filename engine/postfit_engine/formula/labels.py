"""Categorical values."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from postfit_engine.arrays import Floats, Ints
from postfit_engine.formula.tree import TRUTH_VALUES, spell_value

_EPOCH = datetime(1970, 1, 1)
# As pandas, Python and spreadsheets write them: 2 days, -1 days +18:00:00, 1 day, 6:00:00, 30:15.
_DURATION = re.compile(
    r"(?=.)(?:(?P<days>-?\d{1,9}) days?(?:,? \+?|$))?"
    r"(?:(?P<hours>\d{1,9}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)?"
)
_IN_A_DAY = {"days": 1, "hours": 24, "minutes": 24 * 60, "seconds": 24 * 3600}


@dataclass(frozen=True)
class Labels:
    levels: tuple[str, ...]
    codes: Ints  # each row's position in `levels`
    from_text: bool  # as opposed to numbers, truth values or dates, which have several spellings

    @classmethod
    def of_numbers(cls, values: NDArray[Any]) -> "Labels":
        distinct, codes = np.unique(values, return_inverse=True)
        if distinct.dtype == np.float32:
            distinct = distinct.astype(str).astype(np.float64)  # 0.1, not 0.10000000149011612
        return cls(tuple(map(spell_value, distinct.tolist())), codes, from_text=False)

    @classmethod
    def of_text(cls, values: pa.ChunkedArray, from_text: bool = True) -> "Labels":
        distinct = pc.unique(values).sort()  # by UTF-8 bytes, which is by code point
        codes = pc.index_in(values, value_set=distinct).to_numpy().astype(np.int64)
        return cls(tuple(distinct.to_pylist()), codes, from_text)

    @classmethod
    def of_declared(cls, values: pa.DictionaryArray) -> "Labels":
        """The levels that occur, in their declared order."""
        used, codes = np.unique(values.indices.to_numpy(), return_inverse=True)
        return cls(tuple(values.dictionary.take(used).to_pylist()), codes, from_text=True)

    def in_order(self, order: Sequence[int]) -> "Labels":
        codes = np.argsort(order).astype(np.int64)[self.codes]
        return Labels(tuple(self.levels[level] for level in order), codes, self.from_text)

    def first_position(self, level: int) -> int:
        return int(np.argmax(self.codes == level))

    def positions_in(self, levels: Sequence[str], from_text: bool) -> Ints:
        """Where each of these levels stands among the given ones, or -1.

        Text matches text letter for letter. Otherwise values decide, so that "4.0" finds 4.
        """
        by_spelling = {level: position for position, level in enumerate(levels)}
        positions = np.array([by_spelling.get(level, -1) for level in self.levels], dtype=np.int64)
        if (unmatched := np.flatnonzero(positions < 0)).size:
            key = _composed if self.from_text and from_text else _value_of
            by_key = {key(level): position for position, level in enumerate(levels)}
            positions[unmatched] = [by_key.get(key(self.levels[i]), -1) for i in unmatched]
        return positions

    def days_of_levels(self) -> Floats:
        """Each level as a duration in days, or as days since 1970-01-01 (UTC, where it names a zone).

        NaN for one that is neither a duration nor an ISO date.
        """
        return np.array([_days(level) for level in self.levels], dtype=np.float64)


def days_of_duration(text: str) -> float:
    """NaN if it is no duration."""
    if not (parts := _DURATION.fullmatch(text)):
        return np.nan
    return sum(float(parts[unit] or 0) / count for unit, count in _IN_A_DAY.items())


def spellings_of_one_number(levels: Sequence[str]) -> tuple[str, str] | None:
    """Two levels, such as 1.1 and 1.10, that would be one as numbers."""
    texts = pa.array(levels, pa.string())
    texts = texts.filter(pc.match_substring_regex(texts, r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"))
    numbers = pc.replace_substring(texts, ",", ".").cast(pa.float64())
    firsts = pc.index_in(numbers, numbers).to_numpy()
    repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
    return (texts[firsts[repeats[0]]].as_py(), texts[repeats[0]].as_py()) if repeats.size else None


def _composed(level: str) -> object:
    return normalize("NFC", level)


def _value_of(level: str) -> object:
    for read in (int, _number, datetime.fromisoformat):
        with suppress(ValueError):
            return read(level)
    return TRUTH_VALUES.get(level.upper(), _composed(level))


def _number(text: str) -> float:
    """A fraction that has been through single precision, as 0.10000000149011612, is the 0.1 that it was."""
    number = float(text)
    is_single = abs(number) < 2**24 and float(np.float32(number)) == number
    return float(str(np.float32(number))) if is_single else number


def _days(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return days_of_duration(text)
    seconds = moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
    return seconds / 86_400

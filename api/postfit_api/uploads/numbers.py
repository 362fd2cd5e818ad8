"""Cells as numbers, in either convention for the decimal mark, and whether that loses anything.

Patterns are slow on millions of cells, so most questions are first put to the bytes of the whole column.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from postfit_engine.arrays import Bools

MARKS = {"point": ".", "comma": ","}
_SPACERS = " '’\u00a0\u202f"
_MINUS, _POINT, _ZERO, _NINE = b"-.09"
_MOST_EXACT_DIGITS = 15
# The first cells nearly always rule a type out, which saves a pass over the rest. They never rule one in.
_FIRST_CELLS = 100
_BLOCK_CELLS = 2**14  # whose scratch arrays stay in the cache
_FEW = 16  # NumPy finds so few values by comparing with each, which is quicker than hashing


def _number_pattern(decimal: str, thousands: str) -> str:
    separator = f"[{thousands}{_SPACERS}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({separator}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"  # the last is India's
    return rf"^[-+−]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan))$"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
ANY_NUMBER = "|".join(NUMBER.values())


@dataclass(frozen=True)
class Numbers:
    values: pa.Array  # 64-bit integers or doubles
    merge_spellings: bool  # two cells that were typed differently are the same number


def to_numbers(cells: pa.Array, decimal_mark: str) -> Numbers | None:
    """None unless every cell is a number, and none a code such as 007 that would lose something as one."""
    if not _first_matches(cells, NUMBER[decimal_mark]):
        return None
    plain = cells if decimal_mark == "." else _with_marks_swapped(cells)
    values = _parsed(plain)
    if is_dressed := values is None:  # as 1,234.5 and +3 are
        if not all_match(cells, NUMBER[decimal_mark]):
            return None
        undressed = pc.replace_substring_regex(plain, rf"^\+|[,{_SPACERS}]", "")
        values = _parsed(pc.replace_substring(undressed, "−", "-"))
    if values is None:
        return None
    present, numbers = plain, values
    if values.null_count:
        present, numbers = plain.drop_null(), values.drop_null()
    as_array, has_odd_start = numbers.to_numpy(), _has_odd_start(present)
    if (may_be_code := has_odd_start | (as_array >= 1e19)).any():
        codes = pc.match_substring_regex(present.filter(may_be_code), r"^(0\d+|\d{20,})$")
        if codes.true_count:
            return None
    is_unusual = has_odd_start | is_dressed
    if pa.types.is_floating(numbers.type):
        _mark_unusual_fractions(present, is_unusual)
    return Numbers(values, _merge_spellings(present, as_array, is_unusual))


def all_match(cells: pa.Array, pattern: str) -> bool:
    return _first_matches(cells, pattern) and not any(
        pc.match_substring_regex(part, pattern).false_count for part in (cells[:_FIRST_CELLS], cells)
    )


def cast_all(cells: pa.Array, to: pa.DataType) -> pa.Array | None:
    with suppress(pa.ArrowInvalid):
        if len(cells) > 100 * _FIRST_CELLS:  # Arrow goes on to the end, slowly, after a cell that fails
            cells[:_FIRST_CELLS].cast(to)
        return cells.cast(to)
    return None


def holds(cells: pa.Array, character: str) -> bool:
    text, _ = text_and_bounds(cells)
    return ord(character) in text[:_FIRST_CELLS].tobytes() or ord(character) in text


def text_and_bounds(cells: pa.Array) -> tuple[NDArray[Any], NDArray[Any]]:
    """The bytes of all the cells end to end, and where each starts and the last ends. For a whole array."""
    _, offsets, text = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1)
    return np.frombuffer(text, np.uint8, bounds[-1]), bounds


def _first_matches(cells: pa.Array, pattern: str) -> bool:
    first = cells[0].as_py()
    return first is None or re.match(pattern, first[:1000]) is not None


def _parsed(plain: pa.Array) -> pa.Array | None:
    is_whole = not holds(plain, ".") and text_and_bounds(plain)[0].max() <= _NINE
    return cast_all(plain, pa.int64() if is_whole else pa.float64())


def _with_marks_swapped(cells: pa.Array) -> pa.Array:
    text, _ = text_and_bounds(cells)
    swapped = ((text == ord(".")) | (text == ord(","))).view(np.uint8)
    swapped *= ord(".") ^ ord(",")
    swapped ^= text
    return pa.Array.from_buffers(cells.type, len(cells), [*cells.buffers()[:2], pa.py_buffer(swapped)])


def _has_odd_start(plain: pa.Array) -> Bools:
    """As 07, +1 and .5 have."""
    text, bounds = text_and_bounds(plain)
    is_odd = np.empty(len(plain), bool)
    for row in range(0, len(plain), _BLOCK_CELLS):
        block = slice(row, row + _BLOCK_CELLS)
        starts, ends = bounds[:-1][block], bounds[1:][block]
        starts = starts + (text.take(starts) == _MINUS)
        first, second = text.take(starts), text.take(starts + 1, mode="clip")
        is_odd[block] = (first < _ZERO) | ((first == _ZERO) & (second != _POINT) & (ends - starts > 1))
    return is_odd


def _mark_unusual_fractions(plain: pa.Array, is_unusual: Bools) -> None:
    """Those with more digits than a double has, an exponent, or a zero to spare at the end."""
    text, bounds = text_and_bounds(plain)
    ends, lengths = bounds[1:], bounds[1:] - bounds[:-1]
    is_unusual |= lengths > _MOST_EXACT_DIGITS
    if _are_many(is_unusual):
        return
    if text.max() > _NINE:
        is_unusual[np.searchsorted(ends, np.flatnonzero(text > _NINE), side="right")] = True
    # Zeros that fill every cell to the same number of decimals make no second spelling.
    from_point = len(plain[0].as_py().partition(".")[2]) + 1
    if is_unusual.any() or lengths.min() < from_point or (text[ends - from_point] != _POINT).any():
        is_unusual |= text[ends - 1] <= _ZERO


def _are_many(is_unusual: Bools) -> bool:
    """Enough to compare all the column's numbers, whichever cells they are."""
    return bool(np.count_nonzero(is_unusual) > len(is_unusual) / 4)


def _merge_spellings(cells: pa.Array, values: NDArray[Any], is_unusual: Bools) -> bool:
    """Of two spellings of a number, one at least is unusual."""
    if not is_unusual.any():
        return False
    if _are_many(is_unusual):  # as with long fractions, of which few repeat
        ordered = np.sort(values)
        doubted = ordered[1:][ordered[1:] == ordered[:-1]]
    else:
        doubted = values[is_unusual]
    if not doubted.size:
        return False
    doubted = np.unique(doubted)
    in_doubt = np.isin(values, doubted) if doubted.size <= _FEW else pc.is_in(values, pa.array(doubted))
    return len(pc.unique(cells.filter(in_doubt))) > len(pc.unique(pa.array(values).filter(in_doubt)))

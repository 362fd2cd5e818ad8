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
    is_padded, is_unusual = _unusual_cells(present, pa.types.is_integer(numbers.type))
    as_array = numbers.to_numpy()
    if (may_be_code := is_padded | (as_array >= 1e19)).any():
        codes = pc.match_substring_regex(present.filter(may_be_code), r"^(0\d+|\d{20,})$")
        if codes.true_count:
            return None
    return Numbers(values, _merge_spellings(present, as_array, is_unusual | is_dressed))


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
    return any((part == ord(character)).any() for part in (text[:_FIRST_CELLS], text))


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


def _unusual_cells(plain: pa.Array, is_whole: bool) -> tuple[Bools, Bools]:
    """Those with a leading zero, and all that may not be the one spelling of their number in this column."""
    text, bounds = text_and_bounds(plain)
    decimals = len(plain[0].as_py().partition(".")[2])
    is_padded, is_unusual, ends_in_zero = np.zeros((3, len(plain)), dtype=bool)
    has_fixed_decimals = True
    for start in range(0, len(plain), _BLOCK_CELLS):
        block = slice(start, start + _BLOCK_CELLS)
        starts, ends = bounds[:-1][block], bounds[1:][block]
        starts = starts + (text.take(starts) == _MINUS)
        first, second, lengths = text.take(starts), text.take(starts + 1, mode="clip"), ends - starts
        is_padded[block] = (first == _ZERO) & (second != _POINT) & (lengths > 1)
        if not is_whole:
            is_unusual[block] = (first < _ZERO) | (lengths > _MOST_EXACT_DIGITS)  # +1, .5, 0.1000…01
            ends_in_zero[block] = text.take(ends - 1) <= _ZERO
            has_fixed_decimals = has_fixed_decimals and bool(
                lengths.min() > decimals and (text.take(ends - decimals - 1) == _POINT).all()
            )
    is_unusual |= is_padded
    if text.max() > _NINE:
        with_exponent = np.searchsorted(bounds[1:], np.flatnonzero(text > _NINE), side="right")
        is_unusual[with_exponent] = True
    return is_padded, is_unusual if has_fixed_decimals and not is_unusual.any() else is_unusual | ends_in_zero


def _merge_spellings(cells: pa.Array, values: NDArray[Any], is_unusual: Bools) -> bool:
    """Of two spellings of a number, one at least is unusual."""
    if not is_unusual.any():
        return False
    doubted = values[is_unusual]
    if len(doubted) > len(values) / 4:  # as with long fractions, of which few repeat
        ordered = np.sort(values)
        doubted = ordered[1:][ordered[1:] == ordered[:-1]]
    if not doubted.size:
        return False
    doubted = np.unique(doubted)
    in_doubt = np.isin(values, doubted) if doubted.size <= _FEW else pc.is_in(values, pa.array(doubted))
    return len(pc.unique(cells.filter(in_doubt))) > len(pc.unique(pa.array(values).filter(in_doubt)))

"""Which rows each fold of a cross-validation holds out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from postfit_engine.admission import DEFAULT_FOLDS
from postfit_engine.arrays import Floats, Ints
from postfit_engine.design.build import factor_codes, grouping_of
from postfit_engine.design.recipe import Recipe
from postfit_engine.errors import ModelError
from postfit_engine.spec.analyses import CrossValidationSpec

_MOST_FOLDS = 1000
_SHUFFLES = 50


@dataclass(frozen=True)
class Split:
    """Pieces of the table. A row is one piece, unless its copies go to several folds."""

    labels: tuple[str, ...]
    row: Ints
    fold: Ints
    copies: Floats

    def held_out(self, fold: int, n_rows: int) -> Floats:
        """Copies of each row."""
        held = self.fold == fold
        return np.bincount(self.row[held], self.copies[held], n_rows).astype(np.float64)


def assign_folds(
    recipe: Recipe, table: pa.Table, positions: Ints, copies: Floats, spec: CrossValidationSpec, seed: int
) -> Split:
    """`table` holds the fitted rows, from these `positions`."""
    rows, factors = np.arange(table.num_rows), factor_codes(recipe, table)
    if spec.fold_column is not None:
        given = grouping_of(table, spec.fold_column)
        if not 2 <= len(given.levels) <= _MOST_FOLDS:
            raise ModelError(
                f"fold_column '{spec.fold_column}' has {len(given.levels)} value(s), "
                f"but must have 2 to {_MOST_FOLDS}."
            )
        _refuse(_stranded(factors, rows, given.index), table, positions, f"one fold of '{spec.fold_column}'")
        return Split(given.levels, rows, given.index, copies)
    kind = "row" if spec.group_by is None else f"group of '{spec.group_by}'"
    if spec.group_by is None:
        available = int(copies.sum())
    else:
        units = grouping_of(table, spec.group_by).index
        available = int(units.max()) + 1
    count = spec.folds or min(DEFAULT_FOLDS, available)
    if not 2 <= count <= available:
        raise ModelError(f"{max(count, 2)} folds need one {kind} each, and there are only {available}.")
    rng, labels = np.random.default_rng(seed), tuple(str(number + 1) for number in range(count))
    # Enough copies are dealt out to reach every fold and spread every level. The rest fall at random.
    dealt = copies if spec.group_by else np.minimum(copies, count)
    if spec.group_by is None:
        rows = np.repeat(rows, dealt.astype(np.int64))
        units = np.arange(len(rows))
    _refuse(_stranded(factors, rows, units), table, positions, f"one {kind}")
    for _ in range(_SHUFFLES):
        fold = _deal({name: codes[rows] for name, codes in factors.items()}, units, count, rng)[units]
        if (stranded := _stranded(factors, rows, fold)) is None:
            break
    _refuse(stranded, table, positions, f"one fold, in every split into {count} that was tried")
    large = np.flatnonzero(copies > dealt)
    rest = rng.multinomial((copies - dealt)[large].astype(np.int64), np.full(count, 1 / count))
    return Split(
        labels,
        row=np.concatenate([rows, np.repeat(large, count)]),
        fold=np.concatenate([fold, np.tile(np.arange(count), len(large))]),
        copies=np.concatenate([copies if spec.group_by else np.ones(len(rows)), rest.ravel()]),
    )


def _deal(factors: Mapping[str, Ints], units: Ints, count: int, rng: np.random.Generator) -> Ints:
    """Line the units up by their rarest level and deal them out in turn, so that each level is spread."""
    size = int(units.max()) + 1
    rarity = np.full(size, np.inf)
    for codes in factors.values():
        # The random fraction tells equally rare levels apart.
        by_level = np.bincount(codes) + rng.random(codes.max() + 1)
        np.minimum.at(rarity, units, by_level[codes])
    fold = np.empty(size, np.int64)
    fold[np.lexsort((rng.random(size), rarity))] = np.arange(size) % count
    return fold


def _stranded(factors: Mapping[str, Ints], rows: Ints, fold: Ints) -> tuple[str, int] | None:
    """A factor, and a row of it whose level occurs in one fold only and so could not be predicted."""
    for name, of_rows in factors.items():
        codes = of_rows[rows]
        lowest, highest = np.full(codes.max() + 1, fold.max()), np.zeros(codes.max() + 1, np.int64)
        np.minimum.at(lowest, codes, fold)
        np.maximum.at(highest, codes, fold)
        if (alone := (lowest == highest)[codes]).any():
            return name, int(rows[alone.argmax()])
    return None


def _refuse(stranded: tuple[str, int] | None, table: pa.Table, positions: Ints, place: str) -> None:
    if stranded is None:
        return
    name, row = stranded
    level = f"Level '{table[name][row].as_py()}'" if name in table.column_names else "The level"
    raise ModelError(
        f"{level} of {name} (row {positions[row] + 1}) occurs in only {place}, so a fit without it cannot "
        f"predict it. Merge rare levels, drop those rows, or make {name} a group effect such as (1 | g)."
    )

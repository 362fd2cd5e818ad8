"""Levels of factors and groupings: learned from the training rows, and matched on new ones."""

import numpy as np

from postfit_engine.arrays import Ints
from postfit_engine.design.matrices import Grouping
from postfit_engine.design.recipe import Factor, GroupingRecipe
from postfit_engine.design.text_checks import check_is_categorical, doubtful_levels
from postfit_engine.design.variables import Variables
from postfit_engine.errors import ModelError, listed
from postfit_engine.formula.labels import Labels
from postfit_engine.formula.parser import parse_stored
from postfit_engine.formula.tree import Name, enclose
from postfit_engine.formula.wording import clipped, quoted
from postfit_engine.results.base import Notice


class Factors:
    """Each row's level of the categorical variables. One that is absent from `known` is learned into it."""

    def __init__(self, variables: Variables, known: dict[str, Factor]) -> None:
        self.known = known
        self.warnings: list[Notice] = []
        self._variables = variables
        self._read: dict[str, tuple[Labels, Ints]] = {}

    def learn(self, variable: str) -> tuple[str, ...]:
        """The levels of a variable that gets coefficients, or of the response."""
        labels, _ = self._labels_and_codes(variable)
        if isinstance(node := parse_stored(variable), Name):
            check_is_categorical(node, labels, self._variables.rows)
        return labels.levels

    def learn_grouping(self, grouping: GroupingRecipe) -> GroupingRecipe:
        if len(grouping.variables) > 1:
            combinations = self._combinations(grouping)[0]
            grouping = grouping.model_copy(update={"combinations": tuple(combinations)})
        else:
            self._labels_and_codes(grouping.variables[0])
        return grouping

    def codes(self, variable: str) -> Ints:
        """Refuses a level that the fit never saw, since it has no coefficient."""
        labels, codes = self._labels_and_codes(variable)
        levels = self.known[variable].levels
        if (unseen := codes >= len(levels)).any():
            position = int(np.argmax(unseen))
            raise ModelError(
                f"{clipped(variable)} is {quoted(labels.levels[labels.codes[position]])} "
                f"{self._variables.place(position)}, a level that the fit never saw. "
                f"Its levels are: {listed([quoted(level) for level in levels])}."
            )
        return codes

    def grouping(self, grouping: GroupingRecipe) -> Grouping:
        if len(grouping.variables) == 1:
            index = self._labels_and_codes(grouping.variables[0])[1]
        else:
            found, codes = self._combinations(grouping)
            known = {combination: position for position, combination in enumerate(grouping.combinations)}
            positions = np.array([known.get(combination, -1) for combination in found], dtype=np.int64)
            index = _number_on(positions, len(known))[codes]
        return Grouping(grouping.name, self.level_names(grouping), index)

    def _labels_and_codes(self, variable: str) -> tuple[Labels, Ints]:
        """Codes follow the known levels, and run on past them for new ones."""
        if variable in self._read:
            return self._read[variable]
        labels = self._variables.labels(parse_stored(variable))
        if factor := self.known.get(variable):
            positions = labels.positions_in(factor.levels, factor.from_text)
            codes = _number_on(positions, len(factor.levels))[labels.codes]
        else:
            self.known[variable] = Factor(levels=labels.levels, from_text=labels.from_text)
            codes = labels.codes
            if labels.from_text and (notice := doubtful_levels(clipped(variable), labels)):
                self.warnings.append(notice)
        self._read[variable] = labels, codes
        return labels, codes

    def _combinations(self, grouping: GroupingRecipe) -> tuple[list[tuple[int, ...]], Ints]:
        """The combinations of levels that occur, in order, and which one each row has."""
        columns = [self._labels_and_codes(variable)[1] for variable in grouping.variables]
        codes = columns[0]
        for column in columns[1:]:
            # Renumbering at each step keeps the key small, however many variables there are.
            key = codes * (column.max(initial=0) + 1) + column
            _, firsts, codes = np.unique(key, return_index=True, return_inverse=True)
        return list(zip(*(column[firsts].tolist() for column in columns), strict=True)), codes

    def level_names(self, grouping: GroupingRecipe) -> tuple[str, ...]:
        levels = [self.known[variable].levels for variable in grouping.variables]
        if len(levels) == 1:
            return levels[0]
        parts = [
            [enclose(level, '"') if {":", '"'} & set(level) else level for level in own] for own in levels
        ]
        return tuple(
            ":".join(own[code] for own, code in zip(parts, combination, strict=True))
            for combination in grouping.combinations
        )


def _number_on(positions: Ints, n_known: int) -> Ints:
    """Give each -1 a number of its own after the known ones."""
    unseen = positions < 0
    return np.where(unseen, n_known + np.cumsum(unseen) - 1, positions)

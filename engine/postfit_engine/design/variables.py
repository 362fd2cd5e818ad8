"""The value of each variable of a formula on some rows of a table."""

import numpy as np
from pydantic import ValidationError

from postfit_engine.arrays import Bools, Floats
from postfit_engine.design.rows import LazyColumn, Rows
from postfit_engine.errors import ModelError, listed
from postfit_engine.formula.expressions import Evaluator, Option, Value, as_tuple, bind, option_value
from postfit_engine.formula.labels import Labels
from postfit_engine.formula.transforms import TRANSFORMS, Learned, Transform, UnsuitableValues
from postfit_engine.formula.tree import Call, Name, Node, enclose, spell, spell_value
from postfit_engine.formula.wording import clipped, quoted, shown

Column = Floats | LazyColumn
# With the options that may be given by position.
_FACTOR_FUNCTIONS = {
    "factor": ("levels", "ref"),
    "as.factor": (),
    "C": ("ref",),
    "relevel": ("ref",),
}
_MISPLACED = {
    "offset": "must be added to the right side on its own, as in y ~ x + offset(log(exposure))",
    "cbind": "must be the whole response, as in cbind(successes, failures) ~ x",
    "c": "can only be an option of a function, or follow %in%",
}
_OTHER_SPELLINGS = (
    "For dates not written like 2024-03-31, upload the file with their date_format, such as %d/%m/%Y."
)
# Squares and sums of squares of values in this range neither overflow nor vanish.
LARGEST, SMALLEST = 1e100, 1e-100


class Variables(Evaluator):
    """Adds columns, factors, dates and learned transforms to the expression language.

    A transform that is absent from `learned` is learned from these rows, and added to it.
    """

    def __init__(self, rows: Rows, learned: dict[str, Learned], training: bool) -> None:
        self.rows = rows
        self.learned = learned
        self._training = training

    def read(self, name: str) -> Value:
        if self.rows.kinds[name] in ("text", "date"):
            return self.rows.labels(name)
        return self.finite(self.rows.values(name), Name(name))

    def as_labels(self, value: Value, node: Node) -> Labels:
        if isinstance(node, Name) and self.rows.kinds[node.name] == "number":
            return self.rows.labels(node.name)
        return super().as_labels(value, node)

    def place(self, position: int) -> str:
        return self.rows.place(position)

    def function_names(self) -> list[str]:
        return [*super().function_names(), *TRANSFORMS, "factor", "C", "relevel", "days", "offset", "cbind"]

    def not_numbers(self, labels: Labels, node: Node) -> ModelError:
        if isinstance(node, Name) and self.rows.kinds[node.name] == "date":
            return dates_need_a_reading(node)
        if isinstance(node, Name):
            if self.rows.has_declared_levels(node.name):
                return ModelError(
                    f"Column {quoted(node.name)} was sent as categories, and numbers are needed. "
                    "Send it as plain numbers."
                )
            self.rows.check_no_odd_cell(node.name)
            return ModelError(
                f"Column {quoted(node.name)} holds text, and numbers are needed. If it should be numeric, "
                "correct its text cells and send a missing value as null. For dates, write "
                f"days({shown(node)})."
            )
        return ModelError(f"{shown(node)} is text or a factor, and numbers are needed there.")

    def check_comparable(self, left: Labels, right: Labels, comparison: Node) -> None:
        column, constant = (left, right) if left.codes.ndim else (right, left)
        if not (self._training and column.levels) or constant.codes.ndim:
            return
        if constant.positions_in(column.levels, column.from_text)[0] < 0:
            raise ModelError(
                f"In {shown(comparison)}, {quoted(constant.levels[0])} is a value that the rows used never "
                f"have. They have: {listed([quoted(level) for level in column.levels])}."
            )

    def call(self, call: Call) -> Value:
        if call.function in TRANSFORMS:
            return self._transform(call)
        if call.function in _FACTOR_FUNCTIONS:
            return self._factor(call)
        if call.function == "days":
            return self._days(bind(call)[0])
        if call.function in _MISPLACED:
            raise ModelError(f"{shown(call)} {_MISPLACED[call.function]}.")
        return super().call(call)

    def vector(self, node: Node) -> Floats:
        """One number a row, in an array of its own."""
        values = np.array(np.broadcast_to(self.numbers(node), self.rows.count))
        self.check_size(values, shown(node))
        return values

    def columns(self, node: Node) -> list[Column]:
        """What a numeric variable gives to a design: one column, or several for a basis."""
        if isinstance(node, Name) and self.rows.kinds[node.name] in ("number", "empty"):
            return [LazyColumn(self.rows, node.name)]
        value = self.evaluate(node)
        if isinstance(value, Labels):
            raise self.not_numbers(value, node)
        return list(value.T) if value.ndim == 2 else [value.astype(np.float64, copy=False)]

    def check_size(self, values: Floats, name: str) -> None:
        if not values.size:
            return
        worst = int(np.argmax(np.abs(values)))
        if not (peak := abs(values[worst])) <= LARGEST:
            raise ModelError(
                f"{name} is {values[worst]:g} {self.place(worst)}, and must be a finite number "
                "no larger than "
                f"{LARGEST:g} in size. Correct the value, or use larger units."
            )
        if self._training and 0 < peak < SMALLEST:
            raise ModelError(
                f"Every value of {name} is smaller than {SMALLEST:g} in size. Use smaller units."
            )

    def _transform(self, call: Call) -> Floats:
        subject, transform = _configure(call)
        x = self.vector(subject)
        if not x.size:
            basis = np.empty((0, transform.width))
        else:
            with np.errstate(all="ignore"):
                if (key := spell(call)) not in self.learned:
                    try:
                        self.learned[key] = transform.learn(x)
                    except UnsuitableValues as reason:
                        raise ModelError(f"{shown(call)} cannot be computed: {reason}.") from None
                basis = self.finite(transform.apply(x, self.learned[key]), call)
        return basis[:, 0] if transform.width == 1 else basis

    def _factor(self, call: Call) -> Labels:
        subject, options = bind(call, _FACTOR_FUNCTIONS[call.function])
        labels = self.labels(subject)
        order = list(range(len(labels.levels)))
        if "levels" in options:
            listed_levels = _level_names(options["levels"])
            if len(listed_levels) < 2:
                raise ModelError(
                    f"In {shown(call)}, levels must list every level. To choose the reference "
                    "alone, use ref =."
                )
            ranks = labels.positions_in(listed_levels, from_text=True)
            if (ranks < 0).any():
                unlisted = int(np.argmin(ranks))
                raise ModelError(
                    f"{shown(subject)} is {quoted(labels.levels[unlisted])} "
                    f"{self.place(labels.first_position(unlisted))}, which {shown(call)} does not list."
                )
            order.sort(key=ranks.tolist().__getitem__)
        if "ref" in options:
            if len(reference := _level_names(options["ref"])) != 1:
                raise ModelError(f"In {shown(call)}, ref must be one level.")
            is_reference = labels.positions_in(reference, from_text=True) == 0
            if call.function == "relevel" and self._training:
                is_reference = _counted_reference(call, option_value(options["ref"]), labels, is_reference)
            if self._training and labels.levels and not is_reference.any():
                raise ModelError(
                    f"In {shown(call)}, the reference {quoted(reference[0])} is not a level of "
                    "the rows used. "
                    f"The levels are: {listed([quoted(level) for level in labels.levels])}."
                )
            order.sort(key=lambda level: not is_reference[level])
        return labels.in_order(order)

    def _days(self, subject: Node) -> Floats:
        labels = self.labels(subject)
        days = labels.days_of_levels()
        if np.isnan(days).any():
            bad = int(np.argmax(np.isnan(days)))
            where = f" {self.place(labels.first_position(bad))}" if labels.codes.ndim else ""
            raise ModelError(
                f"days({shown(subject)}) needs ISO dates such as 2024-03-31, or durations such as 6:30, "
                f"and finds {quoted(labels.levels[bad])}{where}. {_OTHER_SPELLINGS}"
            )
        return np.asarray(days[labels.codes])


def dates_need_a_reading(node: Node) -> ModelError:
    name = shown(node)
    return ModelError(
        f"Column {name} holds dates. Write days({name}) for a trend in days since 1970, factor({name}) for "
        f"an effect of each date, or leave the column out. {_OTHER_SPELLINGS}"
    )


def _counted_reference(call: Call, ref: Option, labels: Labels, is_named: Bools) -> Bools:
    """In R's relevel a number counts the levels, where the other functions take it as a level's name."""
    [number] = as_tuple(ref)
    if not isinstance(number, float) or number not in range(1, len(labels.levels) + 1):
        return is_named
    is_counted: Bools = np.arange(1, len(labels.levels) + 1) == number
    if (is_named & ~is_counted).any():
        counted, named = (enclose(labels.levels[int(np.argmax(one))], '"') for one in (is_counted, is_named))
        raise ModelError(
            f"In {shown(call)}, ref could mean level number {number:.0f}, as it does in R, or the level of "
            f"that name. Write ref = {clipped(counted)} for the first, or ref = {named} for the second."
        )
    return is_counted


def _level_names(node: Node) -> list[str]:
    return [spell_value(value) for value in as_tuple(option_value(node)) if not isinstance(value, tuple)]


def _configure(call: Call) -> tuple[Node, Transform]:
    kind, positional = TRANSFORMS[call.function]
    subject, options = bind(call, positional, others_allowed=True)
    try:
        return subject, kind.model_validate({name: option_value(node) for name, node in options.items()})
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            known = [field.alias or name for name, field in kind.model_fields.items()]
            reason = f"there is no such option (it takes {', '.join(known) or 'none'})"
        option = f", option {quoted(str(problem['loc'][0]))}" if problem["loc"] else ""
        raise ModelError(f"In {shown(call)}{option}: {reason}.") from None

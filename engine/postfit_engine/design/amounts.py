"""The numbers that go with each row's response: its trials, its weight and its known sd."""

from collections.abc import Callable

import numpy as np

from postfit_engine.arrays import Bools, Floats
from postfit_engine.design.recipe import Recipe
from postfit_engine.design.variables import SMALLEST, Variables
from postfit_engine.errors import ModelError
from postfit_engine.formula.parser import parse_stored
from postfit_engine.formula.tree import Name, Node
from postfit_engine.formula.wording import clipped, shown


def with_weights_as_trials(draft: Recipe, variables: Variables) -> Recipe:
    """R's way to give a binomial its trials: a response of proportions, weighted by the number in each."""
    if draft.weights is None or draft.trials or draft.failures or draft.text_response:
        return draft
    y = variables.vector(parse_stored(draft.response))
    if not ((y > 0) & (y < 1)).any():
        return draft
    changes = {"weights": None, "trials": draft.weights, "response_is_share": True}
    return draft.model_copy(update=changes | {"response_name": f"{draft.response_name} * {draft.weights}"})


def trials_of(recipe: Recipe, variables: Variables) -> Floats | None:
    if recipe.failures is not None:
        successes = _counts(variables, parse_stored(recipe.response), "The successes of cbind")
        return successes + _counts(variables, parse_stored(recipe.failures), "The failures of cbind")
    role = "The `weights` of a proportion" if recipe.response_is_share else "`trials`"
    return None if recipe.trials is None else _counts(variables, Name(recipe.trials), role)


def successes_of(recipe: Recipe, variables: Variables, shares: Floats, trials: Floats) -> Floats:
    successes: Floats = np.rint(shares * trials)
    # Proportions are often saved rounded, as 0.33 for one in three.
    is_rounded = [np.abs(shares - np.round(shares, digits)) < 1e-9 for digits in range(2, 6)]
    slack = np.select(is_rounded, [0.5 * 10.0**-digits for digits in range(2, 6)]) + 1e-6
    is_wrong = (np.abs(shares * trials - successes) > slack * trials) | (shares < 0) | (shares > 1)
    if is_wrong.any():
        first = int(np.argmax(is_wrong))
        raise ModelError(
            f"{clipped(recipe.response)} is {shares[first]:.12g} {variables.place(first)}, "
            f"which is no proportion of the {trials[first]:.0f} trials that `weights` gives there. "
            "Correct that row, or give the counts as cbind(successes, failures)."
        )
    return successes


def weights_of(recipe: Recipe, variables: Variables) -> Floats | None:
    if recipe.weights is None or recipe.weights != recipe.counted_by:
        return _positive(variables, recipe.weights, "`weights`")
    need = "`weights` must be zero or more"
    return _checked(
        variables, Name(recipe.weights), lambda values: (values == 0) | (values >= SMALLEST), need
    )


def known_sds_of(recipe: Recipe, variables: Variables) -> Floats | None:
    return _positive(variables, recipe.known_sd, "`known_sd`")


def _positive(variables: Variables, column: str | None, role: str) -> Floats | None:
    if column is None:
        return None
    return _checked(variables, Name(column), lambda values: values >= SMALLEST, f"{role} must be positive")


def _counts(variables: Variables, node: Node, role: str) -> Floats:
    def is_count(values: Floats) -> Bools:
        # Arithmetic such as share * n lands a rounding error away from the count that is meant.
        return (values > -1e-7) & (np.abs(values - np.rint(values)) < 1e-7)

    return np.rint(_checked(variables, node, is_count, f"{role} must be whole numbers, zero or more"))


def _checked(variables: Variables, node: Node, is_valid: Callable[[Floats], Bools], need: str) -> Floats:
    values = variables.vector(node)
    if not (valid := is_valid(values)).all():
        first = int(np.argmin(valid))
        raise ModelError(
            f"{need}, and {shown(node)} is {values[first]:.12g} {variables.place(first)}. "
            "Correct that row or remove it."
        )
    return values

"""What can be refused before a job is queued. Nothing here does heavy numerics."""

import secrets
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from postfit_engine.design.outline import Outline, check_columns, check_new_data, outline
from postfit_engine.design.size import DesignSize, UnreadTable, count_levels
from postfit_engine.errors import ModelError, listed
from postfit_engine.families.base import family_named
from postfit_engine.fitted import FittedModel
from postfit_engine.formula.expressions import evaluate_text
from postfit_engine.limits import Limits
from postfit_engine.model.compatibility import check_compatible
from postfit_engine.parameters import check_size
from postfit_engine.spec.analyses import ContrastSpec, CrossValidationSpec
from postfit_engine.spec.model import ModelSpec

DEFAULT_FOLDS = 10


class Admitted(NamedTuple):
    spec: ModelSpec
    sketch: Outline


def check_fit(spec: ModelSpec, schema: pa.Schema, n_rows: int, limits: Limits) -> Admitted:
    """Returns the spec with its link and seed filled in."""
    family, shape = family_named(spec.family, spec.link), outline(spec, schema, limits)
    check_compatible(spec, family, shape, n_rows)
    check_size(shape.n_terms + 1, spec.sampler, limits)
    _check_cells(n_rows, shape.n_terms, limits)
    seed = secrets.randbits(31) if spec.sampler.seed is None else spec.sampler.seed
    sampler = spec.sampler.model_copy(update={"seed": seed})
    filled = spec.model_copy(update={"link": family.link.name, "sampler": sampler})
    return Admitted(filled, shape)


def check_real_size(spec: ModelSpec, size: DesignSize, limits: Limits) -> None:
    """The limits again, once the levels have been counted."""
    columns, advice = size.columns + size.group_columns, size.advice or "Use fewer terms or rows."
    check_columns(columns, limits, advice)
    _check_cells(size.rows, columns, limits, advice)
    check_size(size.parameters, spec.sampler, limits)


def check_prediction(model: FittedModel, schema: pa.Schema, n_rows: int, limits: Limits) -> None:
    check_new_data(model.recipe, schema)
    _check_cells(n_rows, len(model.recipe.columns), limits)


def check_contrasts(model: FittedModel, spec: ContrastSpec, limits: Limits) -> None:
    if (length := sum(map(len, spec.expressions.values()))) > limits.formula_length:
        raise ModelError(
            f"The expressions have {length} characters in all; the limit is {limits.formula_length}."
        )
    check_size(len(spec.expressions), model.spec.sampler, limits)
    no_draws = dict.fromkeys(model.names, np.empty(0))
    for label, expression in spec.expressions.items():
        try:
            evaluate_text(expression, no_draws, limits)
        except ModelError as error:
            raise ModelError(f"In the expression '{label}': {error}") from None


def check_cross_validation(model: FittedModel, spec: CrossValidationSpec, schema: pa.Schema) -> None:
    for field in ("fold_column", "group_by"):
        if (column := getattr(spec, field)) is not None and column not in schema.names:
            raise ModelError(
                f"{field} names '{column}', but the fit's data has the columns {listed(schema.names, 30)}."
            )
    rows = model.response.n_written_out or model.response.n_obs
    if spec.folds is not None and spec.folds > rows:
        raise ModelError(f"folds is {spec.folds}, but the fit has only {rows} rows.")


def count_folds(model: FittedModel, spec: CrossValidationSpec, table: UnreadTable) -> int:
    if spec.fold_column is None:
        return spec.folds or DEFAULT_FOLDS
    return count_levels(table, model.recipe, spec.fold_column)


def check_comparison(models: Mapping[str, FittedModel], limits: Limits) -> None:
    if len(models) < 2:
        raise ModelError("A comparison needs at least two different fits.")
    (first_id, first), *others = ((fit_id, model.response) for fit_id, model in models.items())
    for fit_id, other in others:
        pair = f"Fits {first_id} and {fit_id} cannot be compared"
        if other.n_obs != first.n_obs:
            raise ModelError(
                f"{pair}: one uses {first.n_obs} rows and the other {other.n_obs}. "
                "Fit both to the same rows, leaving out those with a value missing for either."
            )
        if other.discrete != first.discrete:
            raise ModelError(
                f"{pair}: one has a discrete family and the other a continuous one, "
                "and probabilities of a response are not comparable with densities."
            )
        if other.digest != first.digest:
            raise ModelError(
                f"{pair}: the response values differ ('{first.name}' and '{other.name}'). Both need the same "
                "response, on the same scale and in the same row order, and for counts the same weights."
            )


def _check_cells(rows: int, columns: int, limits: Limits, advice: str = "Use fewer terms or rows.") -> None:
    if rows * columns > limits.design_cells:
        raise ModelError(
            f"{rows:,} rows × {columns:,} columns is past the limit of {limits.design_cells:,} design cells. "
            + advice
        )

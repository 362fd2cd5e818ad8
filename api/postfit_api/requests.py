"""Request bodies: the engine's specs, with the data and the names that only the service knows."""

from typing import Annotated, Any, Self

import pyarrow as pa
from pydantic import AfterValidator, ConfigDict, Discriminator, Field, Tag, WithJsonSchema, model_validator

from postfit_engine.spec.analyses import CheckSpec, ContrastSpec, CrossValidationSpec, PredictionSpec
from postfit_engine.spec.base import Real, Spec
from postfit_engine.spec.model import ModelSpec

_CELL = {"type": ["number", "string", "boolean", "null"]}
_CELLS = {"type": "array", "items": _CELL}
_CATEGORICAL = {
    "type": "object",
    "title": "Categorical",
    "properties": {
        "values": _CELLS | {"description": "One for each row."},
        "levels": _CELLS | {"description": "In order. The first is the reference."},
        "ordered": {"type": "boolean", "description": "Whether the order is a ranking."},
    },
    "required": ["values", "levels"],
    "additionalProperties": False,
}
_COLUMNS = {"type": "object", "additionalProperties": {"anyOf": [_CELLS, _CATEGORICAL]}, "title": "Columns"}
_ROWS = {"type": "array", "items": {"type": "object", "additionalProperties": _CELL}, "title": "Rows"}

EXAMPLE_FIT: dict[str, Any] = {
    "formula": "growth ~ dose",
    "data": {"dose": [0, 0, 1, 1, 2, 2, 3, 3], "growth": [4.1, 5.0, 6.2, 5.6, 7.9, 7.1, 8.4, 9.6]},
}


def _example(**body: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [body]})


class HasData(Spec):
    # `JsonRoute` has made a table of it by now, so that no cell is ever validated one by one.
    data: Annotated[pa.Table | None, WithJsonSchema({"anyOf": [_COLUMNS, _ROWS, {"type": "null"}]})] = Field(
        None, exclude=True, description="An object of columns, or a list of rows. null is a missing value."
    )
    dataset_id: str | None = Field(None, max_length=64, description="A stored dataset, in place of `data`.")

    model_config = ConfigDict(arbitrary_types_allowed=True)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.data is None) == (self.dataset_id is None):
            raise ValueError("give either `data` or `dataset_id`, and not both")
        return self


class MatrixOfFit(Spec):
    """The matrix that a stored fit was given. It stands for that matrix in the fit's own `request`."""

    fit_id: str = Field(max_length=64, description="The fit.")


_Correlation = Annotated[
    Annotated[list[list[Real]], Tag("matrix")] | Annotated[MatrixOfFit, Tag("reference")],
    Discriminator(lambda given: "reference" if isinstance(given, dict | MatrixOfFit) else "matrix"),
]


class FitRequest(HasData, ModelSpec):
    """A model, and the data to fit it to."""

    error_correlation: _Correlation | None = Field(  # type: ignore[assignment]
        None, description=ModelSpec.model_fields["error_correlation"].description
    )
    name: str | None = Field(None, max_length=200, description="A label for lists, comparisons and reports.")

    model_config = _example(**EXAMPLE_FIT)


class PredictionRequest(HasData, PredictionSpec):
    """New rows to predict. With the response among them, the predictions are scored too."""

    model_config = _example(data={"dose": [0.5, 4]}, type="response", level=0.9)


class ContrastRequest(ContrastSpec):
    """Functions of the parameters, each computed on every draw."""

    model_config = _example(expressions={"growth at dose 2": "Intercept + 2 * dose"})


class CheckRequest(CheckSpec):
    """Statistics to compare between the observed response and responses simulated from the fit."""

    model_config = _example(statistics=["mean", "sd", "max"])


class CrossValidationRequest(CrossValidationSpec):
    """How to split the rows."""

    model_config = _example(folds=4)


def _distinct(fit_ids: list[str]) -> list[str]:
    if len(set(fit_ids)) < len(fit_ids):
        raise ValueError("name each fit once")
    return fit_ids


class ComparisonRequest(Spec):
    """Fits of the same response on the same rows."""

    fits: Annotated[list[str], AfterValidator(_distinct)] = Field(
        min_length=2, max_length=100, description="The ids of fits that have succeeded."
    )

    model_config = _example(fits=["the id of one fit", "the id of another"])

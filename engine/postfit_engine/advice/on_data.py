"""Advice on the columns, the weights and the spread of the response."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from postfit_engine.arrays import Floats
from postfit_engine.errors import listed
from postfit_engine.model.data import Data
from postfit_engine.model.model import Model
from postfit_engine.samplers.base import Sample
from postfit_engine.spec.model import SamplerSpec

_RARE, _UNUSUAL = 1e-3, 1e-2  # for a test that is approximate, and one that is exact
_SURVEY_ROWS, _SURVEY_WEIGHT = 50, 10


def success_level(data: Data) -> Iterator[str]:
    design = data.design
    if design.success_level is not None:
        yield f"'{design.success_level}' counts as success in the response '{design.response_name}'."


def aliased(data: Data) -> Iterator[str]:
    if len(data.rows) > len(data.basis.names) and len(columns := data.reduction.aliased):
        yield (
            f"{listed([data.basis.names[j] for j in columns])} can be made from earlier columns, so only "
            "the prior tells their coefficients apart. Predictions are sound; to read effects, drop them."
        )


def survey_weights(data: Data) -> Iterator[str]:
    weight = data.design.weights
    if not data.family.discrete or weight is None:
        return
    if not np.allclose(weight, data.copies, rtol=1e-9, atol=0):
        sign = "are not whole numbers"
    elif len(weight) >= _SURVEY_ROWS and np.quantile(weight, 0.05) >= _SURVEY_WEIGHT and not _is_table(data):
        sign = "are all large, and the rows look like single cases"
    else:
        return
    effective = weight.sum() ** 2 / (weight @ weight)
    narrow = weight.sum() > 1.2 * effective
    rescale = (
        f"Multiply them by {effective / weight.sum():.3g}, so that they add up to their effective number"
    )
    yield (
        f"The weights {sign}, as survey weights would be. Here a weight repeats its row, so the fit counts "
        f"{weight.sum():,.0f} observations in {len(weight):,} rows. If they are survey weights, "
        + (f"the intervals are too narrow. {rescale}, {effective:,.0f}; or better, " if narrow else "")
        + "leave them out, put what they were made from in the formula, and weight the predictions."
    )


def _is_table(data: Data) -> bool:
    """A frequency table lists each combination of values once, and most of them with several responses."""
    rows, rng = data.plain_rows, np.random.default_rng(0)
    key = sum(
        np.einsum("ij,j->i", values, rng.random(values.shape[1]))
        for values in (rows.x, 1.0 * rows.z.columns, rows.offset[:, None])
    )
    cell = np.unique(np.round(key, 9), return_inverse=True)[1]
    pairs = np.unique(np.column_stack([cell, rows.observed.y, rows.observed.size]), axis=0)
    return bool(len(pairs) == len(rows) and cell.max() + 1 <= 0.75 * len(rows))


def overdispersion(data: Data, fitted: Floats, spec: SamplerSpec) -> Iterator[str]:
    family, rows = data.family, data.plain_rows.observed
    if not family.overdispersion_remedy:
        return
    # A single trial cannot be overdispersed.
    telling = rows.size > 1 if family.has_trials else np.ones(len(fitted), dtype=np.bool_)
    variance = family.variance(fitted / np.maximum(rows.size, 1), rows, 1.0, 1.0)[telling]
    squares, copies = (rows.y - fitted)[telling] ** 2, data.copies[telling]
    # Pearson's statistic, with small means given less say, since theirs has a very long tail.
    say = 1 / (variance + 1)
    expected, spread = (copies * say) @ variance, (copies * say**2) @ (2 * variance**2 + variance)
    if expected == 0:
        return
    ratio = (copies * say) @ squares / expected
    if ratio > 1.2 and special.gammaincc(expected**2 / spread, ratio * expected**2 / spread) < _RARE:
        method = _method_for_groups(spec) if family.has_trials else ""
        yield (
            f"The counts vary about {ratio:.1f} times as much as the {family.name} family allows, so the "
            f"intervals are too narrow. {family.overdispersion_remedy}{method}"
        )


def heterogeneity(model: Model, sample: Sample, spec: SamplerSpec) -> Iterator[str]:
    """Cochran's Q. Group effects take up degrees of freedom too, so with them the test is cautious."""
    data, rows = model.data, model.data.rows
    if data.design.known_sd is None:
        return
    _, squares, rank = data.reduction.least_squares
    if model.groups:
        residuals = rows.observed.y - rows.eta(sample.latent.mean(axis=1, keepdims=True))[:, 0]
        squares = float(rows.observed.weight @ residuals**2)
    freedom = len(rows) - rank
    if freedom > 0 and squares > 1.2 * freedom and special.chdtrc(freedom, squares) < _UNUSUAL:
        yield (
            f"The rows differ about {squares / freedom:.1f} times as much, in variance, as their known sds "
            "allow, so the intervals are too narrow. Add a group effect with a level for each row, such as "
            f"(1 | study): that is a random-effects meta-analysis.{_method_for_groups(spec)}"
        )


def _method_for_groups(spec: SamplerSpec) -> str:
    return " Set sampler.method to auto for that." if spec.method in ("laplace", "gamerman") else ""

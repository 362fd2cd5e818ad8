"""Cheap checks that the model is wrong, each with its remedy.

Thresholds are set so that a check fires on well under 1 in 50 data sets that the model did generate.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from postfit_engine.arrays import Bools, Floats
from postfit_engine.criteria.assess import Assessment
from postfit_engine.errors import listed
from postfit_engine.model.coefficient_priors import DIFFUSE_SD
from postfit_engine.model.model import Model
from postfit_engine.results.base import Notice
from postfit_engine.samplers.base import Sample

_RARE = 1e-3


def advise(model: Model, sample: Sample, assessment: Assessment) -> list[Notice]:
    checks = {
        "success_level": _success_level(model),
        "aliased_columns": _aliased(model),
        "prior_not_diffuse": _not_diffuse(model, sample),
        "prior_conflict": _prior_conflict(model, sample),
        "overdispersion": _overdispersion(model, assessment.fitted),
        "influential_rows": _influential(model, assessment),
        "loo_unreliable": _unreliable(model, assessment.unreliable),
    }
    return [Notice(code=code, detail=detail) for code, details in checks.items() for detail in details]


def _row_numbers(model: Model, chosen: Bools) -> str:
    return listed((model.data.design.rows[chosen] + 1).tolist())


def _success_level(model: Model) -> Iterator[str]:
    design = model.data.design
    if design.success_level is not None:
        yield f"'{design.success_level}' counts as success in the response '{design.response_name}'."


def _aliased(model: Model) -> Iterator[str]:
    data = model.data
    if len(data.rows) > len(data.design.columns) and len(aliased := data.reduction.aliased):
        yield (
            f"{listed([data.design.columns[j] for j in aliased])} can be made from earlier columns, so only "
            "the prior tells their coefficients apart. Predictions are sound; to read effects, drop them."
        )


def _not_diffuse(model: Model, sample: Sample) -> Iterator[str]:
    if model.prior.described["type"] != "diffuse":
        return
    data, classical = model.data, model.data.classical
    raw = model.scaling.to_raw(sample.latent[: len(data.design.columns)])
    reach = np.abs(raw.mean(axis=1)) + 2 * raw.std(axis=1)
    if classical is not None:
        reach = np.maximum(reach, np.abs(model.scaling.to_raw(classical.beta[:, None])[:, 0]))
    narrow = [name for name, size in zip(data.design.columns, reach, strict=True) if size > DIFFUSE_SD]
    if data.extras and data.extras[0].described.get("type") == "inverse_gamma":
        prior_squares = 2 * data.extras[0].density.rate
        narrow += ["sigma"] * int(prior_squares > 0.1 * len(data.rows) * np.exp(2 * sample.hyper[0].mean()))
    if narrow:
        yield (
            f"The diffuse prior is not wide for these data: it is informative about {listed(narrow)}. "
            "Use the weak prior, which adapts to the units."
        )


def _prior_conflict(model: Model, sample: Sample) -> Iterator[str]:
    fighting = _surprising_coefficients(model, sample)
    for hyper, t in zip(model.hypers, sample.hyper, strict=True):
        _, slope, rate, power, _, _ = hyper.density
        if rate > 0 and special.gammaincc(slope / power, rate * np.exp(power * np.median(t))) < _RARE / 10:
            fighting.append(hyper.name)
    if fighting:
        yield (
            f"The prior fights the data over {listed(fighting)}: the data point to values that it all but "
            "rules out, and the posterior is a compromise. Check the prior's units, or widen it."
        )


def _surprising_coefficients(model: Model, sample: Sample) -> list[str]:
    """Those whose estimate is far out in its prior predictive distribution."""
    prior, data, p = model.prior, model.data, len(model.prior.mean)
    if prior.described["type"] not in ("weak", "normal", "diffuse") or not p:
        return []
    classical = None if model.has_levels else data.classical
    if classical is not None:
        shift = prior.full_root @ (classical.beta - prior.mean)
        variance = 1 + np.sum((prior.full_root @ classical.covariance_root()) ** 2, axis=1)
    else:
        away = sample.latent[:p, :1000] - prior.mean[:, None]
        standard = away * prior.root[:, None] if prior.root.ndim == 1 else prior.root @ away
        # The posterior mean varies, over data sets, by as much as the posterior has narrowed.
        shift, variance = standard.mean(axis=1), np.maximum(1 - standard.var(axis=1), 0.25)
    threshold = -special.ndtri(_RARE / (2 * p))
    return [data.design.columns[j] for j in np.flatnonzero(np.abs(shift) > threshold * np.sqrt(variance))]


def _overdispersion(model: Model, fitted: Floats) -> Iterator[str]:
    family, rows = model.data.family, model.data.plain_rows.observed
    if not family.overdispersion_remedy:
        return
    # A single trial cannot be overdispersed.
    telling = rows.size > 1 if family.has_trials else np.ones(len(fitted), dtype=np.bool_)
    variance = family.variance(fitted / np.maximum(rows.size, 1), rows, 1.0, 1.0)[telling]
    squares = (rows.y - fitted)[telling] ** 2
    # Pearson's statistic, with small means given less say, since theirs has a very long tail.
    weights = 1 / (variance + 1)
    expected, spread = weights @ variance, weights**2 @ (2 * variance**2 + variance)
    if expected == 0:
        return
    ratio = weights @ squares / expected
    if ratio > 1.2 and special.gammaincc(expected**2 / spread, ratio * expected**2 / spread) < _RARE:
        yield (
            f"The counts vary about {ratio:.1f} times as much as the {family.name} family allows, so the "
            f"intervals are too narrow. {family.overdispersion_remedy}"
        )


def _influential(model: Model, assessment: Assessment) -> Iterator[str]:
    """Rows that the fit explains far better than it would without them."""
    family, pointwise = model.data.family, assessment.pointwise
    gain = np.nan_to_num(pointwise.lppd - pointwise.elpd_loo, posinf=0)
    if family.discrete:
        gain /= np.maximum(model.data.rows.observed.weight, 1)
    # With few rows for each parameter, large gains are normal.
    usual = 3 + 60 / max(len(gain) - gain.clip(0, 1).sum(), 1) + 10 * np.median(gain)
    dominant = gain > max(usual, 0.1 * gain.sum())
    if dominant.any():
        robust = " If they are real outliers, use the student_t family." if family.normal else ""
        yield (
            f"Row(s) {_row_numbers(model, dominant)} dominate the fit: without them it would be quite "
            f"different. Check them for errors, and compare with a fit that leaves them out.{robust}"
        )


def _unreliable(model: Model, unreliable: Bools) -> Iterator[str]:
    if unreliable.any():
        yield (
            f"Leave-one-out could not be made reliable for {unreliable.sum()} row(s): "
            f"{_row_numbers(model, unreliable)}. elpd_loo may be too high; use a cross-validation instead."
        )

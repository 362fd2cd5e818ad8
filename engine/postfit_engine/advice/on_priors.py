"""Advice on priors that are at odds with the data."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from postfit_engine.errors import listed
from postfit_engine.model.coefficient_priors import DIFFUSE_SD
from postfit_engine.model.model import Model
from postfit_engine.samplers.base import Sample

_RARE = 1e-3


def not_diffuse(model: Model, sample: Sample) -> Iterator[str]:
    if model.prior.described["type"] != "diffuse":
        return
    data, classical = model.data, model.data.classical
    raw = data.basis.to_raw(sample.latent[: len(data.design.columns)])
    reach = np.abs(raw.mean(axis=1)) + 2 * raw.std(axis=1)
    if classical is not None:
        reach = np.maximum(reach, np.abs(data.basis.to_raw(classical.beta[:, None])[:, 0]))
    narrow = [name for name, size in zip(data.design.columns, reach, strict=True) if size > DIFFUSE_SD]
    if data.extras and data.extras[0].described.get("type") == "inverse_gamma":
        prior_squares = 2 * data.extras[0].density.rate
        narrow += ["sigma"] * int(prior_squares > 0.1 * len(data.rows) * np.exp(2 * sample.hyper[0].mean()))
    if narrow:
        yield (
            f"The diffuse prior is not wide for these data: it is informative about {listed(narrow)}. "
            "Use the weak prior, which adapts to the units."
        )


def conflict(model: Model, sample: Sample) -> Iterator[str]:
    fighting: dict[str, str | None] = dict.fromkeys(
        _surprising_coefficients(model, sample), model.prior.set_by
    )
    for hyper, t in zip(model.hypers, sample.hyper, strict=True):
        _, slope, rate, power, _, _ = hyper.density
        if rate > 0 and special.gammaincc(slope / power, rate * np.exp(power * np.median(t))) < _RARE / 10:
            fighting[hyper.name] = hyper.set_by
    cause = "the data point to values that it all but rules out, and the posterior is a compromise"
    if given := {name: field for name, field in fighting.items() if field}:
        fields = listed(list(dict.fromkeys(given.values())))
        yield (
            f"The prior fights the data over {listed(list(given))}: {cause}. Check the units of {fields}, "
            "or widen it."
        )
    if adapted := [name for name, field in fighting.items() if not field]:
        yield (
            f"The default prior fights the data over {listed(adapted)}: {cause}. Look for a wild value in "
            "the data, or a term that the formula lacks."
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
    return [data.basis.names[j] for j in np.flatnonzero(np.abs(shift) > threshold * np.sqrt(variance))]

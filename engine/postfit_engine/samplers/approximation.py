"""The posterior of a model without groups under a fixed normal prior: its density and its mode."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from postfit_engine.arrays import Floats
from postfit_engine.errors import ModelError
from postfit_engine.families.kernels import add_log_lik_of_block
from postfit_engine.model.likelihood import extras_of
from postfit_engine.model.model import Model
from postfit_engine.model.scoring import Mode, differences, extras_objective, find_mode
from postfit_engine.numerics.elementary import LOG_2PI
from postfit_engine.run import Run
from postfit_engine.samplers.base import OutOfScale
from postfit_engine.samplers.outliers import contested_rows

_NEGLIGIBLE = 15.0  # nats below the heaviest peak's mass
SEVERAL_MODES = "the posterior may have several modes, and this method samples one"


@dataclass(frozen=True)
class Approximation:
    mode: Floats  # the heaviest; it exists where the MLE does not
    root: Floats  # of the covariance there
    has_rivals: bool  # whether another mode may matter


def log_prior(model: Model, points: Floats) -> Floats:
    """`points` is (coefficients, then extras) × draws."""
    prior, p = model.prior, len(model.prior.mean)
    standard = prior.full_root @ (points[:p] - prior.mean[:, None])
    total: Floats = prior.log_determinant() - ((p - prior.n_flat) * LOG_2PI + np.sum(standard**2, axis=0)) / 2
    for t, hyper in zip(points[p:], model.data.extras, strict=True):
        total += np.where((hyper.bounds[0] < t) & (t < hyper.bounds[1]), hyper.density(t), -np.inf)
    return total


def log_posterior(model: Model, points: Floats, run: Run) -> Floats:
    """log p(y, parameters) at many points, scored in blocked matrix products."""
    data, p = model.data, len(model.prior.mean)
    loop, extras = data.family.link.loops.across_draws, extras_of(data.extras, points[p:], data.rows)
    observed = data.rows.observed
    shortcut = (
        data.family.link.add_unit_rows
        if (observed.size == 1).all() and (observed.weight == 1).all()
        else None
    )

    def score(blocks: Iterator[tuple[slice, Floats]]) -> Floats:
        scratch, total = np.zeros((2, points.shape[1]))
        for block, eta in blocks:
            if shortcut is None:
                add_log_lik_of_block(loop, observed, block.start, eta, extras, scratch, total)
            else:
                shortcut(observed.y[block], eta, scratch, total)
        return total

    total = sum(data.rows.scan(points[:p], score, run), log_prior(model, points) + data.constant)
    return np.where(np.isfinite(total), total, -np.inf)


def normal_approximation(model: Model, run: Run) -> Approximation:
    data, likelihood, precision = model.data, model.data.likelihood, model.prior.precision()
    mode, *rivals = _peaks(model, run.between(0, 0))
    eta = data.rows.offset + data.rows.x @ mode.beta
    # The observed curvature is the posterior's own. It is not Fisher's unless the link is canonical.
    nudge = 1e-3 / np.sqrt(likelihood.weights(eta, mode.t).sum() + 1e-3)
    curvature = (
        likelihood.evaluate(eta - nudge, mode.t)[1] - likelihood.evaluate(eta + nudge, mode.t)[1]
    ) / (2 * nudge)
    information = likelihood.gram(np.fmax(curvature, 0)) + precision
    of_extras = differences(extras_objective(likelihood, eta, with_prior=True), mode.t)[2]
    roots = [
        _inverse_root(block) for block in (information, np.nan_to_num(of_extras) + 0.1 * np.eye(len(mode.t)))
    ]
    has_rivals = any(np.abs(np.linalg.solve(roots[0], peak.beta - mode.beta)).max() > 1 for peak in rivals)
    if data.family.heavy_tailed and len(mode.beta):
        # These points have the approximation's covariance.
        points = mode.beta[:, None] + np.sqrt(len(mode.beta)) * np.hstack([roots[0], -roots[0]])
        has_rivals |= bool(len(contested_rows(data.rows, points, float(np.exp(mode.t[0])))[0]))
    return Approximation(np.concatenate([mode.beta, mode.t]), linalg.block_diag(*roots), has_rivals)


def _peaks(model: Model, run: Run) -> list[Mode]:
    """Where the climbs from each start end, heaviest first, without the negligible."""
    data, prior = model.data, (model.prior.mean, model.prior.precision())
    own = data.starts if data.classical is None or data.family.heavy_tailed else [data.classical]
    modes = [find_mode(data.likelihood, at.beta, at.t, run, prior) for at in (*own, *model.starts_at_prior())]
    points = np.column_stack([np.concatenate([mode.beta, mode.t]) for mode in modes])
    heights = [mode.log_lik - np.linalg.slogdet(mode.information)[1] / 2 for mode in modes]
    masses = np.nan_to_num(heights + log_prior(model, points), nan=-np.inf)
    order = np.argsort(-masses, kind="stable")
    if not np.isfinite(modes[order[0]].log_lik):
        raise no_valid_start(model)
    return [modes[k] for k in order if masses[k] >= masses[order[0]] - _NEGLIGIBLE]


def no_valid_start(model: Model) -> ModelError:
    family = model.data.family
    if family.link.unitless or family.has_sigma:  # every linear predictor is valid, so rounding is to blame
        return OutOfScale()
    return ModelError(
        f"No coefficients were found that give every row a valid mean under the "
        f"{model.data.family.link.name} link. Check the offset, keep the intercept, or use another link."
    )


def _inverse_root(precision: Floats) -> Floats:
    scale = np.sqrt(np.abs(np.diag(precision)))
    sizes, axes = np.linalg.eigh(precision / np.outer(scale, scale))
    root: Floats = axes / np.sqrt(np.maximum(np.abs(sizes), 1e-14)) / scale[:, None]
    return root

"""Places to look for a mode from. Each tells a different story about the data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.model.basis import Columns, spanned_constant, standardised
from postfit_engine.model.model import Model
from postfit_engine.model.sd_priors import GroupPrior
from postfit_engine.model.shrinkage import Shrinkage
from postfit_engine.model.starts import Start
from postfit_engine.samplers.latent.covariance import unconstrained

_TINY, _LARGE = -3.0, 2.0  # e-folds from a usual start
_MOST_RIVALS = 4


@dataclass(frozen=True)
class StartingPoint:
    theta: Floats
    beta: Floats
    held: tuple[int, ...] = ()  # the entries of θ that make the story, and wait while the rest adapt to it
    # With `variance_by`: fit every group first. Otherwise a group that `beta` misses starts out as noisy.
    groups_are_far: bool = False


def usual_starting_point(model: Model) -> StartingPoint:
    return _from_start(model, model.data.starts[0])


def other_starting_points(model: Model, variances_are_clear: bool) -> Iterator[StartingPoint]:
    """Where every variance is clearly above zero, only larger ones can tell another story."""
    usual, extras = usual_starting_point(model), len(model.data.extras)
    for start in [*model.data.starts[1:], *model.starts_at_prior()]:
        yield _from_start(model, start)
    firsts = zip(model.groups, model.group_starts, strict=True)
    scales = [first + k for group, first in firsts for k in range(len(group.sds))]
    if model.prior.shrinkage == Shrinkage.RIDGE:
        scales.append(extras)

    # A large variance can take up a wild value, or the whole distance to a prior that is far from the data.
    to_prior = np.abs(model.data.rows.x @ (model.prior.mean - usual.beta)).mean() * bool(model.prior.set_by)
    rise = _LARGE + np.log(max(1, to_prior / model.units.predictor) / model.units.bulk)

    def with_large(large: list[int]) -> StartingPoint:
        theta = usual.theta.copy()
        for k in scales:
            theta[k] += (rise if k in large else _TINY) * np.sign(model.hypers[k].variance_power)
        return StartingPoint(theta, usual.beta, tuple(scales), groups_are_far=bool(large) or not scales)

    if scales or model.group_variances is not None:
        yield with_large(scales)
    if scales and not variances_are_clear:
        yield with_large([])
        # Two variances can each explain the same thing.
        yield from (with_large([k]) for k in scales[:_MOST_RIVALS] if len(scales) > 1)
    for group, first in zip(model.groups, model.group_starts, strict=True):
        if group.correlations and not group.basis.terms:
            own, theta = _independent_once_centred(model, group), usual.theta.copy()
            theta[first : first + len(own)] = own
            yield StartingPoint(theta, usual.beta, tuple(range(first, first + len(own))), groups_are_far=True)


def _from_start(model: Model, start: Start) -> StartingPoint:
    theta = np.array([hyper.start for hyper in model.hypers], dtype=np.float64)
    theta[: len(start.t)] = start.t
    return StartingPoint(theta, start.beta)


def _independent_once_centred(model: Model, group: GroupPrior) -> Floats:
    """On columns far from zero, such effects have a correlation near ±1, which no other start is near."""
    term = group.term
    columns = Columns(term.values, term.columns, term.has_intercept, term.spans)
    basis = standardised(columns, spanned_constant(columns), model.data.copies, from_typical_rows=False)[0]
    typical = np.exp(group.sds[0].start) * (1 if term.has_intercept else basis.scale[0])
    return unconstrained(typical * basis.matrix())

"""The reported parameters: their names and order, and their values from a sample."""

from dataclasses import dataclass

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.design.matrices import Design, GroupTerm
from postfit_engine.errors import ModelError
from postfit_engine.fitted import Block
from postfit_engine.limits import Limits
from postfit_engine.model.model import Model
from postfit_engine.model.sd_priors import correlation_names, sd_names
from postfit_engine.samplers.base import Sample
from postfit_engine.samplers.latent.covariance import covariance_roots
from postfit_engine.spec.model import SamplerSpec


@dataclass(frozen=True)
class Names:
    all: tuple[str, ...]
    blocks: tuple[Block, ...]
    scales: tuple[int, ...]  # the places of the shared parameters that are positive and unbounded

    @property
    def shared(self) -> tuple[str, ...]:
        return self.all[: self.blocks[0].start] if self.blocks else self.all


def effect_names(term: GroupTerm) -> list[str]:
    return [f"{column}|{term.grouping.name}" for column in term.columns]


def name_parameters(model: Model) -> Names:
    design = model.data.design
    # A group term's hyperparameters are named for its working columns, and reported for the user's.
    of_groups = [name for term in design.groups for name in (*sd_names(term), *correlation_names(term))]
    names = [
        *design.columns,
        *(hyper.name for hyper in model.hypers[: len(model.hypers) - len(of_groups)]),
        *of_groups,
        *["sigma_nu"] * bool(design.variance_by),
    ]
    by_level = [(name, term.grouping) for term in design.groups for name in effect_names(term)]
    blocks = []
    for name, grouping in by_level + ([("sigma", design.variance_by)] if design.variance_by else []):
        blocks.append(Block(name=name, grouping=grouping.name, levels=grouping.levels, start=len(names)))
        names += [f"{name}[{level}]" for level in grouping.levels]
    if not names:
        raise ModelError("The model has no parameters to estimate. Add an intercept or a predictor.")
    scales = (len(design.columns) + k for k, hyper in enumerate(model.hypers) if hyper.variance_power)
    return Names(tuple(names), tuple(blocks), tuple(scales))


def check_size(parameters: int, spec: SamplerSpec, limits: Limits) -> None:
    if spec.chains * spec.draws * parameters > limits.stored_draws:
        raise ModelError(
            f"{spec.chains} chains × {spec.draws} draws × {parameters} parameters is past the limit of "
            f"{limits.stored_draws:,} stored values. Lower sampler.draws, and raise sampler.thin instead."
        )


def count_parameters(design: Design) -> int:
    """All but the few hyperparameters, known before anything large is built."""
    effects = sum(len(term.columns) * len(term.grouping.levels) for term in design.groups)
    return len(design.columns) + effects + (len(design.variance_by.levels) if design.variance_by else 0)


def reported_draws(model: Model, sample: Sample, chains: int) -> Floats:
    """Parameters × chains × draws, in the data's own units."""
    p = len(model.prior.mean)
    hyper = np.exp(sample.hyper) + np.array([parameter.floor for parameter in model.hypers]).reshape(-1, 1)
    effects, position = [], p
    for group, first in zip(model.groups, model.group_starts, strict=True):
        q, levels = len(group.sds), len(group.term.grouping.levels)
        own, position = sample.latent[position : position + q * levels], position + q * levels
        if group.correlations:
            own = group.basis.to_raw(own.reshape(q, -1)).reshape(own.shape)
            hyper[first : first + q + len(group.correlations)] = _sds_and_correlations(
                group.basis.matrix() @ covariance_roots(sample.hyper, first, q)
            )
        effects.append(own)
    parts = [
        model.data.basis.to_raw(sample.latent[:p]),
        hyper,
        sample.group_nu,
        *effects,
        sample.group_sigmas,
    ]
    values = np.vstack([part for part in parts if part is not None])
    return values.reshape(len(values), chains, -1)


def _sds_and_correlations(roots: Floats) -> Floats:
    """From draws × q × q roots of a covariance."""
    sds = np.linalg.norm(roots, axis=2)
    directions, (rows, columns) = roots / sds[:, :, None], np.tril_indices(roots.shape[1], -1)
    return np.vstack([sds.T, np.einsum("skj,skj->ks", directions[:, rows], directions[:, columns])])

"""NetCDF in ArviZ's layout: a `posterior` group whose variables run over chain, draw and group."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count

import h5netcdf
import h5py
import numpy as np

from postfit_api.exports.download import Pieces
from postfit_core.fits import StoredFit
from postfit_engine.fitted import FittedModel

SAMPLE = ("chain", "draw")
# HDF5 rewrites a dimension's list of variables for each new one, so many of them cost quadratic time.
MOST_SEPARATE_COEFFICIENTS = 200
PIECE_BYTES = 1 << 20
LONGEST_NAME_BYTES = 240  # NetCDF allows 256, which leaves room for a suffix


@dataclass(frozen=True)
class _Gathered:
    name: str
    positions: list[int]
    dimension: str
    levels: tuple[str, ...]


class _Names:
    """Gives out names that NetCDF allows. Its variables and dimensions share one namespace."""

    def __init__(self) -> None:
        self._taken = set(SAMPLE)

    def claim(self, wanted: str) -> str:
        # A slash would open a group, so it becomes the division sign that looks like it.
        legal = re.sub(r"^(?=[^\w\x80-\U0010ffff])|[\x00-\x1f\x7f]| $", "_", wanted.replace("/", "∕"))
        legal = legal.encode()[:LONGEST_NAME_BYTES].decode(errors="ignore")
        candidates = (f"{legal}_{number}" if number > 1 else legal for number in count(1))
        name = next(candidate for candidate in candidates if candidate not in self._taken)
        self._taken.add(name)
        return name


def write_netcdf(fit: StoredFit, positions: Sequence[int]) -> Pieces:
    # HDF5 goes back to fill in its index, so the file is finished before any of it is sent.
    with tempfile.TemporaryFile() as file:
        with h5netcdf.File(file, "w") as root:
            yield from _write_posterior(root.create_group("posterior"), fit, positions)
        file.seek(0)
        while piece := file.read(PIECE_BYTES):
            yield piece


def _gather(model: FittedModel, positions: Sequence[int]) -> tuple[list[int], list[_Gathered]]:
    """The chosen parameters: those that stand alone, and those gathered along a dimension."""
    remaining = dict.fromkeys(positions)
    gathered = []
    for block in model.blocks:
        chosen = {at: level for at, level in enumerate(block.levels, block.start) if at in remaining}
        if chosen:
            gathered.append(_Gathered(block.name, list(chosen), block.grouping, tuple(chosen.values())))
        for at in chosen:
            del remaining[at]
    coefficients = [at for at in remaining if at < len(model.recipe.columns)]
    if len(coefficients) <= MOST_SEPARATE_COEFFICIENTS:
        return list(remaining), gathered
    together = _Gathered(
        "coefficients", coefficients, "coefficient", tuple(model.names[at] for at in coefficients)
    )
    return [at for at in remaining if at >= len(model.recipe.columns)], [together, *gathered]


def _write_posterior(group: h5netcdf.Group, fit: StoredFit, positions: Sequence[int]) -> Pieces:
    group.attrs.update(
        inference_library="postfit",
        inference_library_version=version("postfit"),
        formula=fit.brief_model.spec.formula,
        family=fit.brief_model.spec.family,
    )
    for name, size in (("chain", fit.chains), ("draw", fit.draws_per_chain)):
        group.dimensions[name] = size
        group.create_variable(name, (name,), data=np.arange(size))

    names = _Names()
    alone, gathered = _gather(fit.brief_model, positions)
    for batch, draws in fit.draws_in_batches(alone):
        for position, values in zip(batch, draws, strict=True):
            name = fit.brief_model.names[position]
            group.create_variable(names.claim(name), SAMPLE, data=values).attrs["long_name"] = name
        yield b""

    dimensions: dict[tuple[str, tuple[str, ...]], str] = {}
    for variable in gathered:
        key = (variable.dimension, variable.levels)
        if key not in dimensions:
            name = dimensions[key] = names.claim(variable.dimension)
            group.dimensions[name] = len(variable.levels)
            group.create_variable(name, (name,), h5py.string_dtype(), data=np.array(variable.levels, object))
        done = 0
        for batch, draws in fit.draws_in_batches(variable.positions):
            if not done:
                # Each batch fills whole chunks, where it would otherwise touch every page of the file.
                chunks = (1, fit.draws_per_chain, len(batch))
                stored = group.create_variable(
                    names.claim(variable.name), (*SAMPLE, dimensions[key]), np.float64, chunks=chunks
                )
                stored.attrs["long_name"] = variable.name
            stored[:, :, done : done + len(batch)] = np.moveaxis(draws, 0, -1)
            done += len(batch)
            yield b""

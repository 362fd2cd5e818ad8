"""The tuples of arrays that the kernels share.

Here the latent vector is in elimination order (group effects, largest term first, then the
coefficients), and is measured from a fixed origin that is zero for all but the unpenalised coefficients.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from postfit_engine.arrays import Floats, Ints
from postfit_engine.families.kernels import Observed

# Unsigned, so that indexing by them needs no test for a negative value.
Places = NDArray[np.uint32]


class Departures(NamedTuple):
    """X again, for products. A column such as a factor level's is one usual value, but for a few rows."""

    dense: Ints  # the columns that are not like that
    usual: Floats
    columns: Places
    rows: Places
    values: Floats


class Table(NamedTuple):
    """Rows of [Z X]."""

    observed: Observed
    base: Floats  # the linear predictor at the origin
    xt: Floats  # columns × rows
    departures: Departures
    z_columns: Places  # entries × rows, rising within a row
    z_values: Floats


class Prior(NamedTuple):
    densities: Floats  # one row for each hyperparameter
    bounds: Floats
    n_extras: int
    floors: Floats
    variance_powers: Floats  # of the hyperparameters that are not the groups'
    shrinkage: int
    unpenalised: int
    diagonal: Floats  # the coefficients' precision before shrinkage: this or `dense` is empty
    dense: Floats
    pull: Floats  # `dense` times (origin − prior mean)
    misfit: float  # the squared length of that difference
    slab_precision: float
    log_constant: float
    terms: Ints  # for each group term: first latent, levels, columns, first hyperparameter


class Pattern(NamedTuple):
    """Where the sparse columns of L have entries, the diagonal first. The remaining columns are dense."""

    wide: bool
    starts: Places
    rows: Places


class Surrogate(NamedTuple):
    """scale(θ) × Σ (slope δ − weight δ²/2), for δ the linear predictor less `base`."""

    exact: bool
    loop: int
    power: float  # scale(θ) = exp(power × θ[0])
    weight: Floats
    slope: Floats
    sparse: Floats  # C'WC, for C = [Z X], in the layout of L
    tail: Floats
    gradient: Floats  # C' slope
    column_weight: Floats  # the diagonal of X'WX
    sums: Floats  # when exact: Σ slope² / weight, and Σ log weight
    block: Floats  # scratch


class Factor(NamedTuple):
    """The surrogate posterior at one θ."""

    sparse: Floats
    tail: Floats
    half: Floats  # L' m, or when wide m itself in units of prior sds
    precision: Floats  # the coefficients' prior, when diagonal
    scaled: Floats  # when wide: the rows of X, in units of noise sds and prior sds
    row_work: Floats
    term_work: Floats


class State(NamedTuple):
    theta: Floats
    z: Floats
    x: Floats
    local: Floats  # ψ
    ratios: Floats  # with `variance_by`: σ_j² / s²
    nu: Floats  # one number
    delta: Floats  # the linear predictor less `base`
    slopes: Floats
    gradient: Floats  # of the correction, in z
    spare: Floats  # scratch for the sweeps


class Chain(NamedTuple):
    table: Table
    prior: Prior
    pattern: Pattern
    surrogate: Surrogate
    factor: Factor
    state: State


class Variances(NamedTuple):
    """`variance_by`. Without it, `counts` is empty."""

    group: Ints
    counts: Floats
    nu_rate: float
    nu_max: int
    squares: Floats  # scratch


class Contests(NamedTuple):
    """Rows that may be outliers in one mode and fitted in another."""

    rows: Ints
    rivals: Ints  # the row that each would most likely displace
    leaps: Floats  # how far its log scale moves between the two
    best_odds: Floats  # the highest log odds of acceptance that a move of it has had


class Tuning(NamedTuple):
    centres: Floats  # reference distributions for θ: in its own coordinates, and as variances
    roots: Floats
    references: int  # how many of those are in use
    trusted: bool  # the first of them is the posterior, near enough
    widths: Floats  # of a slice along each axis, or zero for none
    powers: Floats  # and its scale: see `slice_along`
    hyper_steps: int
    hyper_every: int  # iterations between updates of θ, where factorising is most of the work
    sweeps: int
    step: Floats  # NUTS's step size, then the state of its adaptation
    adapting: bool
    hyper_work: Floats
    tree: Floats
    has_row_scales: bool  # heavy tails are sampled through a scale for each row, and not by NUTS
    contests: Contests
    jumps: int  # among those, in one iteration


class Trace(NamedTuple):
    """Kept draws, one a row."""

    theta: Floats
    x: Floats
    local: Floats
    ratios: Floats
    nu: Floats


class Tally(NamedTuple):
    factorisations: float
    gradients: float
    acceptance: float
    divergences: float

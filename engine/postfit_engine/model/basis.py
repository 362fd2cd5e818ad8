"""The columns that the engine works on, and the way back to the user's.

Default priors treat each working column alone, so these must not depend on how the user coded the data:

1. If the columns span a constant, that constant is the first column, as in a model with an intercept.
2. The others are then centred.
3. Each term is *freed*, by least squares, of the earlier terms that are made from a subset of its data
   columns: `year:t` of `year` and `t`, and `I(x^2)` of `x`.
4. Each column is scaled to an sd of 1.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from postfit_engine.arrays import Bools, Floats, Ints
from postfit_engine.design.matrices import TermSpan
from postfit_engine.design.names import INTERCEPT
from postfit_engine.diagnostics.summary import quantiles
from postfit_engine.model.copies import sample_of_rows
from postfit_engine.run import spans

QUARTILE_ROWS = 4096  # quartiles only set a prior's width, so a sample will do
_ROUNDING = 1e-12  # a share of a column's size below which what is left of it is rounding error
# In interquartile ranges: how far a tail has dragged a mean from the median, and where that tail begins.
_DRAGGED, _FENCE = 1.5, 3.0


@dataclass(frozen=True)
class Columns:
    """A matrix as the user coded it: the coefficients', or one group term's."""

    values: Floats
    names: tuple[str, ...]
    has_intercept: bool
    spans: tuple[TermSpan, ...]


@dataclass(frozen=True)
class BasisTerm:
    """One term's working columns, which are its centred ones less `parents` @ `slopes`."""

    columns: slice
    parents: Ints
    slopes: Floats


@dataclass(frozen=True)
class Basis:
    names: tuple[str, ...]
    source: Ints  # the user's column that each working one comes from
    constant: Floats | None  # the user's coefficients that add up to 1, where that is the first column
    centre: Floats
    terms: tuple[BasisTerm, ...]
    scale: Floats

    @classmethod
    def as_given(cls, names: tuple[str, ...]) -> "Basis":
        p = len(names)
        return cls(names, source=np.arange(p), constant=None, centre=np.zeros(p), terms=(), scale=np.ones(p))

    @property
    def has_intercept(self) -> bool:
        return self.constant is not None

    def to_raw(self, working: Floats) -> Floats:
        """The user's coefficients from the engine's, as coefficients × anything."""
        values = working / self.scale[:, None]
        for term in reversed(self.terms):
            if len(term.parents):
                values[term.parents] -= term.slopes @ values[term.columns]
        if self.constant is None:
            return values
        intercept, raw = values[0] - self.centre @ values, np.zeros_like(values)
        raw[self.source[1:]] = values[1:]
        involved = np.flatnonzero(self.constant)
        raw[involved] += self.constant[involved, None] * intercept
        return raw

    def matrix(self) -> Floats:
        return self.to_raw(np.eye(len(self.scale)))


def scaled_only(columns: Columns, copies: Floats) -> tuple[Basis, Floats]:
    """For a prior that treats each of the user's coefficients alike."""
    size = root_mean_square(columns.values, copies)
    scale = np.where(size > 0, size, 1)
    return replace(Basis.as_given(columns.names), scale=scale), np.divide(columns.values, scale, order="C")


def standardised(
    columns: Columns, constant: Floats | None, copies: Floats, from_typical_rows: bool
) -> tuple[Basis, Floats]:
    """The basis, and its columns. `constant` is from `spanned_constant`.

    Where the response need not follow a predictor into its tail, a mean out there is no place for a prior on
    the intercept. `from_typical_rows` then learns the centres and slopes from the other rows.
    """
    x, p = columns.values, len(columns.names)
    source, names, term_spans = np.arange(p), columns.names, columns.spans
    if constant is not None and not columns.has_intercept:
        source, term_spans = _constant_first(int(np.flatnonzero(constant)[0]), p, term_spans)
        x, names = x.take(source, axis=1), (INTERCEPT, *(names[j] for j in source[1:]))
    lineage = list(_with_parents(term_spans))
    weights, centre = copies, np.zeros(p)
    if constant is not None:
        centre = means(x, copies)
        if from_typical_rows and not (typical := _typical_rows(x, centre, lineage, copies)).all():
            weights = copies * typical
            centre = means(x, weights)
        centre[0] = 0
    working = np.subtract(x, centre, order="C")
    working[:, : constant is not None] = 1
    terms = tuple(_free(working, own, parents, centre[own], weights) for own, parents in lineage)
    if constant is None:
        scale = root_mean_square(working, copies)
    else:
        scale = sds(working, copies)
        # A column that never varies has no sd, and takes its own size.
        scale = np.where(scale > 1e-15 * np.abs(centre), scale, np.abs(centre))
    scale[scale == 0] = 1
    working *= 1 / scale
    return Basis(names, source, constant, centre, terms, scale), working


def spanned_constant(columns: Columns) -> Floats | None:
    """Coefficients under which every row is 1, if there are any, as with the indicators of `0 + f`."""
    x, (n, p) = columns.values, columns.values.shape
    if columns.has_intercept:
        return np.eye(1, p).ravel()
    for span in columns.spans:
        sums = x[:, span.start : span.stop].sum(axis=1)
        if sums[0] and (sums == sums[0]).all():
            return ((span.start <= np.arange(p)) & (np.arange(p) < span.stop)) / float(sums[0])
    if not 0 < p < n:  # as many columns as rows span anything
        return None
    # Usually they do not, which a few rows are enough to show.
    for rows in (x[sample_of_rows(np.ones(n), 2 * p + 50)], x):
        size = np.fmax(np.abs(rows).max(axis=0), 1e-300)
        scaled = linalg.lstsq(rows / size, np.ones(len(rows)), 1e-9, lapack_driver="gelsy")[0]
        if np.abs(rows @ (scaled / size) - 1).max() > 100 * _ROUNDING:
            return None
    return np.where(np.abs(scaled) > 1e-6, scaled / size, 0)


def means(x: Floats, weights: Floats) -> Floats:
    """Measured from a row that counts, so that a constant column's is exact."""
    first = x[np.argmax(weights > 0)]
    total: Floats = sum(weights[block] @ (x[block] - first) for block in row_blocks(x)) + np.zeros(len(first))
    mean: Floats = first + total / weights.sum()
    return mean


def sds(x: Floats, copies: Floats) -> Floats:
    return np.sqrt(_squares(x, means(x, copies), copies) / max(copies.sum() - 1, 1))


def root_mean_square(x: Floats, copies: Floats) -> Floats:
    return np.sqrt(_squares(x, np.zeros(x.shape[1]), copies) / float(copies.sum()))


def quartiles(x: Floats, copies: Floats) -> Floats:
    """3 × columns."""
    return quantiles(np.ascontiguousarray(x[sample_of_rows(copies, QUARTILE_ROWS)].T), [0.25, 0.5, 0.75])


def row_blocks(x: Floats) -> list[slice]:
    return spans(len(x), (1 << 16) // max(x.shape[1], 1))


def _squares(x: Floats, about: Floats, weights: Floats) -> Floats:
    total = np.zeros(x.shape[1])
    for block in row_blocks(x):
        deviations = x[block] - about
        total += weights[block] @ np.square(deviations, out=deviations)
    return total


def _constant_first(
    replaced: int, p: int, term_spans: Sequence[TermSpan]
) -> tuple[Ints, tuple[TermSpan, ...]]:
    """The constant takes the place of one column that it is made from, and moves to the front."""
    moved = (
        TermSpan(span.start + (span.start <= replaced), span.stop + (span.stop <= replaced), span.sources)
        for span in term_spans
    )
    source = np.concatenate([[replaced], np.delete(np.arange(p), replaced)])
    return source, tuple(span for span in moved if span.start < span.stop)


def _with_parents(term_spans: Sequence[TermSpan]) -> Iterator[tuple[slice, Ints]]:
    """Each term's columns, and those that it is freed of."""
    earlier: defaultdict[str, list[TermSpan]] = defaultdict(list)  # by the first of their sources
    for span in term_spans:
        parents = [
            column
            for name in span.sources
            for other in earlier[name]
            if other.sources <= span.sources
            for column in range(other.start, other.stop)
        ]
        yield slice(span.start, span.stop), np.array(sorted(parents), dtype=np.int64)
        earlier[min(span.sources, default="")].append(span)


def _typical_rows(x: Floats, mean: Floats, lineage: Sequence[tuple[slice, Ints]], copies: Floats) -> Bools:
    """All but those far out in a column whose tail has dragged its mean away from most of its values."""
    lower, median, upper = quartiles(x, copies)
    width, typical = upper - lower, np.ones(len(x), dtype=np.bool_)
    dragged = (width > 0) & (np.abs(mean - median) > _DRAGGED * width)
    for own, parents in lineage:
        if len(parents):  # its values depend on its parents' origins
            dragged[own] = False
    for j in np.flatnonzero(dragged):
        typical &= (lower[j] - _FENCE * width[j] <= x[:, j]) & (x[:, j] <= upper[j] + _FENCE * width[j])
    return typical if typical.any() else ~typical


def _free(working: Floats, own: slice, parents: Ints, centre: Floats, weights: Floats) -> BasisTerm:
    """Free one term's columns, in place. A column of which nothing would be left stays as it is."""
    values = working[:, own]
    slopes = np.zeros((len(parents), values.shape[1]))
    if not len(parents):
        return BasisTerm(own, parents, slopes)
    others = working.take(parents, axis=1)
    weighted = others.T * weights
    gram = weighted @ others
    length = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    inverse = np.linalg.pinv(gram / np.outer(length, length), _ROUNDING, hermitian=True)
    inverse /= np.outer(length, length)
    for part in spans(values.shape[1], (1 << 22) // len(values)):
        left = values[:, part].copy()
        size = np.abs(left).max(axis=0) + np.abs(centre[part])
        for _ in range(2):  # the second pass wins back the digits that normal equations lose
            step = inverse @ (weighted @ left)
            slopes[:, part] += step
            left -= others @ step
        remains = np.abs(left).max(axis=0) > _ROUNDING * size
        slopes[:, part] *= remains
        np.copyto(values[:, part], left, where=remains)
    return BasisTerm(own, parents, slopes)

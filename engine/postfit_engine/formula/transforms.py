"""Functions that learn from the training rows. Each class holds the options of one call.

`learn` returns plain lists of numbers, which are stored, and `apply` uses them on any rows.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from postfit_engine.arrays import Floats

Learned = Mapping[str, tuple[float, ...]]
_MOST_COLUMNS = 1000
_Knots = Annotated[
    tuple[float, ...],
    BeforeValidator(lambda value: value if isinstance(value, tuple) else (value,)),
    Field(max_length=_MOST_COLUMNS),
]


class UnsuitableValues(Exception):
    """The training values cannot support this transform."""


class Transform(BaseModel):
    """Options have the names and defaults that they have in R."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @property
    def width(self) -> int:
        return 1

    @abstractmethod
    def learn(self, x: Floats) -> Learned: ...

    @abstractmethod
    def apply(self, x: Floats, learned: Learned) -> Floats:
        """Rows × `width`."""


class Center(Transform):
    def learn(self, x: Floats) -> Learned:
        return {"center": (float(x.mean()),)}

    def apply(self, x: Floats, learned: Learned) -> Floats:
        return (x - learned["center"][0])[:, None]


class Scale(Transform):
    center: StrictBool | float = True
    scale: StrictBool | Annotated[float, Field(gt=0)] = True

    def learn(self, x: Floats) -> Learned:
        center = float(x.mean() if self.center is True else self.center)
        if self.scale is not True:
            return {"center": (center,), "scale": (float(self.scale or 1),)}
        _need_distinct(x, 2)
        return {"center": (center,), "scale": (float(np.sqrt(np.sum((x - center) ** 2) / (x.size - 1))),)}

    def apply(self, x: Floats, learned: Learned) -> Floats:
        return ((x - learned["center"][0]) / learned["scale"][0])[:, None]


class Polynomial(Transform):
    """Orthonormal on the training rows, by the three-term recurrence (Kennedy and Gentle 1980, pp. 343-4)."""

    degree: int = Field(1, ge=1, le=25)
    raw: bool = False

    @property
    def width(self) -> int:
        return self.degree

    def learn(self, x: Floats) -> Learned:
        if self.raw:
            return {}
        _need_distinct(x, self.degree + 1)
        center = float(x.mean())
        x = x - center
        shifts, norms = [], [float(np.sqrt(x.size))]
        previous, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
        for _ in range(self.degree):
            shifts.append(float(np.sum(x * current**2)))
            following = (x - shifts[-1]) * current - norms[-1] * previous
            norms.append(float(np.sqrt(np.sum(following**2))))
            previous, current = current, following / norms[-1]
        return {"center": (center,), "shifts": tuple(shifts), "norms": tuple(norms)}

    def apply(self, x: Floats, learned: Learned) -> Floats:
        if self.raw:
            return x[:, None] ** np.arange(1.0, self.degree + 1)
        x, norms = x - learned["center"][0], learned["norms"]
        basis = np.empty((self.degree, x.size))
        previous, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
        for k, shift in enumerate(learned["shifts"]):
            basis[k] = ((x - shift) * current - norms[k] * previous) / norms[k + 1]
            previous, current = current, basis[k]
        return basis.T


class _Spline(Transform):
    df: int | None = Field(None, ge=1, le=_MOST_COLUMNS)
    knots: _Knots | None = None
    intercept: bool = False
    boundary: tuple[float, float] | None = Field(None, alias="Boundary.knots")

    @property
    @abstractmethod
    def _width_without_knots(self) -> int: ...

    @property
    def width(self) -> int:
        return self.df or self._width_without_knots + len(self.knots or ())

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.df is not None and self.knots is not None:
            raise ValueError("give df or knots, not both")
        if self.width < self._width_without_knots:
            raise ValueError(f"df must be at least {self._width_without_knots}")
        if self.boundary and self.boundary[0] >= self.boundary[1]:
            raise ValueError("Boundary.knots must be a lower and then a higher number")
        return self

    def learn(self, x: Floats) -> Learned:
        low, high = self.boundary or (float(x.min()), float(x.max()))
        inside = x[(x >= low) & (x <= high)]
        _need_distinct(inside, 2)
        if self.knots is not None:
            knots = np.sort(self.knots)
        else:
            shares = np.linspace(0, 1, self.width - self._width_without_knots + 2)[1:-1]
            knots = np.quantile(inside, shares)
            # Ties can put a quantile on the boundary, which would make a column of zeros.
            if np.any((knots <= low) | (knots >= high)):
                knots = np.quantile(np.unique(inside), shares)
        if np.any((knots <= low) | (knots >= high)):
            raise UnsuitableValues(f"its knots must lie strictly between {low:g} and {high:g}")
        return {"knots": tuple(knots.tolist()), "boundary": (low, high)}

    def _basis(self, unit_x: Floats, learned: Learned, degree: int, derivative: int = 0) -> Floats:
        """B-splines at points given on the unit scale. Beyond the boundary the end pieces continue."""
        from scipy.interpolate import BSpline  # slow to import, and most formulas have no spline

        inner = _to_unit_scale(np.array(learned["knots"]), learned)
        knots = np.concatenate([np.zeros(degree + 1), inner, np.ones(degree + 1)])
        columns = np.eye(inner.size + degree + 1)[:, 0 if self.intercept else 1 :]
        return np.asarray(BSpline(knots, columns, degree)(unit_x, nu=derivative))


class BasisSpline(_Spline):
    degree: int = Field(3, ge=1, le=10)

    @property
    def _width_without_knots(self) -> int:
        return self.degree + self.intercept

    def apply(self, x: Floats, learned: Learned) -> Floats:
        return self._basis(_to_unit_scale(x, learned), learned, self.degree)


class NaturalSpline(_Spline):
    """Cubic, and straight beyond the boundary. The basis is that of R's `splines::ns`."""

    @property
    def _width_without_knots(self) -> int:
        return 1 + self.intercept

    def apply(self, x: Floats, learned: Learned) -> Floats:
        x = _to_unit_scale(x, learned)
        nearest = np.clip(x, 0, 1)
        basis = self._basis(nearest, learned, 3)
        beyond = x != nearest
        basis[beyond] += (x - nearest)[beyond, None] * self._basis(nearest[beyond], learned, 3, derivative=1)
        curvature_at_ends = self._basis(np.array([0.0, 1.0]), learned, 3, derivative=2)
        straight_at_ends = np.linalg.qr(curvature_at_ends.T, mode="complete").Q[:, 2:]
        return np.asarray(basis @ straight_at_ends)


def _to_unit_scale(x: Floats, learned: Learned) -> Floats:
    low, high = learned["boundary"]
    return (x - low) / (high - low)


def _need_distinct(x: Floats, count: int) -> None:
    # The first rows nearly always settle it, which saves sorting a long column.
    if np.unique(x[:1000]).size < count and (found := np.unique(x).size) < count:
        raise UnsuitableValues(f"it needs at least {count} distinct values, and the rows used have {found}")


# With the options that may be given by position, after the values.
TRANSFORMS: dict[str, tuple[type[Transform], tuple[str, ...]]] = {
    "center": (Center, ()),
    "scale": (Scale, ("center", "scale")),
    "poly": (Polynomial, ("degree",)),
    "bs": (BasisSpline, ("df", "knots", "degree")),
    "ns": (NaturalSpline, ("df", "knots")),
}

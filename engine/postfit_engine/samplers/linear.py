"""Gaussian models without groups: σ and λ from a grid, then the coefficients exactly."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.errors import ModelError
from postfit_engine.model.model import Model
from postfit_engine.run import Run, spans
from postfit_engine.samplers import independence
from postfit_engine.samplers.base import Evidence, Sample, Sampler
from postfit_engine.samplers.spectrum import Spectrum
from postfit_engine.spec.model import SamplerSpec

_SEARCH_RANGE = 150.0  # e-folds on either side of a typical value
_NEGLIGIBLE = 30.0  # the grid ends where the density has fallen by this many e-folds
_SEARCH_POINTS, _GRID_POINTS = (1, 160, 48), (1, 512, 128)  # along an axis, by the number of axes


class LinearSampler(Sampler):
    name = "exact"
    independent = True
    bounded = False

    def __init__(self, model: Model, spec: SamplerSpec, rng: np.random.Generator, run: Run) -> None:
        super().__init__(model, spec, rng)
        self.spectrum = Spectrum(model)
        self._lay_grid(*self._find_mass(run), _GRID_POINTS)
        self.work += 1e-3 + 2e-10 * model.data.rows.x.size * (50 + model.data.rows.x.shape[1])

    def _lay_grid(self, lower: Floats, upper: Floats, points: tuple[int, ...]) -> None:
        axes = len(lower)
        self.shape = (points[axes],) * axes
        self.step = (upper - lower) / points[axes]
        self.cells = np.indices(self.shape).reshape(axes, points[axes] ** axes)
        self.grid = lower[:, None] + self.step[:, None] * (self.cells + 0.5)
        self.log_density = self.spectrum.log_posterior(self.grid)

    def _find_mass(self, run: Run) -> tuple[Floats, Floats]:
        """Zoom in until the grid just holds the posterior."""
        start = np.array([hyper.start for hyper in self.model.hypers])
        lower, upper = start - _SEARCH_RANGE, start + _SEARCH_RANGE
        n, p = self.model.data.rows.x.shape
        for _ in range(40 * len(start)):
            run.progress(0)
            self._lay_grid(lower, upper, _SEARCH_POINTS)
            if not np.isfinite(self.log_density.max()):
                raise ModelError("The priors and the data are on scales too far apart to compute with.")
            # A second, narrow peak can hide this far above the points on either side of it.
            hidden = min((n + p) * float(self.step @ self.step) / 4, 20.0 * (n + p))
            held = self.grid[:, self.log_density >= self.log_density.max() - _NEGLIGIBLE - hidden]
            before = upper - lower
            lower, upper = held.min(axis=1) - self.step, held.max(axis=1) + self.step
            if (upper - lower > 0.7 * before).all():
                break
        return lower, upper

    @cached_property
    def _probabilities(self) -> Floats:
        weights = np.exp(self.log_density - self.log_density.max())
        probabilities: Floats = weights / weights.sum()
        return probabilities

    def draw(self, thin: int, run: Run) -> Sample:
        chains, size = self.spec.chains, self.spec.chains * self.spec.draws
        cell = self.rng.permutation(
            np.repeat(np.arange(self.grid.shape[1]), self.rng.multinomial(size, self._probabilities))
        )
        hyper = self.grid.take(cell, axis=1) + self.step[:, None] * (
            self.rng.random((len(self.step), size)) - 0.5
        )
        # A Metropolis step removes what little error there is in treating each cell as level.
        log_weights = self.spectrum.log_posterior(hyper) - self.log_density[cell]
        hyper = hyper.take(independence.walk(log_weights.reshape(chains, -1), self.rng).ravel(), axis=1)
        latent = np.empty((len(self.model.prior.mean), size))
        for part in spans(size, (1 << 22) // max(len(latent), 1)):
            run.progress(part.start / size)
            latent[:, part] = self._coefficients(np.ascontiguousarray(hyper[:, part]))
        self.work += 2e-8 * latent.size
        return Sample(latent, hyper, warmup=0, thin=1)

    def _coefficients(self, hyper: Floats) -> Floats:
        spectrum, size = self.spectrum, hyper.shape[1]
        given, rotation = spectrum.conditional(hyper), spectrum.rotation
        rotated = self.rng.standard_normal(given.mean.shape)
        rotated *= np.sqrt(given.variance)
        rotated += given.mean
        intercept = given.intercept_mean + np.sqrt(given.intercept_variance) * self.rng.standard_normal(size)
        if spectrum.apart:
            rotated -= given.slope * intercept
        if spectrum.rank < len(rotation):
            # More columns than rows: directions that the data cannot see keep their prior.
            unseen = self.rng.standard_normal((len(rotation), size)) * np.exp(-spectrum.logs(hyper)[1] / 2)
            whitened = unseen + rotation @ (rotated - rotation.T @ unseen)
        else:
            whitened = rotation @ rotated
        coefficients = spectrum.unwhiten(whitened)
        if spectrum.apart:
            coefficients = np.vstack([intercept, coefficients])
        coefficients += self.model.prior.mean[:, None]
        return coefficients

    def evidence(self, sample: Sample, run: Run) -> Evidence:
        peak = self.log_density.argmax()
        return Evidence(
            float(self.log_density[peak] - np.log(self._probabilities[peak] / self.step.prod())), 0.0
        )

    @cached_property
    def nodes(self) -> tuple[Floats, Floats, Floats]:
        """A coarser grid for integrals over the posterior: points, log weights, and 1 on its rim."""
        probabilities = self._probabilities.reshape(self.shape)
        chosen = self.log_density >= self.log_density.max() - _NEGLIGIBLE
        for axis, cells in enumerate(self.cells):
            # The trapezoid rule is exact to many digits at a spacing of 0.7 conditional sds.
            roughness = 4 * np.sum(np.diff(np.sqrt(probabilities), axis=axis) ** 2)
            chosen &= cells % max(1, int(0.7 / np.sqrt(roughness))) == 0
        log_weights = self.log_density[chosen] - self.log_density.max()
        rim = log_weights < -0.7 * _NEGLIGIBLE
        return (
            np.ascontiguousarray(self.grid[:, chosen]),
            log_weights - np.log(np.exp(log_weights).sum()),
            1.0 * rim,
        )

    def row_moments(self, rows: slice) -> Iterator[tuple[slice, Floats, Floats]]:
        """In blocks of scored rows × nodes: the mean and the variance of each row's linear predictor."""
        spectrum, scored = self.spectrum, self.model.data.scored_rows
        given = spectrum.conditional(self.nodes[0])
        basis, mean = spectrum.unwhiten(spectrum.rotation), given.mean - given.slope * given.intercept_mean
        for block in spans(rows.stop, max(16, (1 << 15) // max(mean.shape)), rows.start):
            x = scored.x[block]
            rotated = x[:, spectrum.apart :] @ basis
            centre = rotated @ mean + (scored.offset[block] + x @ self.model.prior.mean)[:, None]
            variance = rotated**2 @ given.variance
            if spectrum.apart:
                centre += x[:, :1] * given.intercept_mean
                variance += (x[:, :1] - rotated @ given.slope) ** 2 * given.intercept_variance
            yield block, centre, variance

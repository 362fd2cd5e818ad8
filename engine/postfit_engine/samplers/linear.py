"""Gaussian models without groups: σ and λ from a grid, then the coefficients exactly."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from postfit_engine.arrays import Floats
from postfit_engine.model.model import Model
from postfit_engine.run import Run, spans
from postfit_engine.samplers import independence
from postfit_engine.samplers.base import Evidence, Sample, Sampler
from postfit_engine.samplers.grid import NEGLIGIBLE, find_mass
from postfit_engine.samplers.spectrum import Spectrum
from postfit_engine.spec.model import SamplerSpec

_DEEP_FOR_CELLS = 2_000_000  # rows × nodes up to which quadrature follows the tails all the way


class LinearSampler(Sampler):
    name = "exact"
    independent = True
    bounded = False

    def __init__(self, model: Model, spec: SamplerSpec, rng: np.random.Generator, run: Run) -> None:
        super().__init__(model, spec, rng)
        self.spectrum = Spectrum(model)
        n, p = model.data.rows.x.shape
        # Each row, or for λ each coefficient that the rows can see, adds at most 2 to the curvature.
        counts = [n] * len(model.data.extras) + [min(n, p)] * (model.prior.penalty is not None)
        of_priors = [abs(hyper.density.slope * hyper.density.power) + 1 for hyper in model.hypers]
        typical = np.array([hyper.start for hyper in model.hypers])
        self.grid = find_mass(self.spectrum.log_posterior, typical, 2.0 * np.array(counts) + of_priors, run)
        self.work += 1e-3 + 2e-10 * n * p * (50 + min(n, p)) + 2e-8 * min(n, p) * self.grid.cells.size

    def draw(self, thin: int, run: Run) -> Sample:
        chains, size = self.spec.chains, self.spec.chains * self.spec.draws
        hyper, log_proposal = self.grid.draw(size, self.rng)
        # A Metropolis step removes what little error there is in treating each cell as level.
        log_weights = self.spectrum.log_posterior(hyper) - log_proposal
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
        return Evidence(self.grid.log_integral, 0.0)

    @cached_property
    def nodes(self) -> tuple[Floats, Floats, Floats]:
        """For integrals over the posterior: points, log weights, and 1 for those on the rim."""
        nodes = self.grid.thinned(NEGLIGIBLE)
        if len(nodes.log_density) * len(self.model.data.rows) > _DEEP_FOR_CELLS:
            nodes = self.grid.thinned(0.6 * NEGLIGIBLE)
        return nodes.centres, np.log(nodes.probabilities), nodes.on_rim().astype(np.float64)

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

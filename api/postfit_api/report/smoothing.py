"""Densities for plots."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from postfit_engine.arrays import Floats

BINS = 80


def densities(samples: Floats, low: float, high: float) -> tuple[Floats, Floats]:
    """A grid from low to high, and each row's binned kernel density on it, as shares of that row."""
    span = (high - low) or 1.0
    scaled = (samples - low) / span
    shares = np.array([np.histogram(row, BINS, (0.0, 1.0))[0] for row in scaled]) / samples.shape[1]
    # Silverman's rule, on a robust spread. Reflecting at the ends keeps a bounded variable's mass in range.
    first, third = np.quantile(scaled, [0.25, 0.75])
    bandwidth = 0.9 * (third - first) / 1.34 * samples.shape[1] ** -0.2 * BINS
    grid = low + span * (np.arange(BINS) + 0.5) / BINS
    return grid, gaussian_filter1d(shares, np.clip(bandwidth, 1, BINS), axis=1, mode="reflect")

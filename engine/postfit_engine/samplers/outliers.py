"""Which rows a heavy-tailed fit could be wrong to write off."""

from collections.abc import Iterator

import numpy as np

from postfit_engine.arrays import Floats, Ints
from postfit_engine.model.rows import Rows
from postfit_engine.run import Run

_OUTLYING = 6.0  # residual scales; nearer than this, no valley lies between fitting a row and not
_LOOSE = 0.25  # the variance of a row's mean, in squared scales, when about four other rows decide it
_MOST_CONTESTED = 100


def contested_rows(rows: Rows, latent: Floats, sigma: float) -> tuple[Ints, Floats]:
    """Outliers that few other rows speak against, and how many scales out they are. `latent` has draws."""
    scale = sigma / np.sqrt(rows.observed.weight)
    distance = np.abs(rows.observed.y - rows.eta(latent.mean(axis=1, keepdims=True))[:, 0]) / scale
    found = np.flatnonzero(distance > _OUTLYING)
    if len(found):
        found = found[rows.take(found).eta(latent).var(axis=1) > _LOOSE * scale[found] ** 2]
    found = found[np.argsort(-distance[found], kind="stable")[:_MOST_CONTESTED]]
    return found, distance[found]


def rivals_of(rows: Rows, latent: Floats, contested: Ints, run: Run) -> Ints:
    """For each, the other row whose mean moves most closely with its own, as one in the same cell does."""
    own = _directions(rows.take(contested).eta(latent))

    def closest(blocks: Iterator[tuple[slice, Floats]]) -> list[tuple[Floats, Ints]]:
        found = []
        for block, eta in blocks:
            closeness = np.abs(own @ _directions(eta).T)
            closeness[contested[:, None] == np.arange(block.start, block.stop)] = -1
            found.append((closeness.max(axis=1), block.start + closeness.argmax(axis=1)))
        return found

    closeness, places = zip(*(pair for part in rows.scan(latent, closest, run) for pair in part), strict=True)
    return np.asarray(np.array(places)[np.argmax(closeness, axis=0), np.arange(len(contested))])


def _directions(eta: Floats) -> Floats:
    centred = eta - eta.mean(axis=1, keepdims=True)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-300))

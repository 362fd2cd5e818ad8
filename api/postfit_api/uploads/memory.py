"""One memory budget for all the tables that this process is reading, from files and JSON bodies alike.

A reader reserves what its next step can take before it takes it.
"""

import threading
from functools import cache
from typing import Any, Self

import numpy as np
import pyarrow as pa

from postfit_core.limits import ServiceLimits, limit_named
from postfit_core.problems import TooLarge, Unavailable

_LONGEST_WAIT_SECONDS = 20
# Arrow keeps freed memory for its next use, which is much quicker. Past this share, it is made to return it.
_KEPT_SHARE = 1 / 8
_BLOCK_BYTES = 2**18  # which stay in the cache


def count_of(buffer: Any, character: str) -> int:
    """What most estimates start from. It is several times quicker than `bytes.count`."""
    content = np.frombuffer(buffer, np.uint8)
    blocks = (content[start : start + _BLOCK_BYTES] for start in range(0, len(content), _BLOCK_BYTES))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


class _Budget:
    def __init__(self, size: int) -> None:
        self.size = size
        self.held: dict[Reservation, int] = {}
        self.waiting: set[Reservation] = set()
        self.changed = threading.Condition()


_budget_of = cache(_Budget)


class Reservation:
    """One request's share of the budget, which lasts until its `with` block ends."""

    def __init__(self, limits: ServiceLimits) -> None:
        self._budget = _budget_of(limits.upload_memory_bytes)
        self._by_use: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._budget.changed:
            held = self._budget.held.pop(self, 0)
            self._budget.changed.notify_all()
        if held > _KEPT_SHARE * self._budget.size:
            pa.default_memory_pool().release_unused()

    @property
    def room(self) -> int:
        """What it could add if it were alone."""
        return self._budget.size - sum(self._by_use.values())

    def check_could_reserve(self, size: int) -> None:
        if size > self.room:
            raise TooLarge(
                f"Reading this data would take more than the {self._budget.size:,} bytes of memory that "
                f"uploads may use. Send fewer rows or columns. {limit_named('upload_memory_bytes')}"
            )

    def reserve(self, use: str, size: int, wait: bool = True) -> None:
        """Replaces what was reserved for this use. The event loop must not `wait` for others to finish."""
        budget, added = self._budget, size - self._by_use.get(use, 0)
        self.check_could_reserve(added)

        def fits() -> bool:
            return added <= 0 or sum(budget.held.values()) + added <= budget.size

        def is_stuck() -> bool:
            return budget.waiting.issuperset(budget.held)

        with budget.changed:
            if wait and not fits():
                budget.waiting.add(self)
                budget.changed.wait_for(lambda: fits() or is_stuck(), _LONGEST_WAIT_SECONDS)
                budget.waiting.remove(self)
            if not fits():
                raise Unavailable("Other uploads are using the memory that this one needs. Send it again.")
            self._by_use[use] = size
            if total := sum(self._by_use.values()):
                budget.held[self] = total
            else:
                budget.held.pop(self, None)
            if added < 0:
                budget.changed.notify_all()

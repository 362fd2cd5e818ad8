"""What the surroundings give a job: its limits, its threads and a way to report progress."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from postfit_engine.limits import Limits

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Run:
    """`progress` is called often, from any of the job's threads. Raising from it stops the job."""

    limits: Limits = field(default_factory=Limits)
    progress: Callable[[float], None] = lambda _fraction: None
    threads: int = 1

    def between(self, start: float, end: float) -> "Run":
        """The same run, for a step that takes the job from `start` to `end` of its progress."""
        return replace(self, progress=lambda fraction: self.progress(start + fraction * (end - start)))

    def map(self, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """Results in order. Callers split their work by its size alone, so threads never change a result."""

        def step(position: int) -> Outcome:
            self.progress(position / len(items))
            with quiet_numerics():
                return work(items[position])

        if self.threads == 1 or len(items) < 2:
            return [step(position) for position in range(len(items))]
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(step, range(len(items))))


def spans(total: int, size: int, start: int = 0) -> list[slice]:
    """Cut `range(start, total)` into consecutive slices of about `size`."""
    size = max(size, 1)
    return [slice(first, min(first + size, total)) for first in range(start, total, size)]


def quiet_numerics() -> np.errstate:
    """Overflow in a far tail is routine, and results are checked for NaN where it matters. Set per thread."""
    return np.errstate(all="ignore")


class Stopwatch:
    """Seconds by step, for the result's `timings`. Nothing else may depend on a clock."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def on(self, step: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[step] += time.perf_counter() - start

"""The machine that the benchmark runs on."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

CORES = sorted(os.sched_getaffinity(0))
ONE_CORE = CORES[-1:]
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


def pinned(cores: list[int]) -> list[str]:
    """The start of a command that runs, with its children, on those cores alone."""
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]


@contextmanager
def confined_to(cores: list[int]) -> Iterator[None]:
    """Keep the calling thread on those cores."""
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


def describe() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor, memory = named[1] if named else platform.machine(), psutil.virtual_memory().total / 2**30
    return f"{processor}, {len(CORES)} cores, {memory:.0f} GiB, Python {platform.python_version()}"


def note(text: str) -> None:
    """Progress goes to standard error, which leaves standard output to the tables."""
    print(text, file=sys.stderr, flush=True)

"""Runs a peer in a process of its own, on one core.

The peer rehearses the model, so that it is warm, and prints `{"ready"}`. For each line on its standard
input it then answers once, printing `{"sampling", "ess"}` after its summary and `{"answer", "elpd_loo"}`
after leave-one-out.
"""

import json
import os
import queue
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.machine import ONE_CORE, ONE_THREAD, note, pinned
from benchmarks.peers.install import HERE, bambi_python, require_r
from benchmarks.workloads import CHAINS, DRAWS, Workload

REHEARSAL_SECONDS = 300
REPEATS = 3
QUICK_SECONDS = 4  # longer runs vary little, and are made once
SET_UP_SECONDS = 3  # building the model and the summary, which ESS/s does not count
NEARLY = 1.5  # a peer this near to the best might be the best on a repeat
CLEARLY = 1.15  # a peer this many times slower than the best is not slower by chance
# NUTS can beat independent draws, but not by half as much again on a model's worst parameter.
MOST_ESS = 1.5 * CHAINS * DRAWS


@dataclass(frozen=True)
class Timing:
    """Medians over the repeats. What a run was cut off before reaching is None."""

    tool: str
    summary: float | None
    answer: float | None
    ess_rate: float | None
    elpd_loo: float | None
    cut_off: float | None = None


@dataclass(frozen=True)
class Limits:
    """Seconds after which a run can no longer win."""

    for_ess: float  # on ESS/s, if it has not reached its summary
    summary: float  # on time, if it has not reached its summary
    answer: float  # on time

    @classmethod
    def after(cls, timings: list[Timing], tool: str, patience: float) -> "Limits":
        def beyond(seconds: list[float]) -> float:
            return min([patience, *(max(CLEARLY * value, QUICK_SECONDS) for value in seconds)])

        answered = [timing for timing in timings if timing.answer]
        answer = beyond([timing.answer for timing in answered])
        # The R peers end with the same leave-one-out on a matrix of the same size, so a lead there holds.
        alike = [timing.summary for timing in answered if "Bambi" not in (tool, timing.tool)]
        for_ess = [MOST_ESS / timing.ess_rate + SET_UP_SECONDS for timing in timings if timing.ess_rate]
        return cls(min([patience, *for_ess]), min(answer, beyond(alike)), answer)


class _Peer:
    def __init__(self, command: list[str | Path], log: Path) -> None:
        self.log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [*pinned(ONE_CORE), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ | ONE_THREAD,
                text=True,
            )
        self.messages: queue.Queue[dict[str, float] | None] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for line in self.process.stdout:
            if line.startswith("{"):  # some packages print banners
                self.messages.put(json.loads(line))
        self.messages.put(None)

    def receive(self, deadline: float) -> dict[str, float]:
        """Raises queue.Empty at the deadline."""
        message = self.messages.get(timeout=max(0, deadline - time.monotonic()))
        if message is None:
            raise RuntimeError(f"A peer failed:\n{self.log.read_text()[-3000:]}")
        return message

    def answer(self, limits: Limits) -> dict[str, float]:
        start, found = time.monotonic(), {}
        print(file=self.process.stdin, flush=True)
        with suppress(queue.Empty):
            found |= self.receive(start + max(limits.for_ess, limits.summary))
            found["summary"] = time.monotonic() - start
            if found["summary"] < limits.summary:
                found |= self.receive(start + limits.answer)
        return found | {"elapsed": time.monotonic() - start}


@contextmanager
def _started(tool: str, workload: Workload) -> Iterator[_Peer]:
    require_r()
    command = (
        [bambi_python(), HERE / "answer_bambi.py"] if tool == "Bambi" else ["Rscript", HERE / "answer.R"]
    )
    with tempfile.TemporaryDirectory() as directory:
        table, model, log = (Path(directory, name) for name in ("data.csv", "model.json", "log"))
        workload.table.to_csv(table, index=False)
        parts = ("response", "predictors", "terms", "varying", "family", "prior", "trials", "group", "slope")
        run = {"peer": tool, "data": str(table), "chains": CHAINS, "draws": DRAWS}
        model.write_text(json.dumps(run | {part: getattr(workload, part) for part in parts}))
        peer = _Peer([*command, model], log)
        try:
            peer.receive(time.monotonic() + REHEARSAL_SECONDS)
            yield peer
        finally:
            peer.process.kill()
            peer.process.wait()


def _timing(tool: str, runs: list[dict[str, float]]) -> Timing:
    def median(values: list[float]) -> float | None:
        return statistics.median(values) if values else None

    answered = [run for run in runs if "answer" in run]
    return Timing(
        tool,
        summary=median([run["summary"] for run in answered]),
        answer=median([run["answer"] for run in answered]),
        ess_rate=median([run["ess"] / run["sampling"] for run in runs if "ess" in run]),
        elpd_loo=median([run["elpd_loo"] for run in answered]),
        cut_off=None if answered else runs[0]["elapsed"],
    )


def _worth_repeating(first: Timing, rivals: list[Timing]) -> bool:
    if first.answer is None or first.answer > QUICK_SECONDS:
        return False
    quickest = all(first.answer < NEARLY * rival.answer for rival in rivals if rival.answer)
    return quickest or all(NEARLY * first.ess_rate > rival.ess_rate for rival in rivals if rival.ess_rate)


def race(workload: Workload, patience: float) -> list[Timing]:
    """Time every peer that applies, stopping each once it can win on neither measure."""
    timings: list[Timing] = []
    for tool in workload.peers:
        begun, limits = time.monotonic(), Limits.after(timings, tool, patience)
        with _started(tool, workload) as peer:
            runs = [peer.answer(limits)]
            if _worth_repeating(_timing(tool, runs), timings):
                while len(runs) < REPEATS and "answer" in runs[-1]:
                    runs.append(peer.answer(limits))
        timings.append(_timing(tool, runs))
        note(f"  {timings[-1]}, {time.monotonic() - begun:.0f} s in all")
    return timings


def time_lmer(formula: str, dataset: str) -> float:
    """Seconds for lme4's point estimate, after a rehearsal on a part of the rows."""
    program = (
        f"suppressMessages({{library(lme4); lmer({formula}, head({dataset}, 2000))}}) -> rehearsal;"
        f"cat(system.time(lmer({formula}, {dataset}))[['elapsed']])"
    )
    return float(subprocess.check_output(["Rscript", "-e", program]))

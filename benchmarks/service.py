"""A `postfit serve` of the benchmark's own, and the requests that are timed against it."""

import io
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import orjson
import pandas as pd
import psutil

from benchmarks.machine import CORES, pinned

Json = dict[str, Any]
POSTFIT = Path(sys.executable).with_name("postfit")
START_SECONDS = 600  # the first start compiles the kernels
WAIT = {"Prefer": "wait=120"}


class Refused(Exception):
    """The service would not or could not do the job."""


@dataclass(frozen=True)
class Fitted:
    id: str
    seconds: float
    result: Json
    least_ess: float  # over per-group values too

    @property
    def ess_rate(self) -> float:
        return self.least_ess / self.result["timings"]["sampling"]


def columns(table: pd.DataFrame) -> dict[str, list[Any]]:
    return table.to_dict("list")


def median_seconds(action: Callable[[], object], budget: float = 1.0, most: int = 15) -> float:
    """Repeat for as long as the budget allows, so that a slow action runs once."""
    times: list[float] = []
    while len(times) < most and sum(times) < budget:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Service:
    def __init__(self, url: str, process: psutil.Process, directory: Path) -> None:
        self.url, self.process, self.directory = url, process, directory
        self.http = httpx.Client(base_url=url, timeout=600, trust_env=False)

    def call(self, method: str, path: str, **options: Any) -> httpx.Response:
        response = self.http.request(method, path, **options)
        if response.is_error:
            raise Refused(response.json()["detail"])
        return response

    def download(self, path: str) -> int:
        with self.http.stream("GET", path) as response:
            return sum(map(len, response.raise_for_status().iter_raw()))

    def submit(self, path: str, body: Json | bytes, wait: bool = True) -> httpx.Response:
        headers = {"Content-Type": "application/json"} | (WAIT if wait else {})
        content = body if isinstance(body, bytes) else orjson.dumps(body)
        return self.call("POST", path, content=content, headers=headers)

    def finish(self, submitted: httpx.Response) -> Json:
        job = orjson.loads(submitted.content)
        while job["status"] in ("queued", "running"):
            job = self.call("GET", submitted.headers["Location"], headers=WAIT).json()
        if job["status"] != "succeeded":
            raise Refused(job["error"]["detail"])
        return job

    def job(self, path: str, body: Json | bytes) -> Json:
        return self.finish(self.submit(path, body))

    def fit(self, body: Json) -> Fitted:
        """Timed from the POST to the parsed result. No seed is sent, so every fit is a new one."""
        content = orjson.dumps(body)
        start = time.perf_counter()
        job = self.job("/fits", content)
        seconds = time.perf_counter() - start
        diagnostics = self.call("GET", f"/fits/{job['id']}/diagnostics").json()
        return Fitted(job["id"], seconds, job["result"], diagnostics["min_ess_bulk"] or 0)

    def fits(self, body: Json, budget: float = 1.0, most: int = 15) -> list[Fitted]:
        done = [self.fit(body)]
        while len(done) < most and sum(fit.seconds for fit in done) < budget:
            done.append(self.fit(body))
        return done

    def fit_seconds(self, body: Json, budget: float = 1.0) -> float:
        return statistics.median(fit.seconds for fit in self.fits(body, budget))

    def upload(self, content: bytes) -> str:
        return self.call("POST", "/datasets", content=io.BytesIO(content)).json()["id"]

    def store(self, table: pd.DataFrame) -> str:
        file = io.BytesIO()
        table.to_parquet(file, compression=None, use_dictionary=False)
        return self.upload(file.getvalue())

    def peak_memory(self, action: Callable[[], Any]) -> tuple[Any, int]:
        """The action's value, and the most resident memory that a worker process had during it."""
        workers = self.process.children(recursive=True)
        for worker in workers:
            Path(f"/proc/{worker.pid}/clear_refs").write_text("5")  # resets the kernel's high-water mark
        peaks, done = [], threading.Event()

        def read() -> None:
            for worker in workers:
                with suppress(OSError, IndexError):
                    status = Path(f"/proc/{worker.pid}/status").read_text()
                    peaks.append(1024 * int(status.split("VmHWM:")[1].split()[0]))

        def watch() -> None:
            # A process that has grown may be replaced as soon as its job ends, so don't wait to look.
            while not done.wait(0.05):
                read()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            value = action()
        finally:
            done.set()
            watcher.join()
        read()
        return value, max(peaks)


@contextmanager
def serving(cores: list[int] = CORES, **settings: object) -> Iterator[Service]:
    """Default settings, apart from those given, and an empty database."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="postfit-bench-") as directory:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("POSTFIT_")}
        for name, value in (settings | {"port": port, "data_dir": directory}).items():
            environment[f"POSTFIT_{name.upper()}"] = str(value)
        log = Path(directory, "log")
        with log.open("w") as output:
            process = subprocess.Popen(
                [*pinned(cores), POSTFIT, "serve"], env=environment, stdout=output, stderr=output
            )
        try:
            service = Service(f"http://127.0.0.1:{port}", psutil.Process(process.pid), Path(directory))
            deadline = time.monotonic() + START_SECONDS
            while not _is_ready(service):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"postfit serve did not start:\n{log.read_text()[-3000:]}")
                time.sleep(0.05)
            yield service
        finally:
            process.terminate()
            process.wait()


def _is_ready(service: Service) -> bool:
    try:
        return service.http.get("/ready").is_success
    except httpx.TransportError:
        return False

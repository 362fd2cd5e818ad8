"""Mixed jobs without pause, to see whether memory stays flat. It stops by itself.

From tests/:  python -m drills.soak [--minutes 10] [--deployment embedded]
"""

import argparse
import itertools
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from harness.calls import SMALL_FIT, fit, lasso_fit, simulate, start, succeeded
from harness.deployments import DEPLOYMENTS

MEGABYTE = 2**20
CLIENTS = 2
READINGS = 10
SAMPLES = 30
# Between the first half's peak, by which the caches are full, and the second half's.
MOST_GROWTH = 0.05


def one_round(http, number):
    """Makes nine jobs, and deletes them."""
    first = fit(http, data=simulate(500, 2 + number % 12, seed=number), formula="y ~ . - g")
    dataset = {"data": None, "dataset_id": first["request"]["dataset_id"]}
    grouped = fit(http, **dataset, formula="y ~ x1 + (1 | g)")
    lasso = fit(http, **lasso_fit(thin=1, seed=number))
    path = f"/fits/{first['id']}"
    succeeded(http, f"{path}/predictions", dataset)
    succeeded(http, f"{path}/contrasts", {"expressions": {"scaled": f"x1 * {number}"}})
    succeeded(http, f"{path}/checks", {})
    succeeded(http, f"{path}/cross-validations", {"folds": 3})
    succeeded(http, "/comparisons", {"fits": [first["id"], grouped["id"]]})
    for part in ("summary?level=0.8", "diagnostics", "criteria?pointwise=true", "draws"):
        http.get(f"{path}/{part}").raise_for_status()
    assert http.post("/fits", json=SMALL_FIT | {"formula": f"y ~ missing{number}"}).status_code == 422
    http.delete(start(http)).raise_for_status()
    for job in (first, grouped, lasso):
        http.delete(f"/fits/{job['id']}").raise_for_status()


def megabytes(processes):
    """Resident memory without mapped files. Pages that forks share count once for each fork."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total / MEGABYTE


def median_sizes(service, seconds):
    """Of the API and of all other processes, which rise and fall with the jobs of the moment."""
    api, samples = psutil.Process(service.api.popen.pid), []
    for _ in range(SAMPLES):
        time.sleep(seconds / SAMPLES)
        workers = {process for worker in service.workers for process in worker.family()} - {api}
        samples.append((megabytes([api]), megabytes(workers)))
    return np.median(samples, axis=0)


def soak(service, seconds):
    numbers, rounds, started = itertools.count(), [], time.monotonic()

    def work(http):
        while time.monotonic() - started < seconds:
            one_round(http, number := next(numbers))
            rounds.append(number)

    print("seconds    jobs  API MB  workers MB")
    totals = []
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(work, service.client()) for _ in range(CLIENTS)]
        for _ in range(READINGS):
            api, workers = median_sizes(service, seconds / READINGS)
            totals.append(api + workers)
            print(
                f"{time.monotonic() - started:7.0f} {9 * len(rounds):7} {api:7.0f} {workers:11.0f}",
                flush=True,
            )
        for client in clients:
            client.result()
    return max(totals[READINGS // 2 :]) / max(totals[: READINGS // 2]) - 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--deployment", choices=DEPLOYMENTS, default="embedded")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, DEPLOYMENTS[arguments.deployment](Path(folder)) as running:
        growth = soak(running, 60 * arguments.minutes)
    print(f"Memory grew by {growth:.1%} from the first half to the second.")
    sys.exit(1 if growth > MOST_GROWTH else 0)

"""Prometheus metrics. Those of jobs cover the whole service; those of HTTP, this process."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from postfit_core import leases, presence, totals
from postfit_core.database import Database
from postfit_core.job_states import UNFINISHED, Kind, Lane, Status
from postfit_core.problems import ServiceError


class Metrics:
    def __init__(self, db: Database) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(_JobCollector(db))
        ProcessCollector(registry=self._registry)
        self._requests = Histogram(
            "postfit_request_seconds",
            "Time to answer an HTTP request, any wait for its job included.",
            ["route", "status"],
            buckets=totals.BOUNDS,
            registry=self._registry,
        )

    def observe_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).observe(seconds)

    def render(self) -> bytes:
        return generate_latest(self._registry)


class _JobCollector(Collector):
    def __init__(self, db: Database) -> None:
        self._db = db

    def collect(self) -> Iterator[Metric]:
        try:
            found = list(self._from_database())
        except ServiceError:
            found = []
        yield GaugeMetricFamily("postfit_database_up", "Whether the database answered.", bool(found))
        yield from found

    def _from_database(self) -> Iterator[Metric]:
        yield _by_lane("postfit_queue_depth", "Jobs that wait.", leases.count_jobs(self._db, Status.QUEUED))
        yield _by_lane("postfit_jobs_running", "Jobs that run.", leases.count_jobs(self._db, Status.RUNNING))
        yield _by_lane("postfit_worker_slots", "Processes that take jobs.", presence.live_slots(self._db))
        rows = totals.read(self._db)
        yield _ended(rows)
        yield _durations(rows, "wait", "Time from a job's POST to the start of its last attempt.")
        yield _durations(rows, "run", "Time from the start of a job's last attempt to its end.")


def _by_lane(name: str, description: str, counts: Mapping[Lane, int]) -> Metric:
    gauge = GaugeMetricFamily(name, description, labels=["lane"])
    for lane, count in counts.items():
        gauge.add_metric([lane], count)
    return gauge


def _ended(rows: Sequence[Any]) -> Metric:
    counts = Counter({(kind, status): 0 for kind in Kind for status in Status if status not in UNFINISHED})
    for row in rows:
        counts[row.kind, row.status] += row.jobs
    counter = CounterMetricFamily("postfit_jobs_ended", "Jobs that have ended.", labels=["kind", "status"])
    for labels, count in counts.items():
        counter.add_metric(labels, count)
    return counter


def _durations(rows: Sequence[Any], phase: str, description: str) -> Metric:
    histogram = HistogramMetricFamily(f"postfit_job_{phase}_seconds", description, labels=["kind"])
    for kind in Kind:
        own = [row._mapping for row in rows if row.kind == kind]
        buckets = [
            (floatToGoString(bound), sum(row["jobs"] for row in own if row[f"{phase}_bound"] <= bound))  # type: ignore[no-untyped-call]
            for bound in totals.BOUNDS
        ]
        histogram.add_metric([kind], buckets, sum(row[f"{phase}_seconds"] for row in own))
    return histogram

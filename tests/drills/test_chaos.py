"""Whatever is killed meanwhile, every accepted job ends once, with the draws of an undisturbed run."""

import itertools
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing

import psutil
import psycopg

from harness.calls import NO_WAIT, SMALL_FIT, accepted, assert_problem, fit, lasso_fit, simulate, succeeded
from harness.deployments import Compose, Embedded
from harness.processes import eventually
from postfit_core.database import SQLITE_FILE

LEASE_SECONDS = 2
RESUME_SECONDS = 30
LEAST_JOBS = 200
# Long enough to be caught running.
SLOW_FIT = lasso_fit(thin=15)
# Its draws are written in several transactions.
BULKY_FIT = SMALL_FIT | {"sampler": {"seed": 1, "draws": 70_000}}


class Drill:
    """Submits mixed jobs around each fault, and remembers what each should come to."""

    def __init__(self, service):
        self.service, self.http = service, service.http
        first, second = fit(self.http)["id"], fit(self.http, formula="y ~ x1")["id"]
        counts = SMALL_FIT["data"] | {"y": [round(abs(y)) for y in SMALL_FIT["data"]["y"]]}
        self.requests = [
            *(("/fits", SMALL_FIT | {"sampler": {"seed": seed}}) for seed in range(4)),
            ("/fits", SMALL_FIT | {"formula": "y ~ x1 + (1 | g)"}),
            ("/fits", SMALL_FIT | {"data": counts, "family": "poisson"}),
            (f"/fits/{first}/predictions", {"data": simulate(5)}),
            (f"/fits/{second}/predictions", {"data": simulate(5)}),
            (f"/fits/{first}/contrasts", {"expressions": {"ratio": "x1 / sigma"}}),
            (f"/fits/{first}/checks", {}),
            (f"/fits/{first}/cross-validations", {"folds": 2}),
            ("/comparisons", {"fits": [first, second]}),
        ]
        self.expected = {}
        for path, body in (*self.requests, ("/fits", SLOW_FIT), ("/fits", BULKY_FIT)):
            self.expected[path, repr(body)] = self._outcome(succeeded(self.http, path, body))
        self.undisturbed = len(self.expected) + 2
        self.submitted = {}
        self._next_requests = itertools.cycle(self.requests)

    def submit(self, path, body):
        job = accepted(self.http.post(path, json=body, headers=NO_WAIT))
        self.submitted[job["id"]] = (job["kind"], self.expected[path, repr(body)])
        return job["id"]

    def submit_mixed(self, count):
        for path, body in itertools.islice(self._next_requests, count):
            self.submit(path, body)

    def run(self, *faults):
        for fault in faults:
            self.submit_mixed(-(-LEAST_JOBS // len(faults)))
            fault(self)
            eventually(self.nothing_is_left, RESUME_SECONDS, f"every job to end after {fault.__name__}")
            self.service.wait_until_ready()

    def nothing_is_left(self):
        return not self.service.rows("SELECT 1 FROM jobs WHERE finished_at IS NULL")

    def _outcome(self, job):
        assert job["status"] == "succeeded", job["error"]
        chunks = self.service.rows(
            "SELECT part, start, content FROM job_chunks WHERE parent_id = :id ORDER BY part, start",
            id=job["id"],
        )
        return job["result"] | {"timings": None}, [
            (part, start, hash(content)) for part, start, content in chunks
        ]

    def verify(self):
        assert len(self.submitted) >= LEAST_JOBS
        retried = 0
        for job_id, (kind, expected) in self.submitted.items():
            job = self.http.get(f"/{'fits' if kind == 'fit' else 'analyses'}/{job_id}").json()
            assert self._outcome(job) == expected
            retried += job["attempts"] > 1
        assert retried >= 3, "the faults interrupted too little to prove anything"
        # The totals are raised in the transaction that ends a job, so a second ending would show.
        [(endings,)] = self.service.rows("SELECT sum(jobs) FROM job_totals")
        assert endings == len(self.submitted) + self.undisturbed
        assert max(Counter(line["job_id"] for line in self.service.logged("job succeeded")).values()) == 1

    def catch_running(self):
        """A new slow job, with the pool process that is in the middle of it."""
        job_id = self.submit("/fits", SLOW_FIT)
        [started] = eventually(lambda: self.service.logged("job started", job_id=job_id))
        return job_id, psutil.Process(started["pid"])


def kill_a_pool_process(drill):
    drill.catch_running()[1].kill()


def kill_a_lane(drill):
    drill.catch_running()[1].parent().kill()


def kill_the_keeper(drill):
    lane = drill.catch_running()[1].parent()
    [keeper] = [process for process in lane.parent().children() if not process.children()]
    keeper.kill()


def kill_the_embedded_worker(drill):
    drill.catch_running()[1].parent().parent().kill()


def kill_all_of_serve(drill):
    drill.catch_running()
    drill.service.api.kill()
    drill.service.api.start()


def kill_only_the_api(drill):
    drill.catch_running()
    api = drill.service.api
    api.popen.kill()
    api.popen.wait()
    api.start()


def kill_a_whole_worker(drill):
    drill.catch_running()
    for worker in drill.service.workers:
        worker.kill()
        worker.start()


def pause_past_the_lease(drill):
    """The job is given to another process, and the paused one then tries to finish it too."""
    service = drill.service
    job_id, process = drill.catch_running()
    process.suspend()
    while service.db.is_sqlite and not _can_write(service):
        # SQLite has one write lock, and a process that is paused with it pauses everyone.
        process.resume()
        time.sleep(0.01)
        process.suspend()
    eventually(lambda: service.logged("job started", job_id=job_id, attempt=2), what="a second attempt")
    process.resume()


def _can_write(service):
    with closing(sqlite3.connect(service.folder / "data" / SQLITE_FILE, timeout=0.5)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
    return True


def pause_a_whole_worker(drill):
    service = drill.service
    job_id, _ = drill.catch_running()
    service.workers[0].signal_group(signal.SIGSTOP)
    service.add_worker()
    eventually(lambda: service.logged("job started", job_id=job_id, attempt=2), what="a second attempt")
    service.workers[0].signal_group(signal.SIGCONT)


def flush_redis(drill):
    workers, redis = drill.service.workers, drill.service.redis.client
    workers[0].signal_group(signal.SIGSTOP)
    drill.submit_mixed(6)
    assert redis.llen("postfit.quick") + redis.llen("postfit.main") > 0
    redis.flushall()
    workers[0].signal_group(signal.SIGCONT)


def restart_redis(drill):
    redis = drill.service.redis.process
    redis.kill()
    drill.submit_mixed(6)
    assert drill.http.get("/ready").status_code == 503
    redis.start()


def freeze_redis(drill):
    redis = drill.service.redis.process
    redis.signal_group(signal.SIGSTOP)
    started = time.monotonic()
    drill.submit_mixed(6)
    assert time.monotonic() - started < 10, "a frozen Redis held the POSTs"
    time.sleep(2)
    redis.signal_group(signal.SIGCONT)


def crash_postgres_in_a_write(drill):
    service = drill.service
    eventually(drill.nothing_is_left)
    with closing(psycopg.connect(service.postgres.url)) as blocker:
        # Stops the last transaction of every result, after the early ones of a bulky fit have committed.
        blocker.execute("LOCK TABLE job_totals")
        job_id = drill.submit("/fits", BULKY_FIT)
        half_written = "SELECT 1 FROM job_chunks WHERE parent_id = :id"
        eventually(lambda: service.rows(half_written, id=job_id), what="the first draws to be written")
        drill.submit_mixed(6)
        assert drill.http.get(f"/fits/{job_id}/draws").status_code == 409
        service.postgres.crash()
    for response in (
        drill.http.post("/fits", json=SMALL_FIT),
        drill.http.get("/fits"),
        drill.http.get("/ready"),
    ):
        assert_problem(response, 503, "database")
        assert response.headers["retry-after"]
    assert drill.http.get("/health").is_success
    service.postgres.start()


FAULTS = {
    Embedded: [
        kill_a_pool_process,
        kill_a_lane,
        kill_the_keeper,
        pause_past_the_lease,
        kill_the_embedded_worker,
        kill_only_the_api,
        kill_all_of_serve,
    ],
    Compose: [
        kill_a_pool_process,
        kill_only_the_api,
        kill_a_whole_worker,
        flush_redis,
        restart_redis,
        freeze_redis,
        crash_postgres_in_a_write,
        pause_a_whole_worker,
    ],
}


def test_every_job_ends_once_with_the_same_draws(deployment_class, tmp_path):
    # Faults come so thick here that one job can be hit by several.
    with deployment_class(tmp_path, lease_seconds=LEASE_SECONDS, max_attempts=10) as service:
        drill = Drill(service)
        drill.run(*FAULTS[deployment_class])
        drill.verify()

"""`postfit worker`. Run as a module, this is the worker that `postfit serve` starts."""

import signal
import sys

from postfit.service.start import load_settings, open_database, redis_broker, require_heartbeat_file
from postfit_core.brokers.pipes import PipeBroker
from postfit_core.database import Database
from postfit_core.lifetime import end_with_parent
from postfit_core.presence import new_worker_name
from postfit_worker.supervisor import run_worker
from postfit_worker.worker import Worker


def run_redis_worker() -> None:
    settings = load_settings()
    require_heartbeat_file(settings)
    broker = redis_broker(settings)
    run_worker(Worker(new_worker_name(), settings, open_database(settings), broker))


def _run_embedded_worker(name: str, parent_pid: str, *descriptors: str) -> None:
    end_with_parent(int(parent_pid), signal.SIGTERM)
    settings = load_settings()
    run_worker(
        Worker(name, settings, Database(settings), PipeBroker([int(number) for number in descriptors]))
    )


if __name__ == "__main__":
    _run_embedded_worker(*sys.argv[1:])

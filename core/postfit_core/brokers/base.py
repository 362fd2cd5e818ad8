"""What a broker does. SQL owns every job, so nothing sent here has to arrive.

A ticket asks a worker to run the next job in a lane. Tickets are all alike, so a spare one does
no harm, and the sweeper replaces lost ones by counting them against the queued rows.
"""

from collections.abc import AsyncIterator
from typing import Protocol

from celery import Celery

from postfit_core.job_states import Lane

RUN_NEXT_JOB = "postfit.run_next_job"


class Broker(Protocol):
    def celery_app(self) -> Celery:
        """A new Celery application that consumes this broker's tickets."""

    def send_tickets(self, lane: Lane, count: int = 1) -> None:
        """Never raises, and never blocks for long."""

    def count_tickets(self, lane: Lane) -> int | None:
        """Tickets that no worker has taken, or None when the broker cannot be reached."""

    def announce_end(self, job_id: str) -> None:
        """Tell the API that a job has ended. Never raises, and never blocks for long."""

    def ended_jobs(self) -> AsyncIterator[str]:
        """The ids announced from now on."""


def new_celery_app(url: str, **options: object) -> Celery:
    app = Celery("postfit", broker=url, set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,
        # Leases bring back the job of a dead worker, sooner and a bounded number of times.
        task_acks_late=False,
        worker_lost_wait=1,
        worker_pool_start_method="fork",
        **options,
    )
    return app

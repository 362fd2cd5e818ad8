"""The repairs and housekeeping that every worker does about once a second. Any number may overlap."""

from postfit_core import jobs, leases
from postfit_core.job_states import Status
from postfit_worker.worker import Worker

# A younger job's ticket may still be on its way.
_TICKET_DUE_SECONDS = 0.5
_MOST_TICKETS = 500


def sweep(worker: Worker) -> None:
    worker.db.checkpoint()
    leases.recover_lapsed(worker.db, worker.settings.max_attempts)
    _replace_lost_tickets(worker)
    jobs.delete_expired(worker.db)


def _replace_lost_tickets(worker: Worker) -> None:
    for lane, queued in leases.count_jobs(worker.db, Status.QUEUED, older_than=_TICKET_DUE_SECONDS).items():
        tickets = worker.broker.count_tickets(lane)
        if tickets is not None and tickets < queued:
            worker.broker.send_tickets(lane, min(queued - tickets, _MOST_TICKETS))

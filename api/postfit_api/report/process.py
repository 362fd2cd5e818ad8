"""The process that draws reports. It reads the database itself, and ends when the API closes its input."""

import logging
import signal
import sys
from datetime import UTC, datetime

from threadpoolctl import threadpool_limits

from postfit_api.report.comparison_page import comparison_page
from postfit_api.report.fit_page import fit_page
from postfit_api.report.renderer import Order, Reply
from postfit_core import jobs
from postfit_core.database import Database
from postfit_core.fits import open_fit
from postfit_core.job_states import Kind
from postfit_core.logs import configure_logging
from postfit_core.problems import Invalid, ServiceError
from postfit_core.settings import Settings
from postfit_engine.errors import ModelError
from postfit_engine.fitted import Fit
from postfit_engine.results.analyses import Comparison

log = logging.getLogger("postfit_api.report")


def _page(order: Order, db: Database, settings: Settings) -> str:
    if order.page == "comparison":
        job = jobs.get(db, order.owner, order.id, {Kind.COMPARISON})
        return comparison_page(job.id, Comparison.model_validate_json(job.result or b""))
    stored = open_fit(db, order.owner, order.id)
    fit = Fit(stored.posterior(), stored.result(), stored.diagnostics(), stored.summary(), stored.pointwise())
    finished = datetime.fromtimestamp(stored.job().finished_at or 0, UTC)
    origin = f"fit {stored.id} · {finished:%Y-%m-%d %H:%M} UTC"
    return fit_page(fit, stored.training_table(), settings.limits, stored.name(), origin)


def _reply(order: Order, db: Database, settings: Settings) -> Reply:
    try:
        return Reply(html=_page(order, db, settings))
    except ServiceError as error:
        return Reply(problem=error.problem)
    except ModelError as error:
        return Reply(problem=Invalid(str(error)).problem)
    except Exception:
        log.exception("report failed", extra={"job_id": order.id})
        return Reply(problem=ServiceError("The report could not be drawn. The log has the cause.").problem)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the API too, which ends this process.
    settings = Settings()
    configure_logging(settings.log_level)
    threadpool_limits(1)
    db = Database(settings)
    for line in sys.stdin.buffer:
        reply = _reply(Order.model_validate_json(line), db, settings)
        sys.stdout.buffer.write(reply.model_dump_json().encode() + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()

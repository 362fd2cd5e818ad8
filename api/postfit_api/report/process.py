"""What runs in the process that draws reports. It reads the database itself."""

import signal
from datetime import UTC, datetime
from functools import cache

from threadpoolctl import threadpool_limits

from postfit_core import jobs
from postfit_core.database import Database
from postfit_core.fits import open_fit
from postfit_core.job_states import Kind
from postfit_core.lifetime import end_with_parent
from postfit_core.logs import configure_logging
from postfit_core.settings import Settings
from postfit_engine.fitted import Fit
from postfit_engine.results.analyses import Comparison

_database = cache(Database)


def start(settings: Settings, api_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the API too, which ends this process.
    end_with_parent(api_pid, signal.SIGKILL)
    configure_logging(settings.log_level)


def draw(settings: Settings, owner: str, kind: Kind, job_id: str) -> str:
    # Only here, since the API imports this module to name its functions, and has no use for Matplotlib.
    from postfit_api.report.comparison_page import comparison_page
    from postfit_api.report.fit_page import fit_page

    db = _database(settings)
    if kind is Kind.COMPARISON:
        job = jobs.get(db, owner, job_id, {kind})
        return comparison_page(job.id, Comparison.model_validate_json(job.result or b""))
    stored = open_fit(db, owner, job_id)
    fit = Fit(stored.posterior(), stored.result(), stored.diagnostics(), stored.summary(), stored.pointwise())
    finished = datetime.fromtimestamp(stored.job().finished_at or 0, UTC)
    origin = f"fit {stored.id} · {finished:%Y-%m-%d %H:%M} UTC"
    with threadpool_limits(1):
        return fit_page(fit, stored.training_table(), settings.limits, stored.name(), origin)

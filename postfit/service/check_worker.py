"""`postfit check-worker`. Health checks run it all day, so it imports as little as it can."""

import os
from pathlib import Path

from postfit.service.refusal import refuse
from postfit_core.heartbeat import is_beating


def require_local_worker() -> None:
    file = os.environ.get("POSTFIT_HEARTBEAT_FILE")
    if not (is_beating(Path(file)) if file else _database_has_local_worker()):
        refuse("no worker on this host is taking jobs")


def _database_has_local_worker() -> bool:
    from postfit.service.start import explaining_database_faults, load_settings
    from postfit_core import presence
    from postfit_core.database import Database

    settings = load_settings()
    with explaining_database_faults():
        return all(presence.live_slots(Database(settings), presence.host_prefix()).values())

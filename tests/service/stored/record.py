"""Record a small database of this version, with its answers, for every later version to open.

Run it once for each release, from tests/:  python -m service.stored.record
Never change or delete an earlier recording.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from harness.calls import ENDLESS_FIT, WAIT, accepted, lasso_fit, simulate, start, succeeded
from harness.deployments import Embedded
from postfit_core.database import SQLITE_FILE

DATA = simulate(24) | {"level": ["a", "b", "c"] * 8, "events": [0, 2, 1, 4, 3, 1] * 4, "n": [5] * 24}
MODELS = [
    {"formula": "y ~ ns(x1, 2) + poly(x2, 2) + level", "name": "curves"},
    {"formula": "y ~ scale(x1) + bs(x2, df = 3)", "priors": {"coefficients": {"type": "lasso"}}},
    {"formula": "y ~ x1 + (x1 | g)", "variance_by": "level"},
    {"formula": "events ~ I(x1^2) + (1 | level)", "family": "binomial", "trials": "n"},
    {"formula": "events ~ factor(level):x1 + offset(log(n))", "family": "negative_binomial"},
]
NEW_ROWS = {"data": {name: values[:3] for name, values in DATA.items()}, "type": "link"}


def fill(http):
    """Store some of everything. Returns the calls whose answers must never change."""
    dataset_id = http.post("/datasets", json=DATA).json()["id"]
    shared = {"dataset_id": dataset_id, "sampler": {"seed": 1, "chains": 2, "draws": 20}}
    fits = [succeeded(http, "/fits", shared | model)["id"] for model in MODELS]
    analyses = [
        succeeded(http, f"/fits/{fits[0]}/checks", {"statistics": ["sd"]}),
        succeeded(http, f"/fits/{fits[0]}/cross-validations", {"folds": 2}),
        succeeded(http, "/comparisons", {"fits": fits[:3]}),
    ]
    failed = accepted(http.post("/fits", json=shared | {"formula": "y ~ log(x1)"}, headers=WAIT))
    cancelled = http.post(f"{start(http, ENDLESS_FIT | {'data': DATA})}/cancel").json()
    parts = ("", "/summary", "/diagnostics", "/criteria?pointwise=true", "/draws?parameters=Intercept")
    paths = [
        f"/datasets/{dataset_id}",
        *(f"/fits/{fit_id}{part}" for fit_id in fits for part in parts),
        *(f"/fits/{job['id']}" for job in (failed, cancelled)),
        *(f"/analyses/{job['id']}" for job in analyses),
    ]
    predictions = {}
    for fit_id in fits:
        job = succeeded(http, f"/fits/{fit_id}/predictions", NEW_ROWS)
        predictions[fit_id] = job["result"]["mean"]
        http.delete(f"/analyses/{job['id']}")
    answers = {path: http.get(path).raise_for_status().json() for path in paths}
    return {"answers": answers, "new_rows": NEW_ROWS, "predictions": predictions}


if __name__ == "__main__":
    stem = Path(__file__).parent / version("postfit")
    with tempfile.TemporaryDirectory() as folder, Embedded(Path(folder), workers=1) as service:
        recording = fill(service.http)
        # Stopping hands this back, for the later version to run.
        recording["queued"] = start(service.http, lasso_fit(thin=20))
        service.api.terminate()
        assert service.rows("SELECT 1 FROM jobs WHERE status = 'queued'")
        with closing(sqlite3.connect(Path(folder) / "data" / SQLITE_FILE, isolation_level=None)) as db:
            db.execute("UPDATE jobs SET worker = NULL")
            db.execute("VACUUM INTO ?", [f"{stem}.db"])
    Path(f"{stem}.json").write_text(json.dumps(recording) + "\n")

"""What any earlier version stored opens in this one. `stored/record.py` makes the recordings."""

import json
import shutil
from pathlib import Path

import pytest

from harness.calls import ended, succeeded
from harness.deployments import Embedded
from postfit_core.database import SQLITE_FILE

STORED = Path(__file__).parent / "stored"
VERSIONS = ["0.1.0"]


def as_recorded(answer, recorded):
    """The answer without the fields that have been added since."""
    if isinstance(recorded, dict):
        return {name: as_recorded(answer[name], value) for name, value in recorded.items()}
    if isinstance(recorded, list):
        return [as_recorded(*pair) for pair in zip(answer, recorded, strict=True)]
    return answer


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_database_gives_the_same_answers_and_goes_on_working(version, tmp_path):
    recording = json.loads((STORED / f"{version}.json").read_text())
    (tmp_path / "data").mkdir()
    shutil.copy(STORED / f"{version}.db", tmp_path / "data" / SQLITE_FILE)

    with Embedded(tmp_path) as service:
        http = service.http
        for path, recorded in recording["answers"].items():
            assert as_recorded(http.get(path).json(), recorded) == recorded, path
        for fit_id, means in recording["predictions"].items():
            job = succeeded(http, f"/fits/{fit_id}/predictions", recording["new_rows"])
            assert job["result"]["mean"] == pytest.approx(means, rel=1e-9)
            assert succeeded(http, f"/fits/{fit_id}/checks", {})
        assert ended(http, recording["queued"])["status"] == "succeeded"

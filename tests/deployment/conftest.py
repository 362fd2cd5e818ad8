import shutil

import pytest

from harness.compose_file import ROOT
from postfit_core.database import SQLITE_FILE


@pytest.fixture
def stored_database(tmp_path):
    """A copy of the database that release 0.1.0 recorded, in a data folder of its own."""
    (tmp_path / "stored").mkdir()
    copy = tmp_path / "stored" / SQLITE_FILE
    return shutil.copy(ROOT / "tests" / "service" / "stored" / "0.1.0.db", copy)

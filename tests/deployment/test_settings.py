"""What the environment holds, and what the machine has."""

import os
import sys

import psutil
import pytest

from harness.calls import fit
from harness.deployments import Embedded, assert_refused, postfit
from harness.stores import lacking
from postfit_core.settings import misspelt_variables


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("POSTFIT_APIKEYS", "POSTFIT_API_KEYS"),
        ("POSTFIT_BODY_BYTES", "POSTFIT_LIMITS__BODY_BYTES"),
        ("POSTFIT_LIMITS_JOB_SECONDS", "POSTFIT_LIMITS__JOB_SECONDS"),
        ("postfit_database_uri", "POSTFIT_DATABASE_URL"),
    ],
)
def test_a_misspelt_variable_is_matched_to_its_setting(given, meant):
    assert misspelt_variables({given: "1"}) == [f"{given} is not a setting. Did you mean {meant}?"]


def test_a_misspelt_variable_stops_the_start_and_its_value_is_not_shown(tmp_path):
    done = postfit("serve", data_dir=tmp_path, port=0, apikeys="name:secret-key")
    assert_refused(done, "POSTFIT_APIKEYS", "POSTFIT_API_KEYS")
    assert "secret-key" not in done.stderr


def test_the_variables_of_the_client_and_of_kubernetes_are_not_mistakes():
    names = ["URL", "API_KEY", "SERVICE_HOST", "SERVICE_PORT", "API_SERVICE_PORT_HTTP", "API_PORT"]
    names += ["PORT_8000_TCP", "REDIS_PORT_6379_TCP_ADDR"]
    assert misspelt_variables({f"POSTFIT_{name}": "tcp://10.0.0.1:8000" for name in names}) == []
    assert misspelt_variables({"POSTFIT_API_PORT": "8000"})


@pytest.mark.skipif(sys.platform != "linux", reason="it replaces a shared library")
def test_too_old_a_sqlite_stops_the_start_unless_the_database_is_postgresql(tmp_path, postgres):
    # .ci/run installs the version that RHEL 9 has.
    library = os.environ.get("TOO_OLD_SQLITE") or lacking("SQLite 3.34, named by TOO_OLD_SQLITE")
    # Python was built against a later one, which has to supply the functions that the old one lacks.
    [own] = {region.path for region in psutil.Process().memory_maps() if "libsqlite3" in region.path}
    variables = {"LD_PRELOAD": f"{library} {own}"}
    assert_refused(postfit("serve", variables=variables, data_dir=tmp_path, port=0), "SQLite 3.34", "3.35")
    assert postfit("migrate", variables=variables, database_url=postgres.new_database()).returncode == 0


# A `sitecustomize` that sends the worker down the path for macOS, and notes which processes fit.
AS_ON_MACOS = """
import os, sys
if "postfit.service.worker" in sys.orig_argv:
    import postfit.service
    from postfit_engine import fitting

    def noted(*arguments, fit=fitting.fit):
        open(f"{os.getpid()}.fitted", "w").close()
        return fit(*arguments)

    fitting.fit = noted
    from postfit_worker import warm_up
    warm_up._FORK_BREAKS_BLAS = True
"""


def test_on_macos_no_process_that_has_done_linear_algebra_forks(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AS_ON_MACOS)
    with Embedded(tmp_path, {"PYTHONPATH": str(tmp_path)}, workers=1) as service:
        assert fit(service.http, formula="y ~ x1 + (1 | g)")
        have_fitted = [psutil.Process(int(file.stem)) for file in tmp_path.glob("*.fitted")]
        assert have_fitted and not any(process.children() for process in have_fitted)

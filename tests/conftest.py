"""Fixtures that any test may use. Each runs real processes."""

import pytest

pytest.register_assert_rewrite("harness")

from harness.deployments import DEPLOYMENTS, Embedded  # noqa: E402
from harness.stores import Postgres  # noqa: E402


def pytest_make_parametrize_id(val, argname):
    """A packed file holds its time of writing, and every process must give a test the same name."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    """One `postfit serve` without keys, shared by the whole run. Other tests' fits are in it too."""
    with Embedded(tmp_path_factory.mktemp("embedded")) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def service_url(embedded):
    return embedded.url


@pytest.fixture(scope="session")
def http(embedded):
    return embedded.http


@pytest.fixture(scope="session", params=DEPLOYMENTS)
def deployment_class(request):
    """Runs a test embedded, and again on Redis with PostgreSQL."""
    return DEPLOYMENTS[request.param]


@pytest.fixture(scope="session")
def postgres():
    """One server for the whole run. Take a `new_database` of it."""
    server = Postgres()
    yield server
    server.close()

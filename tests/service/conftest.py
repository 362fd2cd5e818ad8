import itertools
from contextlib import ExitStack
from functools import cache

import pytest

_OWNERS = 300
_numbers = itertools.count()


@pytest.fixture(scope="session")
def keyed_service_of(tmp_path_factory):
    """Keeps each kind running, where pytest would restart it whenever the parameter changed."""
    keys = ",".join(f"owner{number}:secret-key-{number}" for number in range(_OWNERS))
    with ExitStack() as running:
        yield cache(
            lambda kind: running.enter_context(
                kind(tmp_path_factory.mktemp("keyed"), api_keys=keys, log_level="debug")
            )
        )


@pytest.fixture
def keyed(keyed_service_of, deployment_class):
    """A service with a key for each of many owners, on each kind of deployment."""
    return keyed_service_of(deployment_class)


def _new_owner(deployment):
    client = deployment.client(f"secret-key-{next(_numbers)}")
    yield client
    for status in ("queued", "running"):
        for job in client.get("/fits", params={"status": status, "limit": 1000}).json()["fits"]:
            client.post(f"/fits/{job['id']}/cancel")


@pytest.fixture
def api(keyed):
    """A client for an owner who has nothing yet."""
    yield from _new_owner(keyed)


@pytest.fixture
def stranger(keyed):
    yield from _new_owner(keyed)

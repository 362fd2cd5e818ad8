import itertools

import pytest

_OWNERS = 300
_numbers = itertools.count()


@pytest.fixture(scope="session")
def keyed(deployment_class, tmp_path_factory):
    """A service with a key for each of many owners, on each kind of deployment."""
    keys = ",".join(f"owner{number}:secret-key-{number}" for number in range(_OWNERS))
    with deployment_class(tmp_path_factory.mktemp("keyed"), api_keys=keys, log_level="debug") as deployment:
        yield deployment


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

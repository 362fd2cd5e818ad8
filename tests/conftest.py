"""Fixtures that any test may use: one real `postfit serve`, shared by the whole run."""

import httpx
import pytest

from postfit.embedded import embedded_service


@pytest.fixture(scope="session")
def service_url():
    """The URL of a ready service without keys. Other tests' fits and datasets are in it too."""
    with embedded_service() as url:
        yield url


@pytest.fixture(scope="session")
def http(service_url):
    with httpx.Client(base_url=service_url, timeout=120, trust_env=False) as client:
        yield client

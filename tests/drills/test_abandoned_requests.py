"""What was being done for a client stops when the client goes."""

import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from harness.calls import fit, simulate
from harness.deployments import Embedded
from harness.processes import eventually

MEGABYTE = 2**20


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("abandoned")) as deployment:
        yield deployment


def ask(service, path):
    """A connection on which the request has been sent, and nothing is read."""
    connection = socket.create_connection(("127.0.0.1", service.port), timeout=60)
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return connection


@pytest.fixture(scope="module")
def large_fit(service):
    """With 50 MB of draws."""
    job = fit(service.http, data=simulate(100, 60), formula="y ~ . - g", sampler={"draws": 25_000})
    return f"/fits/{job['id']}"


def temporary_files(api):
    """They have no name, so psutil leaves them out."""
    targets = set()
    for link in Path(f"/proc/{api.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.add(str(link.readlink()))
    return {target for target in targets if target.endswith("(deleted)")}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("format", ["csv", "parquet", "netcdf"])
def test_a_stalled_download_gives_up_its_files_and_memory(service, large_fit, format):
    api = psutil.Process(service.api.popen.pid)
    before = temporary_files(api)

    def stall_and_leave():
        with ExitStack() as connections:
            for _ in range(4):
                connection = connections.enter_context(ask(service, f"{large_fit}/draws?format={format}"))
                assert connection.makefile("rb").read(10_000)
            assert len(temporary_files(api)) == len(before) + 4
        eventually(lambda: temporary_files(api) == before, 5, "the files to be closed")

    stall_and_leave()
    resident = api.memory_info().rss
    for _ in range(3):
        stall_and_leave()
    # The allocators keep some for reuse. A download holds 40 MB, so twelve would show.
    assert api.memory_info().rss - resident < 200 * MEGABYTE


def test_abandoned_reports_are_not_drawn(service):
    path = f"/fits/{fit(service.http)['id']}/report"

    def logged(status):
        return len(service.logged("request", route="/fits/{fit_id}/report", status=status))

    for _ in range(20):
        ask(service, path).close()
    assert service.http.get(path).is_success
    eventually(lambda: logged(200) + logged(499) == 21)
    assert logged(200) <= 2  # the one that was wanted, and perhaps one that had been begun

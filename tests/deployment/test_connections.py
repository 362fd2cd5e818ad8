"""Clients that say nothing, say half, stop reading, or offer HTTP/2."""

import json
import resource
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from pathlib import Path

import psutil
import pytest

from harness.calls import ENDLESS_FIT, SMALL_FIT, fit, start
from harness.deployments import Embedded
from harness.processes import eventually
from harness.stores import program

STALL_SECONDS = 2
OPEN_FILES = 1024
BODY = json.dumps(SMALL_FIT).encode()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    deployment = Embedded(tmp_path_factory.mktemp("connections"), stall_seconds=STALL_SECONDS)
    deployment.launcher = ["sh", "-c", f'ulimit -n {OPEN_FILES} && exec "$@"', "sh"]
    with deployment:
        yield deployment
    assert "Traceback" not in deployment.log.read_text()


@pytest.fixture
def connect(service):
    """Opens a connection and sends these bytes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4 * OPEN_FILES), hard))
    with ExitStack() as connections:

        def connect(sent=b""):
            connection = connections.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
            connection.settimeout(20)
            connection.connect(("127.0.0.1", service.port))
            connection.sendall(sent)
            return connection

        yield connect


def head(target, *headers):
    return "\r\n".join([f"{target} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def post_head(length=None):
    return head("POST /fits", "Content-Type: application/json", f"Content-Length: {length or len(BODY)}")


def read_to_the_end(connection):
    received = bytearray()
    with suppress(ConnectionResetError):
        while piece := connection.recv(2**16):
            received += piece
    return bytes(received)


def assert_healthy(connection):
    connection.sendall(head("GET /health"))
    with HTTPResponse(connection) as answer:
        answer.begin()
        assert (answer.status, json.load(answer)) == (200, {"status": "ok"})


def is_open(service, connection):
    """At the service's end."""
    sockets = psutil.Process(service.api.popen.pid).net_connections()
    return connection.getsockname() in [tuple(found.raddr) for found in sockets]


def test_silent_and_half_sent_connections_are_closed(connect):
    silent = connect()
    half_sent = [connect(b"GET /health HTT"), connect(post_head()), connect(post_head() + BODY[:100])]
    second_request = connect()
    assert_healthy(second_request)
    second_request.sendall(b"GET /hea")

    assert read_to_the_end(silent) == b""
    for connection in (*half_sent, second_request):
        answer = read_to_the_end(connection)
        assert answer.startswith(b"HTTP/1.1 408") and b"POSTFIT_STALL_SECONDS" in answer


@pytest.mark.parametrize(
    "beginning",
    [b"GET /health HTTP/1.1\r\nCookie: ", post_head(), post_head(length=10**12)],
    ids=["headers", "body", "body that has been refused"],
)
def test_a_byte_now_and_then_keeps_nothing_open(connect, beginning):
    connection = connect(beginning)
    with pytest.raises(ConnectionError):
        for _ in range(200):
            connection.sendall(b" ")
            time.sleep(0.1)


def test_slow_uploads_long_waits_and_idle_connections_are_left_alone(service, connect):
    seconds, path = 2 * STALL_SECONDS, start(service.http, ENDLESS_FIT)
    waiting, idle = connect(head(f"GET {path}", f"Prefer: wait={seconds}")), connect()
    assert_healthy(idle)
    uploading = connect(post_head(len(BODY) + 4 * seconds * 1024))
    for _ in range(4 * seconds):
        uploading.sendall(b" " * 1024)
        time.sleep(0.25)
    uploading.sendall(BODY)
    assert_healthy(idle)

    assert uploading.recv(4096).startswith(b"HTTP/1.1 202")
    assert waiting.recv(4096).startswith(b"HTTP/1.1 200")
    service.http.delete(path)


def test_a_client_that_stops_reading_is_dropped_and_a_slow_one_is_not(service, connect):
    path = f"/fits/{fit(service.http, sampler={'seed': 1, 'draws': 30_000})['id']}/draws?format=csv"
    stopped, slow = (connect(head(f"GET {path}", "Connection: close")) for _ in range(2))
    assert stopped.recv(100).startswith(b"HTTP/1.1 200")
    for _ in range(20 * STALL_SECONDS):
        assert slow.recv(2**15)
        time.sleep(0.1)

    assert is_open(service, slow)
    assert read_to_the_end(slow).endswith(b"\r\n0\r\n\r\n")
    eventually(lambda: not is_open(service, stopped), what="the connection to be closed")
    assert not read_to_the_end(stopped).endswith(b"\r\n0\r\n\r\n")


def test_more_idle_connections_than_open_files_keep_nobody_out(service, connect):
    for number in range(2 * OPEN_FILES):
        connect([b"", b"GET /hea", post_head()][number % 3])
        if number % 200 == 0:
            assert_healthy(connect())
    assert fit(service.client())


def test_with_every_connection_at_work_another_is_told_to_come_back(service, connect):
    path = start(service.client(), ENDLESS_FIT)
    for _ in range(OPEN_FILES - 200):
        latest = connect(head(f"GET {path}", "Prefer: wait=60"))
        # Until a request has been read, its connection counts as idle and gives way to the next.
        time.sleep(0.002)

    def one_is_refused():
        nonlocal latest
        latest = connect(head(f"GET {path}", "Prefer: wait=60"))
        latest.settimeout(0.2)
        with suppress(TimeoutError):
            return latest.recv(4096)

    answer = eventually(one_is_refused, 60, "a refusal")
    assert answer.startswith(b"HTTP/1.1 503") and b"retry-after" in answer


@pytest.mark.parametrize(
    "framing", [[], ["--header", "Transfer-Encoding: chunked"]], ids=["length", "chunks"]
)
def test_curl_can_post_with_an_offer_of_http2(service_url, framing):
    command = [program("curl"), "--http2", "--silent", "--noproxy", "*", "--header", "Prefer: wait=60"]
    command += ["--header", "Content-Type: application/json", *framing, "--data-binary", BODY]
    # The second request reuses the connection.
    command += ["--write-out", "\n", f"{service_url}/fits", f"{service_url}/fits"]
    answers = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
    assert [json.loads(answer)["status"] for answer in answers] == ["succeeded"] * 2


def test_javas_default_client_can_post(service_url):
    program("javac")
    command = [program("java"), Path(__file__).with_name("PostFit.java"), f"{service_url}/fits"]
    answer = subprocess.run(command, input=BODY, check=True, capture_output=True).stdout
    assert json.loads(answer)["status"] == "succeeded"

"""The client behind a proxy of the test's own, which loses answers and refuses calls on cue."""

import socket
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from postfit import Client, PostfitError, Unreachable

DATA = {"y": [1.2, 1.9, 3.2, 3.8, 5.1], "x": [1, 2, 3, 4, 5]}


@pytest.fixture
def proxy(http):
    """Each call takes the next of `faults`: a status to answer with, or "lose" to drop the real answer."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fault = server.faults.pop(0) if server.faults else None
            status, content = fault, b"<html>"
            if not isinstance(fault, int):
                headers = {name: value for name, value in self.headers.items() if name != "Host"}
                answer = http.request(self.command, self.path, content=body, headers=headers)
                status, content = answer.status_code, answer.content
            if fault != "lose":
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = do_DELETE = relay

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_lost_answers_and_outages_make_one_fit(proxy, http):
    name = uuid.uuid4().hex
    proxy.faults = ["lose", 503, "lose"]
    fit = Client(proxy.url).fit("y ~ x", DATA, name=name)
    listed = http.get("/fits", params={"limit": 200}).json()["fits"]
    assert [job["id"] for job in listed if job["request"]["name"] == name] == [fit.id]
    proxy.faults = ["lose"]
    fit.delete()
    assert http.get(f"/fits/{fit.id}").status_code == 404


def test_lost_answers_and_outages_make_one_dataset(proxy):
    client, name = Client(proxy.url), uuid.uuid4().hex
    proxy.faults = ["lose", 503, "lose"]
    dataset = client.upload(DATA, name=name)
    assert [stored.id for stored in client.datasets() if stored.name == name] == [dataset.id]


def test_retries_end(proxy):
    proxy.faults = [503] * 100
    with pytest.raises(PostfitError, match="503"):
        Client(proxy.url, retry_seconds=0.3).fit("y ~ x", DATA)
    assert 90 < len(proxy.faults) < 99


def test_an_absent_service_is_named_without_its_password():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(Unreachable, match=f"http://{address}.*postfit serve"):
            Client(f"http://me:secret@{address}", retry_seconds=0).fit("y ~ x", DATA)

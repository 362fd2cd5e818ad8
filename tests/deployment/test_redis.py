"""Redis by each kind of URL, and its certificate."""

import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
import redis
from kombu.exceptions import OperationalError

from harness.calls import fit
from harness.deployments import Split, assert_refused, postfit
from harness.processes import free_port
from harness.stores import Redis, program
from postfit_core.brokers.redis import RedisBroker, queue_name
from postfit_core.job_states import Lane

PASSWORD = "p@ss/w;rd#1"
LOGIN = f":{quote(PASSWORD, safe='')}@"


@pytest.fixture(scope="module")
def server():
    """It listens in plain, with a certificate for `localhost` that it signed itself, and on a socket file."""
    with tempfile.TemporaryDirectory() as name:  # pytest's folders are too long for a socket's path.
        folder, tls_port = Path(name), free_port()
        subprocess.run(
            f"{program('openssl')} req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost "
            "-addext subjectAltName=DNS:localhost -keyout key.pem -out certificate.pem".split(),
            cwd=folder,
            check=True,
            capture_output=True,
        )
        options = (
            f"--tls-port {tls_port} --tls-cert-file certificate.pem --tls-key-file key.pem "
            f"--tls-auth-clients no --unixsocket redis.sock --requirepass {PASSWORD}"
        )
        with closing(Redis(folder, *options.split())) as server:
            server.places = {"port": server.port, "tls_port": tls_port, "folder": folder}
            yield server


def client(server, db=0):
    return redis.Redis("127.0.0.1", server.port, db, PASSWORD)


def logins(server):
    """Commands that have carried the password, including the one that this call needs."""
    statistics = client(server).info("commandstats")
    return sum(statistics.get(f"cmdstat_{name}", {"calls": 0})["calls"] for name in ("auth", "hello"))


VERIFIED = f"rediss://{LOGIN}localhost:{{tls_port}}/3?ssl_ca_certs={{folder}}/certificate.pem"
UNIX = f"unix://{LOGIN}{{folder}}/redis.sock?db=3"


@pytest.mark.parametrize(
    "url",
    [
        f"redis://{LOGIN}127.0.0.1:{{port}}/3",
        f"redis://default{LOGIN}127.0.0.1:{{port}}?db=3&socket_timeout=5",
        f"rediss://{LOGIN}127.0.0.1:{{tls_port}}/3?ssl_cert_reqs=none",
        f"{VERIFIED}&ssl_cert_reqs=CERT_REQUIRED",
        UNIX,
    ],
)
def test_both_clients_reach_the_same_queue(server, url):
    client(server).flushall()
    broker = RedisBroker(url.format(**server.places))
    broker.send_tickets(Lane.MAIN, 2)
    assert broker.count_tickets(Lane.MAIN) == client(server, db=3).llen(queue_name(Lane.MAIN)) == 2


@pytest.mark.parametrize(
    "url",
    [f"rediss://{LOGIN}localhost:{{tls_port}}", VERIFIED.replace("localhost", "127.0.0.1")],
    ids=["unknown signer", "another name"],
)
def test_the_password_goes_to_no_server_that_cannot_prove_its_name(server, url):
    before, broker = logins(server), RedisBroker(url.format(**server.places))
    with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
        broker.celery_app().connection_for_read().ensure_connection(max_retries=0)
    assert broker.count_tickets(Lane.MAIN) is None
    assert logins(server) == before + 1


@pytest.mark.parametrize("url", [VERIFIED, UNIX], ids=["rediss", "unix"])
def test_a_service_runs_whatever_another_application_has_told_celery(server, url, tmp_path):
    theirs = f"redis://{LOGIN}127.0.0.1:{server.port}/9"
    variables = dict.fromkeys(
        ["CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_RESULT_BACKEND"], theirs
    )
    variables |= {"CELERY_CONFIG_MODULE": "shop.celeryconfig", "DJANGO_SETTINGS_MODULE": "shop.settings"}
    with Split(tmp_path, variables, redis_url=url.format(**server.places)) as service:
        assert fit(service.http)
        assert client(server).pubsub_numsub("postfit.ended") == [(b"postfit.ended", 1)]
        assert client(server, db=9).keys() == [] and '"warning"' not in service.log.read_text()


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("amqp://:secret-word@localhost", "must look like"),
        ("redis://:secret-word/1@localhost", "%2F"),
        ("redis://:secret-word@localhost?bd=1", "`bd`"),
        ("redis://:secret-word@localhost?ssl_ca_certs=ca.pem", "rediss://"),
    ],
)
def test_a_url_that_cannot_be_used_stops_the_start(tmp_path, url, words):
    done = postfit("worker", redis_url=url, data_dir=tmp_path)
    assert_refused(done, "POSTFIT_REDIS_URL", words)
    assert "secret-word" not in done.stderr

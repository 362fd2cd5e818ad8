"""The Dockerfile and the compose file, as far as they can be tried without a container engine.

Linux's namespaces stand in for a container's user, root and network.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from numba.core.caching import UserProvidedCacheLocator

from harness.calls import SMALL_FIT, assert_problem, fit
from harness.compose_file import IMAGE_ENVIRONMENT, ROOT, SERVICES
from harness.deployments import BIN, Compose, Embedded, assert_refused, environment, postfit
from harness.processes import Process, eventually, free_port
from harness.stores import lacking, program


@pytest.fixture(scope="module")
def as_root_of_a_namespace():
    command = ["unshare", "--user", "--map-root-user"]
    if sys.platform != "linux" or subprocess.run([*command, "true"]).returncode:
        lacking("user namespaces")
    return command


def resolved_by_compose(folder, dot_env):
    """The services as Compose itself reads them, with this .env file."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    (folder / ".env").write_text(dot_env)
    compose = ["docker", "compose"]
    if not shutil.which("docker") or subprocess.run([*compose, "version"], capture_output=True).returncode:
        compose = [program("docker-compose")]
    command = [*compose, "config", "--format", "json"]
    config = subprocess.run(command, cwd=folder, env=environment(), check=True, stdout=subprocess.PIPE).stdout
    return json.loads(config)


def test_compose_lets_only_the_api_be_reached_and_only_on_loopback(tmp_path):
    config = resolved_by_compose(tmp_path, "POSTFIT_PORT=9000\nPOSTFIT_HOST=127.0.0.1\n")
    services = config["services"]
    [port] = [port for service in services.values() for port in service.get("ports", [])]
    assert (port["host_ip"], port["published"], port["target"]) == ("127.0.0.1", "9000", 8000)
    inside = services["api"]["environment"]
    assert (inside["POSTFIT_HOST"], inside["POSTFIT_PORT"]) == ("0.0.0.0", "8000")
    for store in ("postgres", "redis"):
        assert all(config["networks"][name]["internal"] for name in services[store]["networks"])
    assert {service["pull_policy"] for service in services.values() if "build" in service} == {"build"}


def test_compose_passes_on_its_env_file_and_its_health_checks_tell_live_from_dead(tmp_path):
    dot_env = (
        "POSTGRES_PASSWORD='p@ss/w:rd%41#?'\nPOSTFIT_LIMITS__DATASET_COLUMNS=4\nPOSTFIT_LOG_LEVEL=debug\n"
        f"http_proxy=http://127.0.0.1:{free_port()}\nno_proxy=\n"
    )
    service = Compose(tmp_path)
    service.services = resolved_by_compose(tmp_path, dot_env)["services"]
    assert service.services["worker"]["environment"]["POSTFIT_LIMITS__DATASET_COLUMNS"] == "4"
    with service:
        assert fit(service.http)
        wider = SMALL_FIT | {"data": SMALL_FIT["data"] | {"z": SMALL_FIT["data"]["y"]}}
        assert_problem(service.http.post("/fits", json=wider), 413, "DATASET_COLUMNS")

        def without_a_heartbeat_file():
            return postfit("check-worker", database_url=service.postgres.url).returncode == 0

        assert service.is_healthy("api") and service.is_healthy("worker") and without_a_heartbeat_file()
        assert service.workers[0].terminate() == 0
        assert service.http.get("/ready").status_code == 503
        assert not service.is_healthy("worker") and not without_a_heartbeat_file()
        assert service.api.terminate() == 0
        assert not service.is_healthy("api")


def test_the_workers_health_check_loads_none_of_the_service(tmp_path):
    variables = IMAGE_ENVIRONMENT | {"PYTHONPROFILEIMPORTTIME": "1"}
    variables["POSTFIT_HEARTBEAT_FILE"] = str(tmp_path / "heartbeat")
    done = postfit(*SERVICES["worker"]["healthcheck"]["test"][2:], variables=variables)
    assert_refused(done, "no worker")
    assert "POSTFIT_HEARTBEAT_FILE" in IMAGE_ENVIRONMENT and "typer" in done.stderr
    assert not [name for name in ("celery", "numpy", "psycopg", "sqlalchemy") if name in done.stderr]


def test_without_keys_a_container_answers_its_host_and_not_the_hosts_neighbours(
    tmp_path, as_root_of_a_namespace
):
    container, gateway, neighbour = "172.18.0.2", "172.18.0.1", "192.168.1.7"
    # Every address is on the namespace's own loopback, and only the first two on one of its networks.
    network = (
        f"ip link set lo up && ip address add {container}/16 dev lo && ip route add local {neighbour} dev lo"
    ).replace("ip ", f"{program('ip')} ")
    command = [*as_root_of_a_namespace, "--net", "sh", "-c", f'{network} && exec "$0" api', BIN / "postfit"]
    settings = {"host": IMAGE_ENVIRONMENT["POSTFIT_HOST"], "data_dir": tmp_path, "redis_url": "unix:///none"}

    def statuses(**more):
        log = tmp_path / f"{'-'.join(more)}.log"
        api = Process(command, log, env=environment(**settings, **more))
        inside = ["nsenter", f"--target={api.popen.pid}", "--user", "--net", "--preserve-credentials"]
        curl = [program("curl"), "--silent", "--noproxy", "*", "--output", os.devnull, "-w", "%{http_code}"]
        curl += ["--header", "Host: localhost", "--oauth2-bearer", "key", f"http://{container}:8000/fits"]
        with ExitStack() as running:
            running.callback(api.kill)
            eventually(lambda: '"listening"' in log.read_text(), what="the API")
            return [
                int(subprocess.run([*inside, *curl, "--interface", source], stdout=subprocess.PIPE).stdout)
                for source in (gateway, neighbour)
            ]

    assert statuses(published_on_loopback=True) == [200, 403]
    assert statuses(published_on_loopback=True, api_keys="neighbour:key") == [200, 200]


def copy_kernels(cache_dir):
    """Lay out the kernels of this test run as they would be in this NUMBA_CACHE_DIR."""
    if own := os.environ.get("NUMBA_CACHE_DIR"):
        shutil.copytree(own, cache_dir)
        return
    for file in (ROOT / "engine").rglob("*.nb[ic]"):
        folder = cache_dir / UserProvidedCacheLocator.get_suitable_cache_subpath(file.parent)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)


def test_any_uid_can_serve_on_a_read_only_root_from_the_images_kernels(tmp_path, as_root_of_a_namespace):
    kernels, writable = tmp_path / "kernels", tmp_path / "volume"
    writable.mkdir()
    copy_kernels(kernels)
    # As on another model of processor, one kernel has to be compiled, and cannot be saved.
    smallest = min(kernels.rglob("*.nbc"), key=lambda file: file.stat().st_size)
    missing = list(smallest.parent.glob(f"{smallest.name.partition('-')[0]}-*"))
    for file in missing:
        file.unlink()

    script = (
        f"mount --bind {writable} {writable} && mount --bind {kernels} {kernels} && "
        f"mount -o remount,bind,ro {kernels} && mount -o remount,bind,ro / && "
        'exec unshare --user --map-user=12345 --map-group=0 "$@"'
    )
    variables = {"NUMBA_CACHE_DIR": str(kernels), "NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
    service = Embedded(writable, variables | {"HOME": "/", "TMPDIR": str(writable)})
    service.launcher = [*as_root_of_a_namespace, "--mount", "sh", "-c", script, "sh"]
    with service:
        path = f"/fits/{fit(service.http, formula='y ~ x1 + (1 | g)')['id']}"
        assert "<html" in service.http.get(f"{path}/report").text
        assert service.http.get(f"{path}/draws?format=netcdf").is_success
    log = service.log.read_text()
    assert f"data loaded from '{kernels}" in log and "saved to" not in log

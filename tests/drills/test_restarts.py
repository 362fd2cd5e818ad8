"""Stopping and starting, with the default lease."""

import signal
from concurrent.futures import ThreadPoolExecutor

from harness.calls import ENDLESS_FIT, WAIT, fit, start
from harness.deployments import Embedded
from harness.processes import eventually, is_gone

RESUME_SECONDS = 30


def test_sigterm_hands_running_jobs_back(deployment_class, tmp_path):
    with deployment_class(tmp_path) as service:
        start(service.http)
        family = service.workers[0].family()
        assert service.workers[0].terminate() == 0
        assert service.rows("SELECT status, lost_attempts FROM jobs") == [("queued", 0)]
        eventually(lambda: all(map(is_gone, family)), 5, "every process to end")


def test_serve_survives_ctrl_c_and_sigkill(tmp_path):
    # Every job starts in the quick lane, whatever its estimate.
    with Embedded(tmp_path, quick_seconds=1e9) as service, ThreadPoolExecutor(1) as pool:
        http, serve = service.http, service.api
        eventually(lambda: "curl" in service.log.read_text(), what="the welcome")
        assert f"{service.url}/docs" in service.log.read_text()
        finished = fit(http)
        draws = http.get(f"/fits/{finished['id']}/draws").content

        held = pool.submit(http.post, "/fits", json=ENDLESS_FIT, headers=WAIT)
        eventually(lambda: service.logged("job started", lane="main"), what="the job to leave the quick lane")
        serve.signal_group(signal.SIGINT)
        assert serve.popen.wait(30) == 0 and held.result().status_code == 202
        assert "Traceback" not in service.log.read_text()

        serve.start()
        service.wait_until_ready()
        assert http.get(f"/fits/{finished['id']}").json() == finished
        assert http.get(f"/fits/{finished['id']}/draws").content == draws

        eventually(lambda: service.logged("job started", attempt=3), what="the job to resume")
        serve.kill()
        serve.start()
        eventually(lambda: service.logged("job started", attempt=4), RESUME_SECONDS, "the job to resume")

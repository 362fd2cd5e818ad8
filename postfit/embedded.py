"""A private Postfit service for as long as a `with` block lasts. This imports no server code."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import httpx

_SLOW_START_SECONDS = 10
# The first start compiles the samplers.
_GIVE_UP_SECONDS = 1200


class StartError(RuntimeError):
    """The service did not become ready. It has written the reason to standard error."""


@contextmanager
def embedded_service(
    settings: Mapping[str, str] | None = None, on_slow_start: Callable[[], None] = lambda: None
) -> Iterator[str]:
    """Run `postfit serve` on a free loopback port, and yield its URL once it is ready.

    `settings` are environment variables, such as `POSTFIT_DATA_DIR`; without that one the data is
    deleted afterwards. Of this process's own `POSTFIT_*` variables, only the limits are passed on,
    so that it never joins a real deployment's database. `on_slow_start` is called if it is compiling.
    """
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("POSTFIT_") or name.upper().startswith("POSTFIT_LIMITS")
    }
    command = [sys.executable, "-P", "-m", "postfit", "serve", "--parent", str(os.getpid())]
    with TemporaryDirectory(prefix="postfit-") as folder:
        own = {"POSTFIT_DATA_DIR": folder, "POSTFIT_PORT": "0", "POSTFIT_LOG_LEVEL": "error"}
        environment = {**inherited, **own, **(settings or {})}
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                yield _wait_until_ready(process, on_slow_start)
            finally:
                process.terminate()
                process.communicate()


def _wait_until_ready(process: subprocess.Popen[str], on_slow_start: Callable[[], None]) -> str:
    assert process.stdout is not None
    url = process.stdout.readline().strip().rpartition(" ")[2]
    started, warned = time.monotonic(), False
    with httpx.Client(trust_env=False, timeout=60) as http:
        while url and process.poll() is None and time.monotonic() - started < _GIVE_UP_SECONDS:
            try:
                if http.get(f"{url}/ready").is_success:
                    return url
            except httpx.TransportError as error:
                raise StartError("The embedded service stopped while it was starting.") from error
            if not warned and time.monotonic() - started > _SLOW_START_SECONDS:
                warned = True
                on_slow_start()
            time.sleep(0.05)
    raise StartError("The embedded service did not start.")

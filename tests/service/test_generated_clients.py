"""Clients that are generated from the OpenAPI document can fit a model."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.deployments import BIN

pytestmark = pytest.mark.skipif(not os.environ.get("CI"), reason="it installs packages, so it needs CI set")


@pytest.fixture
def run(http, tmp_path):
    """Runs a command in a folder that holds the callers and the document."""
    shutil.copytree(Path(__file__).parent / "generated_clients", tmp_path, dirs_exist_ok=True)
    (tmp_path / "openapi.json").write_bytes(http.get("/openapi.json").content)

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def assert_fitted(output):
    found = json.loads(output)
    assert (found["formula"], found["refusal"]) == ("growth ~ dose", 422)
    # Least squares gives 4.53 + 1.495 dose, and the request that came back gives the same draws again.
    assert found["slopes"][0] == found["slopes"][1] == pytest.approx(1.495, abs=0.05)
    assert found["predicted"] == pytest.approx(7.49, abs=0.05)


def test_a_python_client(run, service_url):
    said = run(
        *(BIN / "uv", "tool", "run", "--quiet", "--from", "openapi-python-client==0.29.1"),
        *("openapi-python-client", "generate", "--path", "openapi.json"),
        *("--meta", "none", "--output-path", "generated"),
    )
    # It passes over `text/csv`, one of three ways to send a file, and nothing else.
    assert said.count("WARNING") == said.count("Unsupported content type text/csv") == 1, said
    assert_fitted(run(sys.executable, "caller.py", service_url))


def test_a_typescript_client(run, service_url):
    run("npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund")
    run("node_modules/.bin/openapi-typescript", "openapi.json", "--output", "api.d.ts")
    run("node_modules/.bin/tsc", "--strict", "--target", "es2022", "--module", "nodenext", "caller.ts")
    assert_fitted(run("node", "caller.js", service_url))

"""Postfit as others install it: from a wheel, and from git."""

import os
import shutil
import subprocess
import sys

import pytest

from harness.calls import fit
from harness.compose_file import ROOT
from harness.deployments import BIN, Embedded


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def from_wheel(folder):
    run(BIN / "uv", "build", "--quiet", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def from_git(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.skipif(not os.environ.get("CI"), reason="it installs packages, so it runs only with CI set")
@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_install_outside_the_checkout_completes_a_fit(source, tmp_path):
    venv = tmp_path / "venv"
    run(BIN / "uv", "venv", "--quiet", "--python", sys.executable, venv)
    lock = ROOT / "requirements.lock"
    run(BIN / "uv", "pip", "install", "--quiet", "--python", venv, "--constraint", lock, source(tmp_path))

    # Numba checks its cache against the source's hash, so the checkout's kernels spare a compilation.
    [installed] = venv.glob("lib/*/site-packages")
    for kernel in (ROOT / "engine").rglob("*.nb[ic]"):
        copy = installed / kernel.relative_to(ROOT / "engine")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(kernel, copy)

    service = Embedded(tmp_path)
    service.program = venv / "bin" / "postfit"
    with service:
        path = f"/fits/{fit(service.http)['id']}"
        assert "<html" in service.http.get(f"{path}/report").text
        assert service.http.get(f"{path}/draws?format=netcdf").is_success

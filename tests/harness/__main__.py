"""Run a command against a fresh deployment: `python -m harness compose some-check {url}`, from tests/."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness.deployments import DEPLOYMENTS

kind, *command = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder, DEPLOYMENTS[kind](Path(folder)) as deployment:
    code = subprocess.run([part.replace("{url}", deployment.url) for part in command]).returncode
sys.exit(code)

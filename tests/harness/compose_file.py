"""docker-compose.yml, read as Compose would read it with no variables set, and the Dockerfile's variables."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
_TEXT = re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", (ROOT / "docker-compose.yml").read_text())
SERVICES = yaml.safe_load(_TEXT)["services"]
_ENV = re.search(r"^ENV (.*?[^\\])$", (ROOT / "Dockerfile").read_text(), re.MULTILINE | re.DOTALL)[1]
IMAGE_ENVIRONMENT = dict(re.findall(r"(\w+)=(\S+)", _ENV))

"""docker-compose.yml, read as Compose would read it with no variables set."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
_TEXT = re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", (ROOT / "docker-compose.yml").read_text())
SERVICES = yaml.safe_load(_TEXT)["services"]

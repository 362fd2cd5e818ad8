"""How a command fails: with one line that says what to change."""

import sys
from typing import NoReturn


def refuse(reason: str) -> NoReturn:
    sys.exit(f"postfit: {reason}")

"""A file that says whether a worker is taking jobs. A health check reads it with no more than this module."""

import os
import time
from pathlib import Path


def beat(file: Path | None, seconds: float) -> None:
    """Say that the worker takes jobs for this much longer, as the file's time of modification."""
    if file is not None:
        file.touch()
        os.utime(file, (time.time(), time.time() + seconds))


def is_beating(file: Path) -> bool:
    return file.exists() and file.stat().st_mtime > time.time()

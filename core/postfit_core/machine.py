"""How much memory this process and its neighbours have: the machine's, or a container's or service's."""

import socket
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: cgroup v2, and v1


class MachineMemory(NamedTuple):
    bytes: int
    pool: str  # alike for all processes that draw on this memory, even from different containers


def machine_memory(root: Path = Path("/")) -> MachineMemory:
    """The least of the physical memory and the limits of the cgroups that this process is in."""
    boot_id = root / "proc/sys/kernel/random/boot_id"
    kernel = boot_id.read_text().strip() if boot_id.exists() else socket.gethostname()[:64]
    found = [MachineMemory(psutil.virtual_memory().total, kernel)]
    for file in _cgroup_limit_files(root):
        if file.exists() and (limit := file.read_text().strip()) != "max":
            found.append(MachineMemory(int(limit), f"{kernel}/{file.parent.stat().st_ino}"))
    return min(found)


def _cgroup_limit_files(root: Path) -> Iterator[Path]:
    """Of the process's cgroup and each above it. A container may see its own as the top one."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in _LIMIT_FILES:
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                yield root / "sys/fs/cgroup" / controller / group / _LIMIT_FILES[controller]

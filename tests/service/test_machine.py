"""The memory that a process has, from files laid out as Linux has them."""

import psutil
import pytest

from postfit_core.machine import machine_memory

UNLIMITED_V1 = "9223372036854771712"


def machine(root, memberships, limits):
    files = {"proc/self/cgroup": memberships, "proc/sys/kernel/random/boot_id": "boot"}
    for name, text in (files | {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return machine_memory(root)


@pytest.mark.parametrize(
    ("memberships", "limits"),
    [
        ("0::/", {"memory.max": 5000}),
        ("0::/a.slice/b.service", {"a.slice/memory.max": 5000, "a.slice/b.service/memory.max": "max"}),
        ("0::/a.slice/b.service", {"a.slice/memory.max": 9000, "a.slice/b.service/memory.max": 5000}),
        ("5:cpu,cpuacct:/docker/c\n4:memory:/docker/c", {"memory/memory.limit_in_bytes": 5000}),
        (
            "4:memory:/a\n0::/",
            {"memory/memory.limit_in_bytes": UNLIMITED_V1, "memory/a/memory.limit_in_bytes": 5000},
        ),
    ],
    ids=["container", "slice", "service", "v1 container", "v1 service"],
)
def test_the_tightest_cgroup_decides(tmp_path, memberships, limits):
    first, second = (machine(tmp_path / name, memberships, limits) for name in "ab")
    assert first.bytes == second.bytes == 5000
    assert first.pool != second.pool


def test_containers_without_limits_share_the_machines_memory(tmp_path):
    first = machine(tmp_path / "a", "0::/", {"memory.max": "max"})
    second = machine(tmp_path / "b", "4:memory:/", {"memory/memory.limit_in_bytes": UNLIMITED_V1})
    assert first == second and first.bytes == psutil.virtual_memory().total


def test_a_system_without_cgroups_has_the_machines_memory(tmp_path):
    assert machine_memory(tmp_path).bytes == psutil.virtual_memory().total

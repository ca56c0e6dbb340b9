"""What this process may use of its machine. Docker, Kubernetes, Slurm and systemd all set limits.

Linux puts a process in a control group, which is a folder, and each folder above it may have a
limit of its own. Version 2 has one tree of folders, and version 1 has a tree for each resource:

    /proc/self/cgroup    0::/jobs/7              ->   /sys/fs/cgroup/jobs/7/memory.max
                         4:memory:/jobs/7        ->   /sys/fs/cgroup/memory/jobs/7/...
"""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

MEMBERSHIPS, TREES = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def free_memory() -> int:
    """Return the bytes that this process can still take."""
    memory = psutil.virtual_memory()
    # A Mac keeps its memory full, and makes room when it is asked to.
    free: int = memory.total if sys.platform == "darwin" else memory.available
    for folder in groups_of("memory"):
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                limit = int((folder / name).read_text())
                free = min(free, limit - psutil.Process().memory_info().rss)
    return max(0, free)


def cpu_quota() -> int | None:
    """Return how many cores this process may keep busy, or None if it has no quota."""
    quotas = []
    for folder in groups_of("cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):
                words = " ".join((folder / name).read_text() for name in names).split()
                quota, period = map(int, words)
                if quota > 0:  # version 1 writes -1 for none
                    quotas.append(max(1, math.floor(quota / period)))
    return min(quotas, default=None)


def groups_of(resource: str) -> Iterator[Path]:
    """Yield the folder of our group and all above it. In a container, only the top one exists."""
    lines = MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else []
    for line in lines:
        _, resources, path = line.split(":", 2)
        if not resources or resource in resources.split(","):
            group = Path(path.lstrip("/"))
            yield from (TREES / resources / folder for folder in (group, *group.parents))

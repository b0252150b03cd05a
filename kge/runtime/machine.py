"""The cores, memory and disk that this process may use, within a container's limits."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kgeflow.runtime import linux

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_V2 = ""  # in the place of a controller, which only version 1 names


def usable_cores() -> int:
    """Count the cores that the CPU affinity and any cgroup quota allow."""
    quotas = [
        *_cgroup_limits(CGROUP_V2, "cpu.max"),
        *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    limits = [max(1, quota // period) for quota, period in quotas if quota > 0]
    return min([linux.allowed_cores(), *limits])


def usable_memory() -> int:
    """Return the bytes of RAM, or a lower cgroup limit. How much is in use plays no part."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = [
        *_cgroup_limits(CGROUP_V2, "memory.max"),
        *_cgroup_limits("memory", "memory.limit_in_bytes"),
    ]
    return min([physical, *(limit for [limit] in limits)])


def free_disk(path: Path) -> int:
    """Return the free bytes on the disk where `path` is, or would be created."""
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    return shutil.disk_usage(existing).free


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in `files`, for this process's cgroup and for each one above it."""
    group = _own_cgroup(controller)
    for level in (group, *group.parents):
        with suppress(OSError, ValueError):  # no such controller, or the limit is "max"
            texts = [(CGROUP_ROOT / controller / level / name).read_text() for name in files]
            yield [int(word) for text in texts for word in text.split()]


def _own_cgroup(controller: str) -> Path:
    for line in linux.cgroup_membership():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            return Path(group.lstrip("/"))
    return Path()

"""What this machine, or the container around this process, has to offer."""

import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    if limit := _container_limit("cpu.max"):
        quota, period = limit
        cores = min(cores, max(1, quota // period))
    return cores


def usable_memory() -> int:
    """In bytes, whatever is free at the moment."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *_container_limit("memory.max")])


def _container_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in (CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # no such controller, or the limit is "max"
        return []

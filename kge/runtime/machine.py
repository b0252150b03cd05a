"""The cores, memory and disk that this process may use, within a container's limits."""

import mmap
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import NamedTemporaryFile

from kgeflow.runtime import linux

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_V2 = ""  # in the place of a controller, which only version 1 names
GIGABYTE = 10**9
PROBE_BYTES = 2**26

_MEMORY_LIMITS: ContextVar[tuple[int, ...]] = ContextVar("memory_limits", default=())


def usable_cores() -> int:
    """Count the cores that the CPU affinity and any cgroup quota allow."""
    quotas = [
        *_cgroup_limits(CGROUP_V2, "cpu.max"),
        *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    limits = [max(1, quota // period) for quota, period in quotas if quota > 0]
    return min([linux.allowed_cores(), *limits])


def usable_memory(gigabytes: float | None = None) -> int:
    """Return the bytes of RAM, or a lower limit: a cgroup's, `limit_memory`'s or the one given.

    How much is in use plays no part.
    """
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = [
        *_cgroup_limits(CGROUP_V2, "memory.max"),
        *_cgroup_limits("memory", "memory.limit_in_bytes"),
    ]
    given = round(gigabytes * GIGABYTE) if gigabytes else physical
    return min([physical, given, *_MEMORY_LIMITS.get(), *(limit for [limit] in limits)])


@contextmanager
def limit_memory(limit: int) -> Iterator[None]:
    """Let the stages that the block calls plan with so many bytes. Other threads are unaffected."""
    token = _MEMORY_LIMITS.set((*_MEMORY_LIMITS.get(), limit))
    try:
        yield
    finally:
        _MEMORY_LIMITS.reset(token)


def free_disk(path: Path) -> int:
    """Return the free bytes on the disk where `path` is, or would be created."""
    return shutil.disk_usage(_nearest_folder(path)).free


def write_speed(path: Path) -> float:
    """Measure the bytes per second that the disk takes, where `path` is or would be created."""
    with NamedTemporaryFile(dir=_nearest_folder(path)) as file, mmap.mmap(-1, PROBE_BYTES) as data:
        data.write(os.urandom(PROBE_BYTES))  # a disk may compress zeros
        descriptor = linux.open_direct(Path(file.name))
        try:
            started = time.perf_counter()
            written = os.write(descriptor, data)
            os.fsync(descriptor)
            return written / (time.perf_counter() - started)
        finally:
            os.close(descriptor)


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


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

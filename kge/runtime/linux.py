"""All that kgeflow uses of Linux alone. Each function has a portable twin for other systems.

KGEFLOW_PORTABLE=1 chooses the twins on Linux too, so that they can be tested there.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp

IS_LINUX = sys.platform == "linux" and not os.environ.get("KGEFLOW_PORTABLE")
PR_SET_PDEATHSIG = 1
MADV_COLLAPSE = 25
MFD_CLOEXEC = 1


def allowed_cores() -> int:
    """Count the cores of this process's CPU affinity, or else all of them."""
    return len(os.sched_getaffinity(0)) if IS_LINUX else os.cpu_count() or 1


def cgroup_membership() -> list[str]:
    """The lines that name this process's control groups. Other systems have none."""
    file = Path("/proc/self/cgroup")
    return file.read_text().splitlines() if IS_LINUX and file.exists() else []


def die_with_parent() -> None:
    """Have the kernel kill this process, even a stopped one, when its parent ends.

    Elsewhere, `on_parent_exit` does so only once the process runs again.
    """
    if IS_LINUX:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def thread_clock() -> Callable[[], float]:
    """A clock of this thread's processor time, for other threads to read. Or else the process's."""
    if IS_LINUX:
        return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    return time.process_time


def memory_file(name: str, size: int, folder: Path) -> int:
    """Open a file of zeros that is only in memory, or else an unlinked one in `folder`."""
    if not IS_LINUX:
        return unlinked_file(size, folder)
    # conda's Python has no `os.memfd_create`, as it is built for an older C library.
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.ftruncate(descriptor, size)
    return descriptor


def unlinked_file(size: int, folder: Path) -> int:
    """Open a nameless file of zeros."""
    with TemporaryFile(dir=folder) as file:
        fill_with_zeros(file.fileno(), size)
        return os.dup(file.fileno())


def fill_with_zeros(descriptor: int, size: int) -> None:
    """Grow an empty file. Linux reserves its space, or a full disk would mean SIGBUS if mapped."""
    os.ftruncate(descriptor, size)
    if IS_LINUX:
        os.posix_fallocate(descriptor, 0, size)


def open_direct(path: Path) -> int:
    """Open a file to read and write whole pages past the system's cache, or else through it."""
    if IS_LINUX:
        with suppress(OSError):  # some file systems refuse
            return os.open(path, os.O_RDWR | os.O_DIRECT)
    return os.open(path, os.O_RDWR)


def make_huge_page(address: int, size: int) -> bool:
    """Ask for a huge page, for everyone who maps this memory. It takes Linux 6.1 or later."""
    place = ctypes.c_void_p(address), ctypes.c_size_t(size)
    return IS_LINUX and not ctypes.CDLL(None).madvise(*place, MADV_COLLAPSE)


def release_free_memory() -> None:
    """Have glibc give freed memory back to the system, which it otherwise keeps for each thread."""
    if IS_LINUX and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def pipe_with_path() -> tuple[str, int]:
    """Return a path at which other processes can read a new pipe, and its writing end.

    Off Linux it is a named pipe, which stays in the temporary folder.
    """
    if IS_LINUX:
        reader, writer = os.pipe()
        return f"/proc/{os.getpid()}/fd/{reader}", writer
    path = Path(mkdtemp(prefix="kgeflow-"), "pipe")
    os.mkfifo(path)
    return str(path), os.open(path, os.O_RDWR)

"""Leases list the folders that running flows use, so that `kgeflow prune` leaves them.

A lease is a file with one folder on each line. The process that took it keeps the file locked, so
the lease ends with that process, however that ends.
"""

import atexit
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import gettempdir, mkdtemp

from filelock import FileLock, Timeout

from kgeflow.tasks.store.paths import store_root

LOCK_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Lease:
    """The name of a lease. Any process that sees the store can add folders to it."""

    id: str

    def hold(self, folder: Path) -> Path:
        """Protect a folder of the store until the lease ends, and return the folder.

        It need not exist yet. Hold it before looking at it, or it may be pruned in between.
        """
        with lock_leases(), (_leases_folder() / self.id).open("a", encoding="utf-8") as file:
            print(folder.relative_to(store_root()), file=file)
        return folder

    def create_downloads(self) -> Path:
        """Make a folder for a source's files. It lasts until `discard_downloads`, or the end."""
        return Path(mkdtemp(prefix=f"kgeflow-source-{self.id}-"))

    def discard_downloads(self) -> None:
        for folder in Path(gettempdir()).glob(f"kgeflow-source-{self.id}-*"):
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def take_lease() -> Iterator[Lease]:
    """Start a block in which `kgeflow prune` leaves the folders that the tasks use.

    Give the lease that it yields to each task that takes one.
    """
    lease = Lease(uuid.uuid4().hex)
    file = _leases_folder() / lease.id
    lock = FileLock(file, timeout=LOCK_TIMEOUT_SECONDS)
    with lock_leases():  # until the file is locked, `prune` would take it for a dead process's
        lock.acquire()
    try:
        yield lease
    finally:
        lease.discard_downloads()
        file.unlink(missing_ok=True)
        lock.release()


def process_lease() -> Lease:
    """A lease that lasts as long as this process, for a model that it may read at any time."""
    return _lease_until_exit(store_root())


@cache
def _lease_until_exit(store: Path) -> Lease:
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(take_lease())


@contextmanager
def lock_leases() -> Iterator[None]:
    """Keep every lease from being taken or extended until the end of the block."""
    _leases_folder().mkdir(parents=True, exist_ok=True)
    with FileLock(_leases_folder() / ".lock", timeout=LOCK_TIMEOUT_SECONDS):
        yield


def collect_leased_folders() -> set[Path]:
    """List what the live leases hold, and delete the dead ones. Call it inside `lock_leases`."""
    folders: set[Path] = set()
    for file in _leases_folder().glob("[!.]*"):
        try:
            with FileLock(file, timeout=0):
                file.unlink(missing_ok=True)
        except Timeout:
            with suppress(FileNotFoundError):  # it has just ended
                lines = file.read_text(encoding="utf-8").splitlines()
                folders.update(store_root() / line for line in lines)
    return folders


def _leases_folder() -> Path:
    return store_root() / "running"

"""The lock that makes one run the only writer of an output folder.

It is an flock on the hidden file `.NAME.lock` beside the folder, so it ends with the process,
however that ends. filelock takes the lock, but this module opens and removes the file: `FileLock`
would leave it behind, refuse one that another user left, and on a file system without flock fall
back to a marker file, which outlives a killed process.
"""

import itertools
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import lock_descriptor

from kgeflow.errors import InputError, InUseError
from kgeflow.runtime.progress import log

SECONDS_BETWEEN_TRIES = 0.2


@contextmanager
def exclusive_lock(target: Path) -> Iterator[None]:
    """Lock `target` against other processes and threads, or raise InUseError at once."""
    path = target.with_name(f".{target.name}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = _acquire(path, target)
    except OSError as error:
        raise InputError(
            f"Cannot create {target}: {error.strerror}. Choose another output folder."
        ) from error
    with file:  # closing it releases the lock
        try:
            _write_holder(file)
            yield
        finally:
            with suppress(OSError):
                path.unlink()


@contextmanager
def wait_for_turn(target: Path) -> Iterator[None]:
    """Wait until no other run is in such a block for `target`, however long that takes.

    This is a lock of its own, so the block can still take `exclusive_lock(target)`.
    """
    with ExitStack() as stack:
        for attempt in itertools.count():
            with suppress(InUseError):
                stack.enter_context(exclusive_lock(target.with_name(f"{target.name}.turn")))
                break
            if attempt == 0:
                log.info("Waiting for another run, which is working on %s", target)
            time.sleep(SECONDS_BETWEEN_TRIES)
        yield


def _acquire(path: Path, target: Path) -> IO[bytes]:
    """Return the lock file, open and locked."""
    while True:
        file = _open(path)
        if not _try_lock(file, target):
            with file:
                file.seek(0)
                holder = file.read().decode(errors="replace") or "a process that has just started"
            raise InUseError(
                f"{target} is being written by {holder}. Wait for it, stop it, or choose another "
                "output folder."
            )
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()  # its last holder removed it after we had opened it


def _open(path: Path) -> IO[bytes]:
    try:
        return path.open("a+b", buffering=0)
    except PermissionError:
        with suppress(FileNotFoundError):  # another user's file can be locked, though not written
            return path.open("rb", buffering=0)
        raise


def _try_lock(file: IO[bytes], target: Path) -> bool:
    """Return False if someone else holds the lock. A file system without locks gets a warning."""
    try:
        return lock_descriptor(file.fileno(), blocking=False)
    except OSError as error:
        log.warning("%s cannot be locked (%s): let no other run write it", target, error)
        return True


def _write_holder(file: IO[bytes]) -> None:
    since = time.strftime("%Y-%m-%d %H:%M:%S %Z")
    with suppress(OSError):  # a full disk is for the folder's writer to report
        file.truncate(0)
        file.write(f"process {os.getpid()} on {socket.gethostname()}, since {since}".encode())

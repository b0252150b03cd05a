"""What work that is cut into shards needs, whether threads or a flow's tasks run them."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from kgeflow.runtime import linux
from kgeflow.runtime.blas import limit_blas_threads
from kgeflow.runtime.progress import Progress

Opened = TypeVar("Opened")

_OPENED: WeakKeyDictionary[Hashable, Any] = WeakKeyDictionary()


def open_once(job: Hashable, open_job: Callable[[], Opened]) -> Opened:
    """Let a job's shards in this process share what they open. It is dropped when the job is.

    A job is plain data, since an opened model cannot be sent to another process.
    """
    opened: Opened = _OPENED.get(job) or _OPENED.setdefault(job, open_job())
    return opened


def close(job: Hashable) -> None:
    """Drop what a job has opened in this process now. Prefect keeps a task's arguments for long."""
    _OPENED.pop(job, None)
    gc.collect()
    linux.release_free_memory()


class ShardMonitor:
    """Shows the progress of the shards that run in this process, and tells them when to give up."""

    def __init__(self, title: str, total: int, unit: str, is_shown: bool = True) -> None:
        self._start_progress = partial(Progress, title, total, unit, is_shown=is_shown)
        self._progress = Progress(title, total, unit, is_shown=False)  # until `running`
        self._cancelled = threading.Event()

    @contextmanager
    def running(self, shards: int) -> Iterator[None]:
        """Start the shards and wait for them in this block. Those left at its end are cancelled."""
        self._progress = self._start_progress()
        with self._progress, limit_blas_threads(shards):
            try:
                yield
            finally:
                self._cancelled.set()

    def advance(self, amount: int) -> None:
        self._progress.advance(amount)

    def stop_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise CancelledError

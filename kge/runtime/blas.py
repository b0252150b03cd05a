"""Limiting BLAS's threads while several of kgeflow's own threads call it."""

import threading
from contextlib import AbstractContextManager, ExitStack, nullcontext

from threadpoolctl import threadpool_limits


class _OneBlasThread:
    """Holds BLAS to one thread for as long as any thread is inside its `with` block.

    BLAS has one thread count for the whole process, so the last to leave restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit.enter_context(threadpool_limits(1, user_api="blas"))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.close()


_ONE_BLAS_THREAD = _OneBlasThread()


def limit_blas_threads(shards: int) -> AbstractContextManager[None]:
    """Keep BLAS from starting a thread for each core under each of several shards."""
    return _ONE_BLAS_THREAD if shards > 1 else nullcontext()

"""Giving a fit's workers their requests, and never waiting for one without bound."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from typing import Any, Self

from kgeflow.io.folders import Json
from kgeflow.settings.schema import TrainSettings
from kgeflow.training import rpc
from kgeflow.training.executor import WorkerError
from kgeflow.training.local.processes import WorkerPool, WorkerProcess
from kgeflow.training.local.shared_memory import Handle
from kgeflow.training.status import WorkerStatusTable
from kgeflow.training.worker import WorkerSpec

POLL_SECONDS = 0.2
# How long a halted worker may go without a heartbeat while it finishes its updates.
SECONDS_TO_FLUSH = 10
SECONDS_TO_FLUSH_IF_COMPILING = 60


class Supervisor:
    """Has processes work on one fit during a `with` block. A failure raises `WorkerError`.

    They come from a pool, and go back to it unless the block fails.
    """

    def __init__(
        self,
        specs: Sequence[WorkerSpec],
        arrays: Mapping[str, Handle],
        status: WorkerStatusTable,
        settings: TrainSettings,
        pool: WorkerPool,
    ) -> None:
        self._pool = pool
        self._status = status
        self._stall_seconds = settings.stall_seconds
        self._workers: list[WorkerProcess] = []
        status.reset_for_new_workers()
        with ExitStack() as started:
            for spec in specs:
                worker = pool.take(settings.threads)
                started.callback(worker.stop)
                worker.assign(spec, arrays, status[spec.index])
                self._workers.append(worker)
            self._started = started.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Let the updates that are under way end, so that the tables hold whole steps."""
        with self._started:
            self._status.halt()
            try:
                self._wait_for_pending_updates()
            except (KeyboardInterrupt, SystemExit):
                if isinstance(error, WorkerError):  # the same signal reached a worker first
                    self._wait_for_pending_updates()
                raise
            if error is None:
                self._release_workers()

    def call(self, requests: Mapping[int, Json], on_progress: Callable[[], None]) -> list[Any]:
        """Send each worker its request, and wait for all the results.

        Workers never wait for each other, only for the supervisor, so they cannot deadlock.
        """
        for index, request in requests.items():
            self._workers[index].send(request)
        results: dict[int, Any] = {}
        checked_at = time.monotonic()
        while len(results) < len(requests):
            results |= self._poll()
            on_progress()
            # A longer gap means that we were suspended, and perhaps the workers with us.
            elapsed = min(time.monotonic() - checked_at, 2 * POLL_SECONDS)
            checked_at = time.monotonic()
            for index in requests.keys() - results.keys():
                self._workers[index].check_progress(elapsed, self._stall_seconds)
        return [results[index] for index in requests]

    def _release_workers(self) -> None:
        """Have them unmap the fit's arrays, and keep them alive for another."""
        with suppress(WorkerError):  # the fit is over, so it has lost nothing
            self.call(dict.fromkeys(range(len(self._workers)), rpc.RELEASE), lambda: None)
            self._started.pop_all()
            for worker in self._workers:
                del worker.status
                self._pool.put_back(worker)

    def _poll(self) -> dict[int, Any]:
        """The results that have come, by worker. Idle workers are polled too: they may die."""
        ready = wait([worker.connection for worker in self._workers], POLL_SECONDS)
        results = {}
        for worker in self._workers:
            if worker.connection in ready and (reply := worker.receive()):
                results[worker.index] = rpc.result_of(reply)
        return results

    def _wait_for_pending_updates(self) -> None:
        last_beats = None
        last_beat_at = time.monotonic()
        while pending := [each.status for each in self._workers if each.has_pending_update]:
            beats = sum(status.beats for status in pending)
            if beats != last_beats:
                last_beats = beats
                last_beat_at = time.monotonic()
            timeout = min(SECONDS_TO_FLUSH, self._stall_seconds)
            if any(status.is_loading for status in pending):
                timeout = SECONDS_TO_FLUSH_IF_COMPILING
            if time.monotonic() > last_beat_at + timeout:
                return
            time.sleep(0.002)

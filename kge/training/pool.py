"""The parent's side of the workers: commanding them, and never waiting for one without bound."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from multiprocessing.connection import wait
from typing import Any, Self

from kgeflow.evaluation.metrics import Metrics, RankSums
from kgeflow.settings.schema import TrainSettings
from kgeflow.training.ledger import Ledger
from kgeflow.training.messages import Job
from kgeflow.training.process import WorkerError, WorkerProcess

SECONDS_BETWEEN_LOOKS = 0.2
SECONDS_TO_SETTLE, SECONDS_TO_COMPILE = 10, 60  # since the last heartbeat


class WorkerPool:
    """Workers that live as long as the `with` block."""

    def __init__(self, jobs: Sequence[Job], ledger: Ledger, settings: TrainSettings) -> None:
        self._ledger, self._stall_seconds = ledger, settings.stall_seconds
        self._workers: list[WorkerProcess] = []
        ledger.expect_new_workers()
        with ExitStack() as started:
            for job in jobs:
                self._workers.append(WorkerProcess(job, settings.threads, ledger))
                started.callback(self._workers[-1].stop)
            self._started = started.pop_all()

    def __enter__(self) -> Self:
        """The first worker compiles the kernels, and the others find them in the cache."""
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._call("warm_up", {0: ()})
            self._call("warm_up", dict.fromkeys(range(1, len(self._workers)), ()))
            on_failure.pop_all()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Workers may end their updates and hand in their rows, so the tables have whole steps."""
        with self._started:
            self._ledger.halt()
            try:
                self._let_settle()
            except (KeyboardInterrupt, SystemExit):
                if isinstance(error, WorkerError):  # one signal to all, which a worker heard first
                    self._let_settle()
                raise

    def train(
        self,
        steps: Sequence[int],
        seconds: float | None,
        rate_factor: float,
        meanwhile: Callable[[], None],
    ) -> None:
        orders = {worker: (share, seconds, rate_factor) for worker, share in enumerate(steps)}
        self._call("train", orders, meanwhile)

    def validate(self) -> Metrics:
        """The workers rank a stretch of the sample each, while the tables stand still."""
        results = self._call("validate", dict.fromkeys(range(len(self._workers)), ()))
        return sum((RankSums(*sums) for sums in results), RankSums()).metrics()

    def _call(
        self,
        method: str,
        arguments: Mapping[int, Sequence[object]],
        meanwhile: Callable[[], None] = lambda: None,
    ) -> list[Any]:
        """Call a method of `Duties` in the workers that `arguments` names, and wait for them all.

        Workers never wait for each other, only for the parent, so they cannot deadlock.
        """
        for index, values in arguments.items():
            self._workers[index].send({"method": method, "arguments": values})
        results: dict[int, Any] = {}
        looked = time.monotonic()
        while len(results) < len(arguments):
            results |= self._listen()
            meanwhile()
            # A longer gap means that we were suspended, and perhaps the workers with us.
            elapsed = min(time.monotonic() - looked, 2 * SECONDS_BETWEEN_LOOKS)
            looked = time.monotonic()
            for index in arguments.keys() - results.keys():
                self._workers[index].check_progress(elapsed, self._stall_seconds)
        return [results[index] for index in arguments]

    def _let_settle(self) -> None:
        heard, since = None, time.monotonic()
        while unsettled := [worker.index for worker in self._workers if worker.is_unsettled]:
            if (beats := sum(map(self._ledger.beats, unsettled))) != heard:
                heard, since = beats, time.monotonic()
            patience = min(SECONDS_TO_SETTLE, self._stall_seconds)
            if any(map(self._ledger.is_loading, unsettled)):
                patience = SECONDS_TO_COMPILE
            if time.monotonic() > since + patience:
                return
            time.sleep(0.002)

    def _listen(self) -> dict[int, Any]:
        """The results that have come, by worker. The idle are heard too, since they may die."""
        ready = wait([worker.connection for worker in self._workers], SECONDS_BETWEEN_LOOKS)
        heard = {w.index: w.receive() for w in self._workers if w.connection in ready}
        return {index: message["result"] for index, message in heard.items() if "result" in message}

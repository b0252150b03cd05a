"""A worker process: `python -m kgeflow.training.worker DESCRIPTOR`.

It obeys JSON commands from its parent, one at a time, and talks to nobody else. It shares no lock
with other workers, since one that is killed would never release it.
"""

import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import astuple, replace
from multiprocessing.connection import Connection
from queue import SimpleQueue

import numpy as np

from kgeflow.errors import KgeflowError
from kgeflow.evaluation.metrics import RankSums
from kgeflow.evaluation.queries import Queries
from kgeflow.evaluation.ranking import Ranker
from kgeflow.settings.schema import Settings
from kgeflow.storage import Json
from kgeflow.training.backend import Backend, Stopwatch
from kgeflow.training.messages import Job, Work, receive, send, steps_per_point
from kgeflow.training.numba_backend import NumbaBackend
from kgeflow.training.sampler import Part, Sampler
from kgeflow.training.schedule import rate_at
from kgeflow.training.shared import Handle
from kgeflow.training.tables import Allocator, Tables, embeddings, lay_out, scorer_for

SECONDS_BETWEEN_REPORTS = 0.5


class Worker:
    def __init__(self, job: Job, report: Callable[[Work], None]) -> None:
        self._job, self._report = job, report
        self._arrays = {name: Handle(*handle).map() for name, handle in job.arrays.items()}
        self._settings = Settings.model_validate(job.settings)
        self._scorer = scorer_for(self._settings, job.relation_count)
        self._tables = self._lay_out(
            len(self._arrays["entity"]), lambda name, _: self._arrays[name]
        )
        self._backend = self._backend_on(self._tables)
        whole = Part._make(self._arrays.get(f"train.{name}") for name in Part._fields)
        part = whole.subset(slice(*job.part))
        self._sampler = Sampler(part, self._scorer, self._settings, job.index)
        self._step = 0

    def warm_up(self) -> None:
        """Compile or load the kernels, by a step on throwaway tables."""
        backend = self._backend_on(self._lay_out(1, lambda _, shape: np.zeros(shape, np.float32)))
        sampler = replace(self._sampler, part=self._sampler.part.stand_in())
        backend.update(backend.gradients(sampler.batch(0), Stopwatch()), 0.0)

    def train(self, steps: int, seconds: float | None, rate_factor: float) -> None:
        """Take `steps` further steps, or as many as there is time for."""
        stop = self._step + steps
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        while self._step < stop and time.monotonic() < deadline:
            report_at = min(stop, self._step + steps_per_point(self._job.steps))
            report_by = min(deadline, time.monotonic() + SECONDS_BETWEEN_REPORTS)
            self._train_until(report_at, report_by, rate_factor)

    def validate(self, start: int, stop: int) -> tuple[int, ...]:
        """The `RankSums` of a stretch of the validation sample."""
        sample = Queries(*(self._arrays[f"validation.{name}"] for name in Queries._fields))
        ranker = Ranker(self._scorer, embeddings(self._tables))
        ranks = ranker.ranks(sample.subset(slice(start, stop)), self._sampler.part.entities)
        return astuple(RankSums.of(ranks))

    def _train_until(self, stop: int, deadline: float, rate_factor: float) -> None:
        train = self._settings.train
        first, triples, loss, watch = self._step, 0, 0.0, Stopwatch()
        while True:
            batch = self._sampler.batch(self._step)
            gradients = self._backend.gradients(batch, watch)
            rate = rate_factor * rate_at(self._step / self._job.steps, train)
            self._backend.update(gradients, rate)
            watch.lap("update")
            self._step += 1
            triples += len(batch)
            loss += gradients.loss
            if self._step == stop or time.monotonic() >= deadline:
                break
        self._report(Work(self._step - first, triples, loss, watch.seconds))

    def _lay_out(self, entities: int, array: Allocator) -> Tables:
        return lay_out(self._scorer, entities, self._settings, array)

    def _backend_on(self, tables: Tables) -> Backend:
        if self._settings.train.backend == "torch":
            from kgeflow.training.torch_backend import TorchBackend  # torch is slow to import

            return TorchBackend(tables, self._scorer, self._settings)
        return NumbaBackend(tables, self._scorer, self._settings)


def main() -> None:
    parent = Connection(int(sys.argv[1]))
    commands: SimpleQueue[Json] = SimpleQueue()
    threading.Thread(target=_listen, args=(parent, commands), daemon=True).start()
    try:
        worker = Worker(Job(**commands.get()), lambda work: send(parent, {"work": vars(work)}))
        while True:
            command = commands.get()
            send(parent, {"result": getattr(worker, command["method"])(*command["arguments"])})
    except Exception as error:
        cause = (
            str(error) if isinstance(error, KgeflowError) else f"{type(error).__name__}: {error}"
        )
        traceback.print_exc()
        send(parent, {"error": cause})
        sys.exit(1)


def _listen(parent: Connection, commands: SimpleQueue[Json]) -> None:
    """Pass on commands, and end the process when the parent is gone, even in mid-step."""
    try:
        while True:
            commands.put(receive(parent))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()

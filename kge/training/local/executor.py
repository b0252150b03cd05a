"""The executors whose workers share the tables in this machine's memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from threadpoolctl import threadpool_limits

from kgeflow.errors import InputError
from kgeflow.evaluation.metrics import Metrics, RankSums
from kgeflow.io.folders import Json
from kgeflow.training import rpc
from kgeflow.training.buckets.worker import worker_class
from kgeflow.training.executor import EmbeddingTables, Executor
from kgeflow.training.loading import load_train_data, load_validation_sample
from kgeflow.training.local.processes import WorkerPool
from kgeflow.training.local.shared_memory import SharedArrays
from kgeflow.training.local.supervisor import Supervisor
from kgeflow.training.planning.plan import TrainingPlan
from kgeflow.training.status import WIDTH, WorkerStatusTable
from kgeflow.training.tables import Tables, all_rows, allocate_tables
from kgeflow.training.worker import WorkerSpec


class LocalExecutor(Executor):
    """The default: each worker is a process, and the tables and triples are in shared memory."""

    tables: EmbeddingTables

    def __init__(
        self,
        plan: TrainingPlan,
        folder: Path,
        steps_done: Sequence[int] = (),
        pool: WorkerPool | None = None,
    ) -> None:
        """With a `pool`, it shares its processes with earlier and later fits."""
        super().__init__(plan, folder, steps_done)
        self._pool = pool

    def __enter__(self) -> Self:
        train = self.plan.settings.train
        if train.is_sharded:
            raise InputError(
                "Setting train.tables can be 'sharded' only under torchrun, with two ranks or "
                "more. Start the command with torchrun, or leave the setting unset."
            )
        is_mapped_whole = train.tables == "disk" and not train.is_bucketed
        self._shared = SharedArrays(self.folder, on_disk=is_mapped_whole)
        self._opened = ExitStack()
        self._opened.callback(self._shared.close)
        with ExitStack() as on_failure:
            on_failure.push(self._opened)
            self._allocate()
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        del self.tables  # unmaps them now, before a further trial allocates its own
        self._opened.close()

    @contextmanager
    def workers(self) -> Iterator[None]:
        specs = self._worker_specs()
        settings = self.plan.settings.train
        pool = self._pool or self._opened.enter_context(WorkerPool())
        handles = self._shared.handles
        with Supervisor(specs, handles, self.status, settings, pool) as self._supervisor:
            # The first worker compiles the kernels, and the others find them in the cache.
            for group in ([0], range(1, len(specs))):
                self._call_workers(dict.fromkeys(group, rpc.request("warm_up")), lambda: None)
            yield

    def train(
        self,
        steps: Sequence[int],
        seconds: float,
        lr_factor: float,
        on_progress: Callable[[], None],
    ) -> None:
        requests = [rpc.request("train", own, seconds, lr_factor) for own in steps]
        self._call_workers(dict(enumerate(requests)), on_progress)

    def validate(self) -> Metrics:
        workers = range(self.plan.settings.train.workers)
        results = self._call_workers(dict.fromkeys(workers, rpc.request("validate")), lambda: None)
        return sum((RankSums(*sums) for sums in results), RankSums()).metrics()

    def _call_workers(
        self, requests: Mapping[int, Json], on_progress: Callable[[], None]
    ) -> list[Any]:
        """Call a method of `Worker` in each worker that has a request, and list the results."""
        return self._supervisor.call(requests, on_progress)

    def _call_tables(self, method: str, *arguments: object) -> list[Any]:
        return [getattr(self.tables, method)(*arguments)]

    def _allocate(self) -> None:
        plan = self.plan
        tables = self._allocate_tables(len(plan.dataset.entities))
        self.tables = EmbeddingTables(plan, tables, all_rows(tables), self.folder)
        workers = plan.settings.train.workers
        self.status = WorkerStatusTable(self._shared.zeros("status", (workers, WIDTH), np.float64))
        self._share_train_data()
        if plan.settings.train.validate_every:
            self._share("validation", load_validation_sample(plan)._asdict())

    def _allocate_tables(self, entities: int) -> Tables:
        zeros = partial(self._shared.zeros, dtype=np.float32)
        return allocate_tables(self.plan.scorer, entities, self.plan.settings, zeros)

    def _share_train_data(self) -> None:
        def zeros(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
            return self._shared.zeros(f"train.{name}", shape, dtype)

        load_train_data(self.plan, 0, self.plan.graph.train_triples, zeros)

    def _share(self, group: str, arrays: Mapping[str, NDArray[Any] | None]) -> None:
        for name, array in arrays.items():
            if array is not None:
                self._shared.zeros(f"{group}.{name}", array.shape, array.dtype)[...] = array

    def _worker_specs(self) -> list[WorkerSpec]:
        own_relations = self.plan.partition.whole_relations
        return [
            WorkerSpec(
                index=index,
                triples=span,
                own_relations=own_relations[index],
                planned_steps=self.planned_steps[index],
                settings=self.plan.settings.model_dump(),
                entity_count=len(self.plan.dataset.entities),
                relation_count=len(self.plan.dataset.relations),
            )
            for index, span in enumerate(self.plan.partition.spans)
        ]


class InProcessExecutor(LocalExecutor):
    """Runs the workers in the calling thread, one after the other, for tests and debuggers.

    One worker gives the same tables as under `LocalExecutor`. An exception is not recovered from.
    """

    @contextmanager
    def workers(self) -> Iterator[None]:
        arrays = {name: handle.map() for name, handle in self._shared.handles.items()}
        self.status.reset_for_new_workers()
        self._workers = [
            worker_class(spec)(spec, arrays, lambda: self._on_progress())
            for spec in self._worker_specs()
        ]
        try:
            with threadpool_limits(self.plan.settings.train.threads):
                yield
        finally:
            del self._workers

    def _call_workers(
        self, requests: Mapping[int, Json], on_progress: Callable[[], None]
    ) -> list[Any]:
        self._on_progress = on_progress
        results = [rpc.dispatch(self._workers[index], call) for index, call in requests.items()]
        on_progress()
        return results

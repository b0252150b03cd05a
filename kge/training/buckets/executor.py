"""The executor for an entity table on disk, and the choice between it and the one in memory."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from kgeflow.data.partition import apportion
from kgeflow.evaluation.metrics import Metrics
from kgeflow.training import rpc
from kgeflow.training.buckets.buffer import BucketBuffer, map_table
from kgeflow.training.buckets.epoch import Epoch
from kgeflow.training.buckets.layout import BucketLayout
from kgeflow.training.buckets.worker import CANDIDATES_FILE, STATE_FOLDER, Share
from kgeflow.training.loading import NegativeSources
from kgeflow.training.local.executor import LocalExecutor
from kgeflow.training.local.processes import WorkerPool
from kgeflow.training.planning.plan import TrainingPlan
from kgeflow.training.saving import save_array
from kgeflow.training.step.train_data import TrainData
from kgeflow.training.tables import Table, Tables
from kgeflow.training.worker import WorkerSpec

# The methods of `EmbeddingTables` that leave the tables as they are.
READING_METHODS = ("check_finite", "save_best", "save_checkpoint")


def local_executor(
    plan: TrainingPlan, folder: Path, steps_done: Sequence[int], pool: WorkerPool
) -> LocalExecutor:
    """The executor that trains a plan on this machine."""
    kind = BucketExecutor if plan.settings.train.is_bucketed else LocalExecutor
    return kind(plan, folder, steps_done, pool)


class BucketExecutor(LocalExecutor):
    """Keeps the entity table in files, and shares only a buffer of a few buckets with the workers.

    To them, each state of the buffer is a small graph, with its own triples and negatives. All else
    sees the files as whole tables, so a checkpoint is the same as that of a run in memory.
    """

    _buffer: BucketBuffer
    _epoch: Epoch | None = None  # whose triples are in the files
    _written_state: tuple[int, int] | None = None  # the epoch and the state that workers would find

    def train(
        self,
        steps: Sequence[int],
        seconds: float,
        lr_factor: float,
        on_progress: Callable[[], None],
    ) -> None:
        """Stop at the end of a state. The steps go to the workers that have some left in it."""
        epoch, state = self._enter_next_state()
        firsts, stops = epoch.first_steps[state : state + 2].tolist()
        left = [
            max(0, min(stop, planned) - done)
            for stop, planned, done in zip(
                stops, self.planned_steps, self.status.steps, strict=True
            )
        ]
        edges = np.cumsum([0, *epoch.sizes[state]]).tolist()
        requests = {}
        for worker, count in enumerate(apportion(min(sum(steps), sum(left)), left)):
            if count:
                share = Share((edges[worker], edges[worker + 1]), (firsts[worker], stops[worker]))
                requests[worker] = rpc.request("train_in_state", share, count, seconds, lr_factor)
        self._call_workers(requests, on_progress)

    def validate(self) -> Metrics:
        self._buffer.flush()
        return super().validate()

    def _call_tables(self, method: str, *arguments: object) -> list[Any]:
        self._buffer.flush()
        results = super()._call_tables(method, *arguments)
        if method not in READING_METHODS:
            self._buffer.clear()
        return results

    def _enter_next_state(self) -> tuple[Epoch, int]:
        """Get the rows and the triples ready for the worker that is furthest behind."""
        epoch, state = self._find_next_state()
        now = epoch.blocks_by_slot(state)
        later = {
            slot: own for slot, own in epoch.blocks_by_slot(state + 1).items() if slot not in now
        }
        self._buffer.hold(now, later)
        if self._written_state != (epoch.number, state):
            self._written_state = None
            self._write_train_data(epoch, state)
            self._written_state = (epoch.number, state)
        return epoch, state

    def _find_next_state(self) -> tuple[Epoch, int]:
        train = self.plan.settings.train
        sizes = self.plan.partition.sizes
        done = self.status.steps
        epochs = {
            worker: done[worker] // train.steps_per_epoch(sizes[worker], workers=1)
            for worker, planned in enumerate(self.planned_steps)
            if done[worker] < planned
        }
        number = min(epochs.values())
        if self._epoch is None or self._epoch.number != number:
            self._epoch = None  # since its files are about to go
            self._epoch = Epoch(self.plan, self._layout, number, self._scratch / "triples")
        return self._epoch, min(self._epoch.state_of(worker, done[worker]) for worker in epochs)

    def _write_train_data(self, epoch: Epoch, state: int) -> None:
        ids, copies, triples, weights = epoch.read(state)
        arrays = {"triples": triples, **self._negative_sources.among(ids, copies)}
        if self.plan.uses_weights:
            arrays["weights"] = weights
        folder = self._scratch / STATE_FOLDER
        shutil.rmtree(folder, ignore_errors=True)  # so that they need never reach the disk
        folder.mkdir()
        for name, array in arrays.items():
            save_array(folder / f"{name}.npy", np.ascontiguousarray(array))

    def _allocate_tables(self, entities: int) -> Tables:
        """Share the buffer as the workers' entity table, and return the files as the real one."""
        self._scratch = Path(self._opened.enter_context(TemporaryDirectory(dir=self.folder)))
        self._layout = BucketLayout.of(entities, self.plan.settings.train)
        shared = super()._allocate_tables(self._layout.buffer_rows)
        self._buffer = BucketBuffer(self._layout, shared["entity"], self._scratch)
        self._opened.callback(delattr, self, "_buffer")  # which unmaps it
        self._opened.callback(self._buffer.close)
        self._buffer.create_files()
        whole = Table._make(
            map_table(self._scratch, name, entities, array.shape[1])
            for name, array in shared["entity"]._asdict().items()
        )
        return shared | {"entity": whole}

    def _share_train_data(self) -> None:
        """Share only enough to load the kernels with. Each state has its own."""
        active = np.flatnonzero(self.plan.dataset.entities.active)
        save_array(self._scratch / CANDIDATES_FILE, active)
        self._negative_sources = NegativeSources(self.plan)
        data = TrainData(np.zeros((1, 3), np.int32), **self._negative_sources.among(active[:1]))
        self._share("train", data._asdict())

    def _worker_specs(self) -> list[WorkerSpec]:
        return [replace(spec, folder=str(self._scratch)) for spec in super()._worker_specs()]

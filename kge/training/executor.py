"""The `Executor`, which holds a fit's tables and has steps taken on them for the `Trainer`."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from kgeflow.arrays import Floats, Ints, first_non_finite_row, scan_rows
from kgeflow.errors import DivergedError, TrainingError
from kgeflow.evaluation.metrics import Metrics
from kgeflow.optimizers import reset_state
from kgeflow.training.checkpoint import Checkpoint, checksums_of
from kgeflow.training.planning.plan import TrainingPlan
from kgeflow.training.planning.schedule import steps_by_worker
from kgeflow.training.saving import save_array
from kgeflow.training.status import WorkerStatusTable
from kgeflow.training.tables import Tables, initialize_tables


class WorkerError(TrainingError):
    """A worker died, stalled or raised an error. New workers may do better."""


class Executor(ABC):
    """Holds one fit's tables for the length of a `with` block, and has workers train them.

    `LocalExecutor` uses processes on this machine, `ShardedExecutor` torchrun's ranks, and
    `InProcessExecutor` the calling thread. `BucketExecutor` is a local one for a table on disk.
    """

    status: WorkerStatusTable  # from the start of the block on

    def __init__(self, plan: TrainingPlan, folder: Path, steps_done: Sequence[int] = ()) -> None:
        """`folder` is where the model is being written. `steps_done` is by worker, if resumed."""
        self.plan = plan
        self.folder = folder
        self.planned_steps = steps_by_worker(plan.settings.train, plan.partition.sizes, steps_done)

    @abstractmethod
    def __enter__(self) -> Self:
        """Allocate the tables, and load the triples."""

    @abstractmethod
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Free the tables."""

    @abstractmethod
    def workers(self) -> AbstractContextManager[object]:
        """A block in which `train` and `validate` may be called. If it fails, its workers end."""

    @abstractmethod
    def train(
        self,
        steps: Sequence[int],
        seconds: float,
        lr_factor: float,
        on_progress: Callable[[], None],
    ) -> None:
        """Have each worker take its further `steps`. They may stop early, as after `seconds`."""

    @abstractmethod
    def validate(self) -> Metrics:
        """Rank the validation sample with the present tables."""

    @abstractmethod
    def _call_tables(self, method: str, *arguments: object) -> list[Any]:
        """Call a method of `EmbeddingTables` in each process that has one, and list the results."""

    # `EmbeddingTables` explains the rest. No worker may be training while they run.

    def initialize_tables(self) -> None:
        self._call_tables("initialize")

    def warm_start_optimizer(self, measured_triples: int) -> None:
        self._call_tables("warm_start_optimizer", measured_triples)

    def reset_optimizer(self) -> None:
        self._call_tables("reset_optimizer")

    def check_finite(self, step: int) -> None:
        self._call_tables("check_finite", step)

    def save_best(self) -> None:
        self._call_tables("save_best")

    def save_checkpoint(self, folder: Path, with_best: bool) -> dict[str, int]:
        by_process = self._call_tables("save_checkpoint", str(folder), with_best)
        return {file: checksum for own in by_process for file, checksum in own.items()}

    def load_checkpoint(self, folder: Path, with_best: bool) -> None:
        self._call_tables("load_checkpoint", str(folder), with_best)


ExecutorFactory = Callable[[TrainingPlan, Path, Sequence[int]], Executor]


@dataclass(frozen=True)
class EmbeddingTables:
    """The rows that this process holds, and all that is done to them between steps.

    A table may be a mapped file that is larger than memory, so each is walked a block at a time.
    """

    plan: TrainingPlan
    tables: Tables
    held: Mapping[str, Ints]  # by table: the ids of its rows here, rising
    folder: Path  # where the model is being written
    suffix: str = ".npy"  # of this process's files
    all_reduce: Callable[[float], float] = float  # sums a number over the processes

    def initialize(self) -> None:
        """Start from random rows, or from those of the warm start's model."""
        dataset = self.plan.dataset
        entities = len(dataset.entities)
        initialize_tables(self.tables, self.held, entities, self.plan.scorer, self.plan.settings)
        # No step will reach an inactive row. As zeros, it is known to mean nothing.
        for name, labels in {"entity": dataset.entities, "relation": dataset.relations}.items():
            is_inactive = np.isin(self.held[name], np.flatnonzero(~labels.active))
            rows = self.tables[name].rows
            for block in scan_rows(rows):
                rows[block][is_inactive[block]] = 0
        if source := self.plan.warm_start:
            for name, table in self.tables.items():
                source.copy_rows(name, self.held[name], into=table.rows)
        self.reset_optimizer()

    def warm_start_optimizer(self, measured_triples: int) -> None:
        """Turn the state that the measuring steps left into that of a run which had trained on."""
        source = self.plan.warm_start
        assert source
        for name, table in self.tables.items():
            history = source.history(
                name, self.held[name], self.plan.length_share, measured_triples, self.all_reduce
            )
            self.plan.settings.optimizer.warm_start(table.state, history)

    def reset_optimizer(self) -> None:
        for table in self.tables.values():
            reset_state(table.state)

    def check_finite(self, step: int) -> None:
        for name, table in self.tables.items():
            if first_non_finite_row(table.rows) is not None:
                raise diverged(f"the {name} table", step)

    def save_best(self) -> None:
        """Write the present rows into the model's folder, as the best so far."""
        for name, table in self.tables.items():
            save_array(self.folder / f"{name}{self.suffix}", table.rows)

    def save_checkpoint(self, checkpoint: str, with_best: bool) -> dict[str, int]:
        """Write the rows, their state and perhaps the best rows. Return each file's checksum."""
        written = []
        for name, array in self._arrays_by_file().items():
            written.append(Path(checkpoint, name))
            save_array(written[-1], array)
        if with_best:
            for name in self._model_files():
                written.append(Path(checkpoint, f"best.{name}"))
                shutil.copyfile(self.folder / name, written[-1])
        return checksums_of(written)

    def load_checkpoint(self, checkpoint: str, with_best: bool) -> None:
        saved = Checkpoint.open(Path(checkpoint))
        for name, array in self._arrays_by_file().items():
            saved.read_into(name, array)
        if with_best:
            for name in self._model_files():
                shutil.copyfile(saved.path / f"best.{name}", self.folder / name)

    def _model_files(self) -> list[str]:
        return [f"{name}{self.suffix}" for name in self.tables]

    def _arrays_by_file(self) -> dict[str, Floats]:
        arrays = {}
        for name, table in self.tables.items():
            arrays[f"{name}{self.suffix}"] = table.rows
            arrays[f"{name}.state{self.suffix}"] = table.state
        return arrays


def diverged(what: str, step: int) -> DivergedError:
    return DivergedError(
        f"Training diverged: {what} is not finite after {step:,} steps. "
        "Lower train.lr or model.init_scale, or raise regularizer.weight."
    )

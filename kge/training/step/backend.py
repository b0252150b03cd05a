"""A back end computes a batch's gradients and applies them. This is what the two have in common."""

import gc
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Ints
from kgeflow.kernels.twins import FUSED_OPTIMIZERS
from kgeflow.models.algebra import Array
from kgeflow.models.comparators import DOT
from kgeflow.models.definitions import PROJECTION
from kgeflow.models.numbers import Numbers
from kgeflow.models.scorer import Scorer, Side
from kgeflow.settings.schema import Settings
from kgeflow.training.status import WorkerStatus
from kgeflow.training.step.batch_rows import BatchRows
from kgeflow.training.step.sampler import Batch, Sampler
from kgeflow.training.tables import Tables, allocate_tables


class RowGradients(NamedTuple):
    """A sparse gradient of one table: values[i] belongs to the row ids[i]."""

    ids: Ints
    values: Array  # [len(ids), width]
    summed_slots: int = 0  # as in `BatchRows`: so many are applied before the rest


class Gradients(NamedTuple):
    """A batch's loss, and its gradient in each table."""

    loss: Array  # the three numbers of a `Loss`
    tables: dict[str, RowGradients]  # of the total loss × the batch's unit weight


class Placement(NamedTuple):
    """Where a worker computes, and what it may keep there."""

    device: str
    residents: dict[str, Ints]  # by table: the rows that stay on the device, in rising order
    triples: int  # in the worker's part, which limits the size of a batch


@dataclass(eq=False)
class Backend(ABC):
    """Takes training steps on `tables`, and counts them in `status`."""

    tables: Tables
    entities: int  # in the whole graph, of which `tables` may hold only some
    scorer: Scorer
    settings: Settings
    status: WorkerStatus

    @abstractmethod
    def gradients(self, batch: Batch, rows: BatchRows | None = None) -> Gradients:
        """Run the forward and the backward pass. The result is valid until the next call."""

    @abstractmethod
    def step(self, batch: Batch, lr: float) -> None:
        """Compute the gradients and apply them. Raise `Halted` if the supervisor has said so."""

    @abstractmethod
    def flush(self) -> None:
        """Make sure that every step so far is in the tables, and is counted."""

    def _batch_rows(self, batch: Batch) -> BatchRows:
        return BatchRows.of(batch, self.entities, self.scorer, self.settings)


def make_backend(
    tables: Tables,
    entities: int,
    scorer: Scorer,
    settings: Settings,
    status: WorkerStatus,
    placement: Placement,
) -> Backend:
    """Set up the back end that `train.backend` names. Only that one is imported."""
    if settings.train.backend == "numba":
        from kgeflow.training.step.numba_backend import NumbaBackend

        return NumbaBackend(tables, entities, scorer, settings, status)
    from kgeflow.training.step.torch_backend import TorchBackend

    return TorchBackend(tables, entities, scorer, settings, status, placement)


def warm_up(sampler: Sampler, placement: Placement) -> None:
    """Compile or load the kernels, by taking a step on throwaway tables with one entity."""
    scorer = sampler.scorer
    settings = sampler.settings
    tables = allocate_tables(scorer, 1, settings)
    residents = placement.residents | {"entity": placement.residents["entity"][:1]}
    placement = Placement(placement.device, residents, triples=1)
    batch = replace(sampler, data=sampler.data.dummy()).batch(0)
    make_backend(tables, 1, scorer, settings, WorkerStatus(), placement).step(batch, 0.0)
    gc.collect()  # that back end refers to itself, and holds memory on the device


def optimizer_step(
    tables: Tables,
    gradients: dict[str, RowGradients],
    lr: float,
    scorer: Scorer,
    settings: Settings,
) -> None:
    """Update rows in host memory, by the optimiser's kernel if it has one."""
    optimizer = settings.optimizer
    update = FUSED_OPTIMIZERS.get(optimizer.name, optimizer.update)
    for name, (ids, values, summed_slots) in gradients.items():
        table_lr = lr * lr_share(name, scorer, settings)
        for slots in (slice(summed_slots), slice(summed_slots, None)):
            if len(ids[slots]):
                update(*tables[name], ids[slots], values[slots], table_lr)


def lr_share(table: str, scorer: Scorer, settings: Settings) -> float:
    """The share of the learning rate at which a table learns. Matrices have their own."""
    has_matrices = scorer.definition.relations is Numbers.MATRIX
    is_matrix = table == PROJECTION.table or (table == "relation" and has_matrices)
    return settings.train.matrix_lr_share if is_matrix else 1.0


def scores_in_bfloat16(scorer: Scorer, settings: Settings) -> bool:
    """Whether negatives are scored in bf16. A distance never is: it would cancel to noise."""
    return settings.train.precision == "bf16" and scorer.comparator is DOT


def resident_rows(
    scorer: Scorer, settings: Settings, entities: int, own_relations: Sequence[int]
) -> dict[str, Ints]:
    """The rows that a worker may keep on its device: those that no other worker touches."""
    shapes = scorer.table_shapes(entities)
    residents: dict[str, Ints] = dict.fromkeys(shapes, np.empty(0, np.int64))
    if settings.train.is_sharded:  # other ranks ask for its rows in host memory
        return residents
    if settings.train.workers == 1:
        for name, (rows, _) in shapes.items():
            if name != "entity" or settings.train.tables == "device":
                residents[name] = np.arange(rows)
    elif not (settings.touches_every_row or settings.loss.relation_weight):
        own = np.array(own_relations, np.int64)
        residents["relation"] = np.unique([scorer.relation_rows(own, side) for side in Side])
        if scorer.definition.transform and scorer.groups_by_relation:
            residents[scorer.definition.transform.table] = residents["relation"]
    return residents

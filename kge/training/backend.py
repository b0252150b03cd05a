"""What a back end is: gradients for the rows that a batch touched, and their update."""

import time
from typing import NamedTuple, Protocol

import numpy as np

from kgeflow.arrays import Ints
from kgeflow.kernels.rows import assign_slots
from kgeflow.models.algebra import Array
from kgeflow.training.sampler import Batch

PHASES = ("sample", "forward", "backward", "update")


class Stopwatch:
    """Charges the time since the last lap to a phase."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self._last = time.perf_counter()

    def lap(self, phase: str) -> None:
        now = time.perf_counter()
        self.seconds[phase] += now - self._last
        self._last = now


class Touched(NamedTuple):
    """A batch's distinct rows, and the slot among them of each id that the batch names."""

    entities: Ints
    anchor_slots: Ints
    answer_slots: Ints
    negative_slots: Ints
    relations: Ints
    relation_slots: Ints

    @classmethod
    def by(cls, batch: Batch) -> "Touched":
        named = np.concatenate([batch.anchors, batch.answers, batch.negatives.ravel()])
        entities, slots = assign_slots(named)
        anchors, answers, negatives = np.split(slots, [len(batch), 2 * len(batch)])
        relations, relation_slots = assign_slots(batch.relations)
        negatives = negatives.reshape(batch.negatives.shape)
        return cls(entities, anchors, answers, negatives, relations, relation_slots)


class RowGradients(NamedTuple):
    ids: Ints  # distinct
    values: Array  # [len(ids), width]


class Gradients(NamedTuple):
    loss: float  # summed over the batch's triples, with the penalty
    tables: dict[str, RowGradients]  # of `loss` × the batch's weight


class Backend(Protocol):
    def gradients(self, batch: Batch, watch: Stopwatch) -> Gradients:
        """The result is valid until the next call."""

    def update(self, gradients: Gradients, rate: float) -> None: ...

"""What a back end is: gradients for the rows that a batch touched, and their update."""

import time
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from kgeflow.arrays import Ints
from kgeflow.models.algebra import Array
from kgeflow.models.comparators import DOT
from kgeflow.models.definitions import PROJECTION, Numbers
from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import Settings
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


def scores_in_bfloat16(scorer: Scorer, settings: Settings) -> bool:
    """Only dot products bear it: a distance is a small difference of large products."""
    return settings.train.precision == "bf16" and scorer.comparator is DOT


class RowGradients(NamedTuple):
    ids: Ints
    values: Array  # [len(ids), width]
    turn: int = 0  # the rows before it are updated first


class Gradients(NamedTuple):
    loss: float  # summed over the batch's triples, with the penalty
    tables: dict[str, RowGradients]  # of `loss` × the batch's unit weight


def updates(
    gradients: Gradients, rate: float, scorer: Scorer, settings: Settings
) -> Iterator[tuple[str, Ints, Array, float]]:
    """The optimiser's calls, in order: a table, its rows, their gradients and the rate."""
    is_matrix = {PROJECTION.table: True, "relation": scorer.definition.relations is Numbers.MATRIX}
    for name, (ids, values, turn) in gradients.tables.items():
        own_rate = rate * (settings.train.matrix_lr_share if is_matrix.get(name) else 1)
        for part in (slice(turn), slice(turn, None)):
            if len(ids[part]):
                yield name, ids[part], values[part], own_rate


class Backend(Protocol):
    def gradients(self, batch: Batch, watch: Stopwatch) -> Gradients:
        """The result is valid until the next call."""

    def update(self, gradients: Gradients, rate: float) -> None: ...

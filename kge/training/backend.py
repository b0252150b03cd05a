"""What a back end is: gradients for the rows that a batch touched, and their update."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from kgeflow.arrays import Ints
from kgeflow.models.algebra import Array
from kgeflow.models.comparators import DOT
from kgeflow.models.definitions import PROJECTION, Numbers
from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import Settings
from kgeflow.training.ledger import Stopwatch
from kgeflow.training.sampler import Batch

FLOATS_PER_SLICE = 2**20  # of scores, or of queries
MOST_FLOATS_SEEN = 2**25  # of entities through a lens


def positives_per_slice(scorer: Scorer, settings: Settings, entities: int) -> int:
    """At most, in the fused back end."""
    negatives, width = settings.negatives, scorer.vector_dim
    count = negatives.count + negatives.from_batch
    rivals = 2 * scorer.relation_count if settings.loss.relation_weight else 0
    size = FLOATS_PER_SLICE // max(count, rivals, width)
    if scorer.definition.lens and negatives.chunk == 1 and entities * width > MOST_FLOATS_SEEN:
        size = min(size, MOST_FLOATS_SEEN // (count * width))
    return max(1, size)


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

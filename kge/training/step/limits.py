"""How large a step's pieces can be, from the settings alone. The memory estimate uses it too."""

import math

from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import Settings, TrainSettings

FLOATS_PER_SLICE = 2**20  # of scores, or of queries
MAX_TRANSFORMED_FLOATS = 2**25  # of a slice's entities, after the model's transform
MAX_NEGATIVES_HELD = 2**21  # a batch with more draws them again for each slice
MAX_STEPS_PER_SHARDED_ROUND = 64
MAX_IDS_PER_SHARDED_ROUND = 2**20


def negatives_drawn(settings: Settings, batch_size: int) -> int:
    """How many negatives a batch draws in all."""
    return math.ceil(batch_size / settings.negatives.chunk) * settings.negatives.total


def numba_slice_size(scorer: Scorer, settings: Settings, entities: int) -> int:
    """The most positives that the numba back end scores at once."""
    negatives = settings.negatives
    width = scorer.vector_dim
    size = FLOATS_PER_SLICE // max(negatives.total, _candidate_relations(scorer, settings), width)
    transforms_many = negatives.chunk == 1 and entities * width > MAX_TRANSFORMED_FLOATS
    if transforms_many and not scorer.definition.compares_stored_rows:
        size = min(size, MAX_TRANSFORMED_FLOATS // (negatives.total * width))
    return max(1, size)


def torch_floats_per_positive(scorer: Scorer, settings: Settings, is_fused: bool) -> int:
    """What one positive adds to a slice of the torch back end, before autograd's copies."""
    negatives = settings.negatives
    width = scorer.vector_dim
    scores = negatives.total + _candidate_relations(scorer, settings)
    sharing = 1 if scorer.groups_by_relation else negatives.chunk
    rows = sum(row_width for _, row_width in scorer.table_shapes(0).values())
    return scores * (1 if is_fused else width) + negatives.total * width // sharing + rows


def max_slots(scorer: Scorer, settings: Settings, entities: int, triples: int) -> dict[str, int]:
    """The most gradient rows that a step can have in each table, in a part of so many `triples`."""
    batch = min(settings.train.batch_size, triples)
    ends = 3 if settings.negatives.known_false else 2
    uses = {
        "entity": ends * batch + negatives_drawn(settings, batch),
        "relation": batch + _candidate_relations(scorer, settings),
    }
    slots = {}
    for name, (rows, _) in scorer.table_shapes(entities).items():
        if settings.touches_every_row:
            slots[name] = rows
        elif settings.optimizer.is_per_use and name in uses:
            slots[name] = uses[name]
        else:
            slots[name] = min(rows, uses.get(name, batch))
    return slots


def steps_per_sharded_round(settings: Settings) -> int:
    """The most steps in a rank's round, whose batches are all drawn before the first is taken."""
    batch = settings.train.batch_size
    ids = 3 * batch + negatives_drawn(settings, batch)
    return max(1, min(MAX_STEPS_PER_SHARDED_ROUND, MAX_IDS_PER_SHARDED_ROUND // ids))


def prefetch_steps(train: TrainSettings) -> int:
    """How early a rank asks for rows. The rest of the staleness is for the gradients' way back."""
    return math.ceil(train.staleness / 2)


def _candidate_relations(scorer: Scorer, settings: Settings) -> int:
    return 2 * scorer.relation_count if settings.loss.relation_weight else 0

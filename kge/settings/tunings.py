"""What suits each model, before the graph is taken into account.

The figures were chosen on the validation split of FB15k-237, and ComplEx's on several others too.
"""

from typing import NamedTuple

from kgeflow.models.definitions import MODELS


class Tuning(NamedTuple):
    loss: str = "softmax"
    dim: int = 256
    gamma: float = 12
    temperature: float = 1
    regularizer_weight: float = 0.0  # of N3 under softmax, at a sparseness of 1
    lr: float = 0.25  # of Adagrad; where relations are phases, in units of ρ, which is half a turn
    matrix_lr_share: float = 1
    negatives: int = 512  # among 16,000 entities
    batch_size: int = 500
    # A negative's gradient is summed over its chunk, whose queries are alike when a worker has few
    # relations. With chunks of 1,000, that cost `relation` 0.012 MRR on FB15k-237 at 8 workers.
    chunk: int = 125
    length: float = 1  # beside the usual


BILINEAR = Tuning(regularizer_weight=0.05)
DISTANCE = Tuning("logsigmoid", gamma=9, lr=0.05, negatives=64)

TUNINGS = {
    "SimplE": BILINEAR._replace(regularizer_weight=0.025, lr=0.3),
    # A step updates every matrix that it touches, so these two need large batches to be quick.
    "RESCAL": Tuning(dim=128, regularizer_weight=0.02, lr=0.1, negatives=256, batch_size=1000),
    "TransR": DISTANCE._replace(dim=64, matrix_lr_share=0.03, batch_size=2000, chunk=2000),
    "TransE_l1": DISTANCE._replace(lr=0.03),
    "TransE_l2": DISTANCE._replace(gamma=6, temperature=2, lr=0.15, negatives=256),
    "RotatE": DISTANCE._replace(lr=0.55),
    "pRotatE": DISTANCE._replace(dim=128, lr=0.3),
}


def tuning_of(model: str) -> Tuning:
    """A model that has none of its own gets that of its kind."""
    return TUNINGS.get(model, DISTANCE if MODELS[model].comparator.is_distance else BILINEAR)

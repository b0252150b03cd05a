"""The default settings of each model, which `derived` then adapts to the graph.

The figures were chosen on the validation split of FB15k-237, and ComplEx's on several others too.
"""

from typing import NamedTuple

from kgeflow.settings.installed_models import find_model


class ModelDefaults(NamedTuple):
    """Where the derivation of one model's settings starts."""

    loss: str = "softmax"
    dim: int = 256
    gamma: float = 12
    temperature: float = 1  # of self-adversarial sampling
    regularizer_weight: float = 0.0  # of N3 under softmax, at a sparseness of 1
    lr: float = 0.25  # of Adagrad
    is_lr_in_ranges: bool = False  # whether `lr` is in units of ρ, the range of the first values
    length_factor: float = 1  # of the epochs that the graph calls for
    matrix_lr_share: float = 1
    negatives: int = 512  # for a graph of 16,000 entities
    sampler: str = "uniform"  # if the graph is large enough
    batch_size: int = 500  # for a large graph
    # A negative's gradient is summed over its chunk, whose queries are alike when a worker has few
    # relations. With chunks of 1,000, that cost `relation` 0.012 MRR on FB15k-237 at 8 workers.
    chunk: int = 125
    trials: int = 6
    partition: str = "relation"


# By comparator: the dot product, the L2 distance, and the distances that sum a term per number.
BILINEAR = ModelDefaults(regularizer_weight=0.05, sampler="stratified")
EUCLIDEAN = ModelDefaults(loss="logsigmoid", gamma=6, temperature=2, lr=0.15, negatives=256)
TERMWISE = ModelDefaults(loss="logsigmoid", gamma=9, lr=0.58, is_lr_in_ranges=True, negatives=64)

MODEL_DEFAULTS = {
    "SimplE": BILINEAR._replace(regularizer_weight=0.025, lr=0.3),
    # N3 takes its floats one by one, and not by modulus, so it needs twice the weight.
    "QuatE": BILINEAR._replace(dim=512, regularizer_weight=0.1, lr=0.18, length_factor=1.4),
    # It starts slowly, so short trials choose far too light a regulariser. Partitioning it by
    # relation cost 0.005 MRR on FB15k-237 at 2 workers.
    "RESCAL": ModelDefaults(
        dim=128, regularizer_weight=0.02, lr=0.1, chunk=250, trials=0, partition="random"
    ),
    # Each relation in a batch has its negatives projected, so large batches are quicker.
    "TransR": TERMWISE._replace(dim=64, matrix_lr_share=0.03, batch_size=2000, chunk=60),
    "pRotatE": TERMWISE._replace(dim=128, lr=0.3),
    "PairRE": ModelDefaults(
        loss="logsigmoid", gamma=3, temperature=2, lr=0.3, length_factor=2, negatives=128, chunk=250
    ),
}


def defaults_for(model: str) -> ModelDefaults:
    """A model's own defaults, or else those for its kind of comparator."""
    if model in MODEL_DEFAULTS:
        return MODEL_DEFAULTS[model]
    comparator = find_model(model).comparator
    if not comparator.is_distance:
        return BILINEAR
    return EUCLIDEAN if comparator.is_matrix_product else TERMWISE

"""Validation on a sample while training."""

from itertools import accumulate, pairwise

import numpy as np

from kgeflow.data.dataset import Dataset
from kgeflow.data.partition import apportion
from kgeflow.evaluation.metrics import Metrics, RankSums
from kgeflow.evaluation.queries import Queries
from kgeflow.evaluation.sampling import is_in_sample
from kgeflow.training.pool import WorkerPool


def validation_sample(dataset: Dataset, size: int) -> Queries:
    """The same triples whatever the seed, so that runs can be compared."""
    total, position, chosen = dataset.sizes["valid"], 0, []
    for triples in dataset.stream("valid"):
        chosen.append(triples[is_in_sample(position + np.arange(len(triples)), size, total)])
        position += len(triples)
    return Queries.filtered_by(np.concatenate(chosen), dataset.stream_known())


def validate(pool: WorkerPool, sample_size: int) -> Metrics:
    """The workers rank a stretch of the sample each, while the tables stand still."""
    stretches = pairwise(accumulate(apportion(sample_size, [1] * len(pool)), initial=0))
    results = pool.call("validate", dict(enumerate(stretches)))
    return sum((RankSums(*sums) for sums in results), RankSums()).metrics()

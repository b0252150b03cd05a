"""Validation on a sample while training."""

from itertools import accumulate, pairwise

from kgeflow.data.dataset import Dataset
from kgeflow.data.partition import apportion
from kgeflow.evaluation.metrics import Metrics, RankSums
from kgeflow.evaluation.queries import Queries
from kgeflow.evaluation.sampling import sample_of
from kgeflow.training.pool import WorkerPool


def validation_sample(dataset: Dataset, size: int) -> Queries:
    """The same triples whatever the seed, so that runs can be compared."""
    return Queries.filtered_by(sample_of(dataset, "valid", size), dataset.stream_known())


def validate(pool: WorkerPool, sample_size: int) -> Metrics:
    """The workers rank a stretch of the sample each, while the tables stand still."""
    stretches = pairwise(accumulate(apportion(sample_size, [1] * len(pool)), initial=0))
    results = pool.call("validate", dict(enumerate(stretches)))
    return sum((RankSums(*sums) for sums in results), RankSums()).metrics()

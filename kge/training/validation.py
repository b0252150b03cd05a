"""The sample that a run is validated on."""

from kgeflow.evaluation.queries import Queries
from kgeflow.evaluation.sampling import sample_of
from kgeflow.training.plan import Plan


def validation_sample(plan: Plan) -> Queries:
    """The same triples whatever the seed, so that runs can be compared."""
    triples = sample_of(plan.dataset, "valid", plan.settings.train.validation_triples)
    return Queries.filtered_by(triples, plan.dataset.stream_known())

"""The settings of the trials that come before a run, and the limits of what they may choose."""

import math

from kgeflow.models.numbers import Numbers
from kgeflow.settings.derived import MAX_SPARSENESS, GraphSize, rounded
from kgeflow.settings.installed_models import find_model
from kgeflow.settings.overrides import Overrides
from kgeflow.settings.schema import Settings

TRIALS_PER_RUN = 5  # so many trials have as many steps as the run itself
MIN_TRIAL_TRIPLES = 200_000  # triples presented, unless the whole run has fewer
# On a large, dense graph, a trial ends once it has presented this many, in all and for each entity.
ENOUGH_TRIPLES = 2_500_000
ENOUGH_TRIPLES_PER_ENTITY = 200
MAX_TRIAL_NEGATIVES = 256
CHEAP_CHUNK = 250
MAX_WIDENED_FLOATS = 2**27  # in the entity table
WIDENED_EPOCHS_FACTOR = 2.2
MAX_WIDENED_EPOCHS_FACTOR = 1.25  # of `GraphSize.full_epochs`


def trial_settings(settings: Settings, graph: GraphSize) -> Overrides:
    """What makes a run into a trial: a fifth of its length, and cheaper negatives."""
    run_steps = settings.train.length_for(graph.train_triples)
    batch_size = settings.train.batch_size
    least = min(run_steps, MIN_TRIAL_TRIPLES // batch_size)
    enough = max(ENOUGH_TRIPLES, ENOUGH_TRIPLES_PER_ENTITY * graph.entities) // batch_size
    steps = max(least, min(enough, run_steps // TRIALS_PER_RUN))
    count = min(settings.negatives.count, MAX_TRIAL_NEGATIVES)
    return {"train.steps": steps} | _cheaper_negatives(settings, count)


def heaviest_weight(settings: Settings, graph: GraphSize) -> float:
    """The regulariser's weight on the sparsest graphs. Much more shrinks the rows to nothing."""
    return rounded(settings.regularizer.weight * MAX_SPARSENESS / graph.sparseness)


def wider_dim(settings: Settings, graph: GraphSize) -> int | None:
    """Twice `model.dim`, for a trial, or None if the tables or the steps would grow too costly."""
    dim = 2 * settings.model.dim
    has_matrices = find_model(settings.model.name).relations is Numbers.MATRIX
    return None if has_matrices or dim * graph.entities > MAX_WIDENED_FLOATS else dim


def longer_settings(settings: Settings, graph: GraphSize) -> Overrides:
    """For a model that is far from overfitting, and gains more from epochs than negatives."""
    assert settings.train.epochs
    most = math.ceil(MAX_WIDENED_EPOCHS_FACTOR * graph.full_epochs)
    epochs = settings.train.epochs
    longer = {"train.epochs": max(epochs, min(round(WIDENED_EPOCHS_FACTOR * epochs), most))}
    count = settings.negatives.count
    return longer | _cheaper_negatives(settings, max(count // 2, min(count, MAX_TRIAL_NEGATIVES)))


def _cheaper_negatives(settings: Settings, count: int) -> Overrides:
    """Only `count` negatives. Stratified ones lose little by being shared more widely, too."""
    negatives = settings.negatives
    chunk = max(negatives.chunk, CHEAP_CHUNK) if negatives.is_stratified else negatives.chunk
    return {
        "negatives.count": count,
        "negatives.sampler": negatives.sampler,
        "negatives.chunk": chunk,
    }

"""Loading the triples that workers train and validate on."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kgeflow.arrays import RELATION
from kgeflow.data.dataset import DATASET
from kgeflow.evaluation.queries import Queries, read_sample
from kgeflow.models.types import EntityTypes
from kgeflow.training.planning.plan import TrainingPlan
from kgeflow.training.step.negatives import stratified_pool
from kgeflow.training.step.train_data import TrainData

Allocate = Callable[[str, tuple[int, ...], DTypeLike], NDArray[Any]]  # zeros, for a field's name


def load_train_data(
    plan: TrainingPlan,
    start: int,
    stop: int,
    allocate: Allocate = lambda _, shape, dtype: np.zeros(shape, dtype),
) -> TrainData:
    """Load a range of the training triples, ordered so that one worker's part follows another's."""
    settings = plan.settings
    dataset = plan.dataset
    arrays = {"triples": allocate("triples", (stop - start, 3), np.int32)}
    if dataset.is_weighted and settings.loss.edge_weights:
        arrays["weights"] = allocate("weights", (stop - start,), np.float32)
    with DATASET.reading(dataset.path / "train"):
        positions_of = plan.partition.row_assigner(settings.train.seed)
        for triples, weights in dataset.stream_weighted():
            positions = positions_of(triples[:, RELATION])
            own = np.flatnonzero((start <= positions) & (positions < stop))
            arrays["triples"][positions[own] - start] = triples.take(own, axis=0)
            if weights is not None and "weights" in arrays:
                arrays["weights"][positions[own] - start] = weights[own]

    def keep(name: str, array: NDArray[Any]) -> None:
        arrays[name] = allocate(name, array.shape, array.dtype)
        arrays[name][...] = array

    keep("entities", np.flatnonzero(dataset.entities.active))
    keep("relations", np.flatnonzero(dataset.relations.active))
    if settings.negatives.typed_count:
        kinds, _ = EntityTypes(dataset.entities).kinds
        by_kind = arrays["entities"][np.argsort(kinds[arrays["entities"]], kind="stable")]
        keep("by_kind", by_kind)
        keep("kind_spans", np.searchsorted(kinds[by_kind], kinds[:, None] + [0, 1]))
    if settings.negatives.is_stratified:
        pool, log_shares = stratified_pool(arrays["entities"], dataset.entities.train_degree)
        keep("pool", pool)
        keep("log_shares", log_shares)
    if settings.needs_known_answers and stop > start:
        index = Queries.with_known_answers(
            arrays["triples"].astype(np.int64), dataset.stream("train")
        )
        keep("spans", index.spans)
        keep("known", index.known)
    return TrainData(**arrays)


def load_validation_sample(plan: TrainingPlan) -> Queries:
    """The triples to validate on. They are the same for every seed, so runs can be compared."""
    valid = plan.dataset.split("valid", plan.settings.target.relations)
    triples = read_sample(valid, plan.settings.train.validation_triples)
    return Queries.with_known_answers(triples, plan.dataset.stream_known())

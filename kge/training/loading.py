"""Loading the triples that workers train and validate on."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kgeflow.arrays import HEAD, RELATION, TAIL, Ints, positions_in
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
    if plan.uses_weights:
        arrays["weights"] = allocate("weights", (stop - start,), np.float32)
    with DATASET.reading(dataset.path / "train"):
        positions_of = plan.partition.row_assigner(settings.train.seed)
        for triples, weights in dataset.stream_weighted():
            positions = positions_of(triples[:, RELATION])
            own = np.flatnonzero((start <= positions) & (positions < stop))
            arrays["triples"][positions[own] - start] = triples.take(own, axis=0)
            if weights is not None and "weights" in arrays:
                arrays["weights"][positions[own] - start] = weights[own]

    further = NegativeSources(plan).among(slice(None))
    if settings.needs_known_answers and stop > start:
        index = Queries.with_known_answers(
            arrays["triples"].astype(np.int64), dataset.stream("train")
        )
        further |= {"spans": index.spans, "known": index.known}
    for name, array in further.items():
        arrays[name] = allocate(name, array.shape, array.dtype)
        arrays[name][...] = array
    return TrainData(**arrays)


class NegativeSources:
    """Makes the arrays of `TrainData` that negatives are drawn from."""

    def __init__(self, plan: TrainingPlan) -> None:
        self._settings = plan.settings.negatives
        self._dataset = plan.dataset
        self._known_false = plan.known_false
        is_typed = self._settings.typed_count
        self._kinds = EntityTypes(plan.dataset.entities).kinds[0] if is_typed else None

    def among(self, ids: Ints | slice, copies: Ints | int = 1) -> dict[str, NDArray[Any]]:
        """The arrays by name, for a table whose rows are those of the entities `ids`.

        A row with several `copies` is drawn more often, and the softmax does not correct for that.
        """
        labels = self._dataset.entities
        counts = labels.active[ids] * copies
        entities = np.arange(len(counts)).repeat(counts)
        arrays: dict[str, NDArray[Any]] = {"entities": entities}
        arrays["relations"] = np.flatnonzero(self._dataset.relations.active)
        if self._kinds is not None:
            kinds = self._kinds[ids]
            by_kind = arrays["by_kind"] = entities[np.argsort(kinds[entities], kind="stable")]
            arrays["kind_spans"] = np.searchsorted(kinds[by_kind], kinds[:, None] + [0, 1])
        if self._settings.is_stratified:
            degrees = labels.train_degree[ids]
            arrays["pool"], arrays["log_shares"] = stratified_pool(entities, degrees)
        if self._known_false:
            arrays["known_false"] = self._known_false.triples
            if not isinstance(ids, slice):
                arrays["known_false"] = _in_rows(arrays["known_false"], ids, np.unique(entities))
        return arrays


def _in_rows(triples: Ints, ids: Ints, rows: Ints) -> Ints:
    """Renumber triples for a table of the entities `ids`. Keep those with both ends in `rows`."""
    rows = rows[np.argsort(ids[rows])]
    positions = np.stack([positions_in(ids[rows], triples[:, end]) for end in (HEAD, TAIL)], 1)
    is_inside = (positions < len(rows)).all(axis=1)
    inside: Ints = triples[is_inside]
    inside[:, [HEAD, TAIL]] = rows[positions[is_inside]]
    return inside


def load_validation_sample(plan: TrainingPlan) -> Queries:
    """The triples to validate on. They are the same for every seed, so runs can be compared."""
    valid = plan.dataset.split("valid", plan.settings.target.relations)
    triples = read_sample(valid, plan.settings.train.validation_triples)
    return Queries.with_known_answers(triples, plan.dataset.stream_known())

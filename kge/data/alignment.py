"""A dataset in a model's ids, matched by label, and what of it the model has seen."""

from collections.abc import Iterable, Iterator

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL, Bools, Ints
from kgeflow.data.dataset import Dataset
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import are_among, stream_known
from kgeflow.models.labels import UNKNOWN

TRIPLES_PER_PASS = 2**22  # each such batch costs one pass over the model's known triples


class Alignment:
    def __init__(self, model: StoredModel, dataset: Dataset) -> None:
        self.model, self.dataset = model, dataset
        # For each of the dataset's ids, the model's, or UNKNOWN.
        self.entity_ids = model.entities.ids_of(dataset.entities)
        self.relation_ids = model.relations.ids_of(dataset.relations)

    def translated(self, triples: Ints) -> Ints:
        """With UNKNOWN for a label that the model lacks."""
        return renumbered(triples, self.entity_ids, self.relation_ids)

    def matched(self, batches: Iterable[Ints]) -> Iterator[Ints]:
        """Translated, without the triples that have a label that the model lacks."""
        for triples in map(self.translated, batches):
            yield triples.compress(is_matched(triples), 0)

    def were_trained_on(self, triples: Ints) -> Bools:
        """By the model or an ancestor, as far as it can tell."""
        translated = self.translated(triples)
        found = is_matched(translated)
        found[found] = are_among(translated[found], stream_known(self.model, "trained"))
        return found

    def leaks(self, split: str) -> int:
        """How many held-out triples the model has trained on, beyond those that train repeats."""
        count = 0
        for triples in self.dataset.stream(split, TRIPLES_PER_PASS):
            seen = triples[self.were_trained_on(triples)]
            count += int((~are_among(seen, self.dataset.stream("train"))).sum())
        return count


def renumbered(triples: Ints, entity_ids: Ints, relation_ids: Ints) -> Ints:
    heads, tails = entity_ids[triples[:, HEAD]], entity_ids[triples[:, TAIL]]
    return np.stack([heads, relation_ids[triples[:, RELATION]], tails], axis=1, dtype=np.int64)


def is_matched(triples: Ints) -> Bools:
    heads, relations, tails = triples.T
    matched: Bools = (heads != UNKNOWN) & (relations != UNKNOWN) & (tails != UNKNOWN)
    return matched

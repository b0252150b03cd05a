"""Matching a dataset to a model by label, since the two may give a label different ids."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL, Bools, Ints
from kgeflow.data.dataset import Dataset
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import Mark, are_among, stream_known
from kgeflow.models.labels import UNKNOWN

TRIPLES_PER_PASS = 2**22  # each such batch costs one pass over the model's known triples


class Alignment:
    """Translates a dataset's triples into a model's ids, and tells which ones it trained on."""

    def __init__(self, model: StoredModel, dataset: Dataset) -> None:
        self.model = model
        self.dataset = dataset
        # For each of the dataset's ids, the model's, or UNKNOWN.
        self.entity_ids = model.entities.ids_of(dataset.entities)
        self.relation_ids = model.relations.ids_of(dataset.relations)

    def translate(self, triples: Ints) -> Ints:
        """Return triples [n, 3] in the model's ids, with UNKNOWN for a label that it lacks."""
        return renumber(triples, self.entity_ids, self.relation_ids)

    def translate_matched(self, batches: Iterable[Ints]) -> Iterator[Ints]:
        """Translate each batch, and drop the triples with a label that the model lacks."""
        for triples in map(self.translate, batches):
            yield triples.compress(is_matched(triples), 0)

    def stream_known(self, mark: Mark) -> Iterator[Ints]:
        """Yield the model's known triples in the dataset's ids, but not those with other labels."""
        entity_ids = self.dataset.entities.ids_of(self.model.entities)
        relation_ids = self.dataset.relations.ids_of(self.model.relations)
        for triples in stream_known(self.model, mark):
            own = renumber(triples, entity_ids, relation_ids)
            yield own.compress(is_matched(own), 0)

    def were_trained_on(self, triples: Ints) -> Bools:
        """Tell which triples the model or an ancestor trained on, as far as the model records."""
        translated = self.translate(triples)
        found = is_matched(translated)
        found[found] = are_among(translated[found], stream_known(self.model, "trained"))
        return found

    def count_leaks(self, split: str) -> int:
        """Count a held-out split's triples that the model trained on, unless train has them too."""
        count = 0
        for triples in self.dataset.stream(split, TRIPLES_PER_PASS):
            seen = triples[self.were_trained_on(triples)]
            count += int((~are_among(seen, self.dataset.stream("train"))).sum())
        return count


def renumber(triples: Ints, entity_ids: Ints, relation_ids: Ints) -> Ints:
    """Return triples [n, 3] with entity i replaced by `entity_ids[i]`, and relations likewise."""
    heads = entity_ids[triples[:, HEAD]]
    relations = relation_ids[triples[:, RELATION]]
    tails = entity_ids[triples[:, TAIL]]
    return np.stack([heads, relations, tails], axis=1, dtype=np.int64)


def ids_of_triples(
    triples: Sequence[Sequence[str]], labelled: Dataset | StoredModel
) -> tuple[Ints, int]:
    """Return the distinct triples in ids, and how many were left out for an unknown label."""
    kinds = (labelled.entities, labelled.relations, labelled.entities)
    rows = [
        [own.id_of(label) for own, label in zip(kinds, triple, strict=True)] for triple in triples
    ]
    ids = np.array(rows, np.int64).reshape(-1, 3)
    is_known = is_matched(ids)
    return np.unique(ids[is_known], axis=0), int((~is_known).sum())


def is_matched(triples: Ints) -> Bools:
    """Tell which translated triples have no UNKNOWN id."""
    heads, relations, tails = triples.T
    matched: Bools = (heads != UNKNOWN) & (relations != UNKNOWN) & (tails != UNKNOWN)
    return matched

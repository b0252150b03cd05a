"""Ranking by popularity, which any model should beat.

An entity's popularity is how many training triples of the query's relation have it on the side that
is asked for. The ranks follow a model's protocol: filtered, with the mean rank for ties.
"""

import numpy as np

from kgeflow.arrays import RELATION, Floats, Ints
from kgeflow.data.dataset import Dataset
from kgeflow.evaluation.queries import Queries
from kgeflow.models.scorer import Side


def rank_by_popularity(queries: Queries, dataset: Dataset) -> Floats:
    """Rank the tail and the head of each of n triples among the active entities: [n, side]."""
    entities = int(dataset.entities.active.sum())
    ranks = np.empty((len(queries.triples), len(Side)))
    for side in Side:
        keys, counts = _count_answers(dataset, np.unique(queries.triples[:, RELATION]), side)
        for relation in np.unique(queries.triples[:, RELATION]):
            own = slice(*np.searchsorted(keys, [relation << 32, (relation + 1) << 32]))
            popularity = _Popularity(keys[own] - (relation << 32), counts[own], entities)
            for row in np.flatnonzero(queries.triples[:, RELATION] == relation):
                known = queries.known[slice(*queries.spans[row, side])]
                ranks[row, side] = popularity.rank(queries.triples[row, side.answer], known)
    return ranks


class _Popularity:
    """The counts of one relation's answers on one side. Other entities have a count of 0."""

    def __init__(self, ids: Ints, counts: Ints, entities: int) -> None:
        self._ids = np.append(ids, np.iinfo(np.int64).max)  # so that any search finds a place
        self._counts = np.append(counts, 0)
        self._rising = np.sort(counts)
        self._zeros = entities - len(ids)

    def rank(self, answer: int, known: Ints) -> float:
        """The answer's rank among all the entities but the `known` answers."""
        [count] = self._counts_of(np.array([answer]))
        below, up_to = np.searchsorted(self._rising, [count, count + 1])
        left_out = self._counts_of(np.union1d(known, answer))
        above = len(self._rising) - up_to - (left_out > count).sum()
        tied = (up_to - below if count else self._zeros) - (left_out == count).sum()
        return float(1 + above + tied / 2)

    def _counts_of(self, ids: Ints) -> Ints:
        positions = np.searchsorted(self._ids, ids)
        return np.where(self._ids[positions] == ids, self._counts[positions], 0)


def _count_answers(dataset: Dataset, relations: Ints, side: Side) -> tuple[Ints, Ints]:
    """Count the relations' answers in train, under the sorted keys `relation << 32 | answer`."""
    keys = [np.empty(0, np.int64)]
    counts = [np.empty(0, np.int64)]
    for triples in dataset.stream("train"):
        wanted = triples[np.isin(triples[:, RELATION], relations)]
        found = np.unique_counts(wanted[:, RELATION] << 32 | wanted[:, side.answer])
        keys.append(found.values)
        counts.append(found.counts)
    distinct, groups = np.unique(np.concatenate(keys), return_inverse=True)
    return distinct, np.bincount(groups, np.concatenate(counts)).astype(np.int64)

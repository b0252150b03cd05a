"""Ranking by popularity, which any model should beat.

An entity's popularity is how many training triples of the query's relation have it on the side that
is asked for. The ranks follow a model's protocol: filtered, with the mean rank for ties.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import RELATION, Floats, Ints, expand_spans, positions_in
from kgeflow.evaluation.queries import Queries
from kgeflow.models.scorer import Side


class _Counts(NamedTuple):
    """How often entities are one relation's answers on one side. The others never are."""

    ids: Ints  # sorted
    counts: Ints

    @classmethod
    def sum(cls, parts: Iterable["_Counts"]) -> "_Counts":
        nothing = cls(np.empty(0, np.int32), np.empty(0, np.int32))
        ids, counts = map(np.concatenate, zip(nothing, *parts, strict=True))
        distinct, groups = np.unique(ids, return_inverse=True)
        return cls(distinct.astype(np.int32), np.bincount(groups, counts).astype(np.int32))

    def of(self, ids: Ints) -> Ints:
        return np.append(self.counts, 0)[positions_in(self.ids, ids)]


class PopularityRanker:
    """Does what a `Ranker` does, with popularity for the score. Threads can share one."""

    def __init__(self, train: Iterable[Ints]) -> None:
        """Count the answers in the batches of `train`."""
        parts: dict[tuple[int, Side], list[_Counts]] = defaultdict(list)
        for triples in train:
            for side in Side:
                keys, counts = np.unique_counts(
                    triples[:, RELATION] << 32 | triples[:, side.answer]
                )
                relations, starts = np.unique(keys >> 32, return_index=True)
                both = np.stack([keys, counts]).astype(np.int32)  # which drops the relation
                for relation, own in zip(relations, np.hsplit(both, starts)[1:], strict=True):
                    parts[int(relation), side].append(_Counts(*own))
        self._counts = {key: _Counts.sum(parts.pop(key)) for key in list(parts)}

    def ranks(self, queries: Queries, candidates: Ints) -> Floats:
        """Rank the tail and the head of each of n triples among sorted entity ids: [n, side]."""
        ranks = np.empty((len(queries.triples), len(Side)))
        for relation in np.unique(queries.triples[:, RELATION]).tolist():
            rows = np.flatnonzero(queries.triples[:, RELATION] == relation)
            for side in Side:
                counts = self._counts.get((relation, side)) or _Counts.sum([])
                ranks[rows, side] = _rank(queries.subset(rows), side, counts, candidates)
        return ranks


def _rank(queries: Queries, side: Side, counts: _Counts, candidates: Ints) -> Floats:
    """Count the rivals among all the candidates, and take off those that are left out."""

    def are_candidates(ids: Ints) -> Ints:
        return np.flatnonzero(positions_in(candidates, ids) < len(candidates))

    answers = queries.triples[:, side.answer]
    own = counts.of(answers)
    rising = np.sort(counts.counts[are_candidates(counts.ids)])
    below, up_to = np.searchsorted(rising, [own, own + 1])
    tied = np.where(own > 0, up_to - below, len(candidates) - len(rising))
    ahead = len(rising) - up_to + tied / 2

    rows, positions = expand_spans(queries.spans[:, side])
    known = rows << 32 | queries.known[positions]
    pairs = np.union1d(known, np.arange(len(answers)) << 32 | answers)
    rows, left_out = np.divmod(pairs[are_candidates(pairs % 2**32)], 2**32)
    were_ahead = (np.sign(counts.of(left_out) - own[rows]) + 1) / 2
    ranks: Floats = 1 + ahead - np.bincount(rows, were_ahead, len(answers))
    return ranks

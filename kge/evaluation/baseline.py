"""Ranking by popularity, which any model should beat.

An entity's popularity is how many training triples of the query's relation have it on the side that
is asked for. The ranks follow a model's protocol: filtered, with the mean rank for ties.
"""

import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import RELATION, Floats, Ints, expand_spans, positions_in
from kgeflow.evaluation.queries import Queries
from kgeflow.models.scorer import Side

MAX_HELD_BYTES = 2**28  # of counts, which take up to 16 for each triple. More go to a file

Key = tuple[int, Side]  # a relation, and the side that is asked for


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


class _CountStore:
    """Keeps the `_Counts` of each key, in memory or else in a temporary file."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(MAX_HELD_BYTES)  # noqa: SIM115 - closed with the store
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._spans: dict[Key, list[tuple[int, int]]] = defaultdict(list)  # offsets and sizes

    def add(self, key: Key, counts: _Counts) -> None:
        offset = self._file.seek(0, os.SEEK_END)
        self._spans[key].append((offset, self._file.write(np.stack(counts).tobytes())))

    def get(self, key: Key) -> _Counts:
        parts = []
        for offset, size in self._spans.get(key, ()):
            with self._lock:
                self._file.seek(offset)
                parts.append(
                    _Counts(*np.frombuffer(self._file.read(size), np.int32).reshape(2, -1))
                )
        return parts[0] if len(parts) == 1 else _Counts.sum(parts)


class PopularityRanker:
    """Does what a `Ranker` does, with popularity for the score. Threads can share one."""

    def __init__(self, train: Iterable[Ints]) -> None:
        """Count the answers in the batches of `train`."""
        self._counts = _CountStore()
        parts: dict[Key, list[_Counts]] = defaultdict(list)
        for triples in train:
            # A dataset is sorted by relation, so one that a batch lacks is usually finished.
            present = set(np.unique(triples[:, RELATION]).tolist())
            for key in [key for key in parts if key[0] not in present]:
                self._counts.add(key, _Counts.sum(parts.pop(key)))
            for side in Side:
                keys, counts = np.unique_counts(
                    triples[:, RELATION] << 32 | triples[:, side.answer]
                )
                relations, starts = np.unique(keys >> 32, return_index=True)
                both = np.stack([keys, counts]).astype(np.int32)  # which drops the relation
                for relation, own in zip(relations, np.hsplit(both, starts)[1:], strict=True):
                    parts[int(relation), side].append(_Counts(*own))
        for key in list(parts):
            self._counts.add(key, _Counts.sum(parts.pop(key)))

    def ranks(self, queries: Queries, candidates: Ints) -> Floats:
        """Rank the tail and the head of each of n triples among sorted entity ids: [n, side]."""
        ranks = np.empty((len(queries.triples), len(Side)))
        for relation in np.unique(queries.triples[:, RELATION]).tolist():
            rows = np.flatnonzero(queries.triples[:, RELATION] == relation)
            for side in Side:
                counts = self._counts.get((relation, side))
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

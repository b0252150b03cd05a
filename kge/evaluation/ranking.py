"""Exact filtered ranks, a block of queries × candidates at a time.

Blocks are scored in float32, whose rounding depends on a block's shape. So a candidate counts as
above or below the answer only when it is beyond the comparator's rounding bound. The few within
it are scored again in float64, by the routine that scored the answer. Ranks are therefore those
of float64 arithmetic, whatever the blocks and shards.
"""

from functools import partial

import numpy as np

from kgeflow.arrays import RELATION, Bools, Floats, Ints, blocks, row_blocks
from kgeflow.errors import KgeflowError
from kgeflow.evaluation.queries import Queries
from kgeflow.kernels.products import fastest_product
from kgeflow.kernels.ranking import EXCLUDED, count_above, exclude_known
from kgeflow.kernels.twins import FUSED_COMPARATORS
from kgeflow.models.scorer import Scorer, Side

QUERIES_PER_BLOCK, CANDIDATES_PER_BLOCK = 1024, 1024
PAIRS_RESCORED_AT_ONCE = 128
LARGEST_NORM = 1e18  # a score of two such vectors still fits in float32
UNDERFLOW = 1e-14  # what float32 can lose below its smallest number, after a square root


class NonFiniteScoreError(KgeflowError):
    def __init__(self) -> None:
        super().__init__(
            "The model gives scores that are not finite, so it cannot be ranked. "
            "Its training diverged: train it again with a lower train.lr."
        )


class Ranker:
    """Ranks against the active entities. It holds no buffers, so threads can share one."""

    def __init__(self, scorer: Scorer, tables: dict[str, Floats], active: Bools) -> None:
        self._scorer, self._tables, self._active = scorer, tables, active
        self._entity = tables["entity"]
        self._crossed = partial(FUSED_COMPARATORS[scorer.comparator].crossed, fastest_product())
        self._norms = np.concatenate([_norms(self._entity[r]) for r in row_blocks(self._entity)])

    def ranks(self, queries: Queries) -> Floats:
        """[n, side]: 1 + the candidates above the answer + half of those tied with it."""
        ranks = np.empty((len(queries.triples), len(Side)))
        for rows in blocks(len(ranks), QUERIES_PER_BLOCK):
            for side in Side:
                ranks[rows, side] = self._rank_block(queries.subset(rows), side)
        return ranks

    def _rank_block(self, queries: Queries, side: Side) -> Floats:
        # Triples that ask the same question share a row of scores: on FB15k-237, nearly half do.
        asked = queries.triples[:, [side.anchor, RELATION]]
        distinct, first, row_of = np.unique(asked, return_index=True, return_inverse=True, axis=0)
        spans = queries.spans[first, side]
        exact = self._scorer.queries(self._tables, distinct[:, 0], distinct[:, 1], side)
        norms, rounded = _norms(exact)[row_of], exact.astype(np.float32)
        answer_scores = self._rescore(exact, row_of, queries.triples[:, side.answer])

        above, tied = np.zeros((2, len(asked)), np.int64)
        buffer = np.empty(len(distinct) * CANDIDATES_PER_BLOCK, np.float32)
        close = np.empty(len(asked) * CANDIDATES_PER_BLOCK, np.int32)
        for columns in blocks(len(self._entity), CANDIDATES_PER_BLOCK):
            candidates = self._entity[columns]
            scores = buffer[: len(distinct) * len(candidates)].reshape(len(distinct), -1)
            self._crossed(rounded, candidates, scores)
            exclude_known(scores, columns.start, spans, queries.known)
            scores[:, np.flatnonzero(~self._active[columns])] = EXCLUDED

            lower, upper = self._too_close_to_call(answer_scores, norms, columns)
            count = count_above(scores, row_of, lower, upper, above, close)
            askers, offsets = np.divmod(close[:count], len(candidates))
            rescored = self._rescore(exact, row_of[askers], columns.start + offsets)
            above += np.bincount(askers[rescored > answer_scores[askers]], minlength=len(asked))
            tied += np.bincount(askers[rescored == answer_scores[askers]], minlength=len(asked))
        ranks: Floats = 1 + above + tied / 2
        return ranks

    def _too_close_to_call(self, scores: Floats, query_norms: Floats, columns: slice) -> Floats:
        """The lowest and the highest float32 score that may equal each of `scores`."""
        dim, comparator = self._scorer.dim, self._scorer.comparator
        bound = comparator.rounding_bound(dim, query_norms, self._norms[columns].max(), scores)
        doubt = bound + UNDERFLOW * dim
        return np.array([scores - doubt, scores + doubt], np.float32)

    def _rescore(self, exact: Floats, rows: Ints, entities: Ints) -> Floats:
        scores = np.empty(len(rows))
        for pairs in blocks(len(rows), PAIRS_RESCORED_AT_ONCE):
            candidates = self._entity[entities[pairs]].astype(np.float64)
            scores[pairs] = self._scorer.comparator.paired(exact[rows[pairs]], candidates)
        return scores


def _norms(vectors: Floats) -> Floats:
    norms: Floats = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    if not (norms < LARGEST_NORM).all():
        raise NonFiniteScoreError
    return norms

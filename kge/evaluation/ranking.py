"""Computing exact ranks, a block of queries × candidates at a time.

Blocks are scored in float32, whose rounding depends on a block's shape. So a candidate counts as
above or below the answer only when it is beyond the comparator's rounding bound. The few within
it are scored again in float64, by the routine that scored the answer. Ranks are therefore those
of float64 arithmetic, whatever the blocks and shards.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from kgeflow.arrays import RELATION, Floats, Ints, blocks, release_rows
from kgeflow.devices.discovery import CPU
from kgeflow.errors import DivergedError
from kgeflow.evaluation.queries import Queries
from kgeflow.evaluation.rank_counter import Block, make_rank_counter
from kgeflow.kernels.ranking import find_known
from kgeflow.models.scorer import Scorer, Side

if TYPE_CHECKING:
    from kgeflow.distributed.group import ProcessGroup

QUERIES_PER_BLOCK = 1024
LARGEST_NORM = 1e18  # a score of two such vectors still fits in float32
UNDERFLOW = 1e-14  # what float32 can lose below its smallest number, after a square root


class Ranker:
    """Ranks the answers to queries among candidate entities. Threads can share one.

    `on_block` is called before each block of candidates, and may raise to stop the work.
    """

    def __init__(
        self,
        scorer: Scorer,
        tables: dict[str, Floats],
        device: str = CPU,
        backend: str = "auto",
        on_block: Callable[[], None] = lambda: None,
    ) -> None:
        self._scorer = scorer
        self._tables = tables
        self._on_block = on_block
        self.counter = make_rank_counter(scorer.comparator, device, backend)

    def ranks(self, queries: Queries, candidates: Ints) -> Floats:
        """Rank the tail and the head of each of n triples: [n, side].

        A rank is 1 + the other candidates above the answer + half of those tied with it.
        `candidates` are sorted entity ids. The answer need not be among them.
        """
        ranks = np.empty((len(queries.triples), len(Side)))
        transform_rows = self._scorer.transform_rows(queries.triples[:, RELATION])
        for transform_row in np.unique(transform_rows):
            group = np.flatnonzero(transform_rows == transform_row)
            for block in blocks(len(group), QUERIES_PER_BLOCK):
                rows = group[block]
                for side in Side:
                    ranks[rows, side] = self._rank_block(queries.subset(rows), side, candidates)
        return ranks

    def _rank_block(self, queries: Queries, side: Side, candidates: Ints) -> Floats:
        """Rank one side of triples that share their transform of the candidates, if any."""
        answers = queries.triples[:, side.answer]
        # Triples that ask the same query share a row of scores: on FB15k-237, nearly half do.
        given = queries.triples[:, [side.anchor, RELATION]]
        distinct, first, query_of = np.unique(given, return_index=True, return_inverse=True, axis=0)
        anchors, relations = distinct.T
        spans = queries.spans[first, side]
        relation = int(queries.triples[0, RELATION])  # any of them selects the same transform

        queries_64 = self._scorer.queries(self._tables, anchors, relations, side)
        query_norms = _norms(queries_64)[query_of]
        queries_32 = queries_64.astype(np.float32)
        score_exactly = partial(self._scorer.compare, self._tables, queries_64, relations, side)
        answer_scores = score_exactly(query_of, answers)

        above = np.zeros(len(answers), np.int64)
        tied = np.zeros(len(answers), np.int64)
        for block in blocks(len(candidates), self.counter.width):
            self._on_block()
            ids = candidates[block]
            vectors = self._scorer.candidates(self._tables, ids, relation, side)
            bounds = self._bounds(answer_scores, query_norms, _norms(vectors).max())
            known = find_known(ids, spans, queries.known)
            clearly_above, close = self.counter.count(
                Block(queries_32, vectors, known, query_of, bounds)
            )
            above += clearly_above

            rows, columns = np.divmod(close, len(ids))
            is_other = ids[columns] != answers[rows]
            rows = rows[is_other]
            scores = score_exactly(query_of[rows], ids[columns[is_other]])
            above += np.bincount(rows[scores > answer_scores[rows]], minlength=len(answers))
            tied += np.bincount(rows[scores == answer_scores[rows]], minlength=len(answers))
            release_rows(self._tables["entity"], slice(ids[0], ids[-1] + 1))
        ranks: Floats = 1 + above + tied / 2
        return ranks

    def _bounds(self, scores: Floats, query_norms: Floats, candidate_norm: float) -> Floats:
        """The lowest and the highest float32 score that may equal each of `scores`: [2, n]."""
        dim = self._scorer.vector_dim
        error = self._scorer.comparator.rounding_bound(dim, query_norms, candidate_norm, scores)
        error += UNDERFLOW * dim
        return np.array([scores - error, scores + error], np.float32)


class ShardedRanker(Ranker):
    """A `Ranker` for each process of a group, which scores only its own slice of the entities.

    Every process must call `ranks` with the same arguments, and each gets the whole result.
    """

    def __init__(
        self,
        scorer: Scorer,
        tables: dict[str, Floats],
        group: "ProcessGroup",
        entities: int,
        device: str = CPU,
        backend: str = "auto",
    ) -> None:
        super().__init__(scorer, tables, device, backend, on_block=group.heartbeat.check)
        self._group = group
        self._own_entities = group.own_slice(entities)

    def ranks(self, queries: Queries, candidates: Ints) -> Floats:
        own = self._own_entities
        start, stop = np.searchsorted(candidates, (own.start, own.stop))
        ahead = super().ranks(queries, candidates[start:stop]) - 1
        # The counts are whole numbers or halves, so their sum is exact.
        ranks: Floats = 1 + self._group.all_gather(ahead).sum(axis=0)
        return ranks


def _norms(vectors: Floats) -> Floats:
    """The L2 norms of vectors [n, D], which are refused if a score of theirs could overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        norms: Floats = np.sqrt(np.vecdot(vectors, vectors), dtype=np.float64)
    if not (norms < LARGEST_NORM).all():
        raise DivergedError(
            "The model gives scores that are not finite, so it cannot be ranked. "
            "Its training diverged: train it again with a lower train.lr."
        )
    return norms

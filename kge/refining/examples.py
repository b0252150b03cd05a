"""The validation queries that a second stage learns from, with their candidates and answers."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from kgeflow.arrays import RELATION, Bools, Floats, Ints, blocks
from kgeflow.inference.reranking.features import Proposals
from kgeflow.inference.reranking.proposer import Proposer
from kgeflow.inference.reranking.reranker import QUERIES_PER_BLOCK
from kgeflow.inference.search import Pairs
from kgeflow.models.known import AnswerIndex
from kgeflow.models.scorer import Side
from kgeflow.runtime.machine import usable_cores
from kgeflow.runtime.shards import ShardMonitor

Item = TypeVar("Item")
Result = TypeVar("Result")


class Examples(NamedTuple):
    """A block of queries. The arrays are [Q, K], as those of `proposals` are."""

    proposals: Proposals
    is_answer: Bools  # by the triples that were asked
    is_other_answer: Bools  # by the other validation triples, so neither right nor wrong

    @property
    def is_rival(self) -> Bools:
        return self.proposals.is_real & ~self.is_answer & ~self.is_other_answer

    def ranks(self, logits: Floats) -> Floats:
        """The filtered rank of each candidate that `is_answer`, among the candidates."""
        queries, slots = np.nonzero(self.is_answer)
        ahead = np.sign(logits[queries] - logits[queries, slots, None]) + 1
        ranks: Floats = 1 + (ahead * self.is_rival[queries]).sum(axis=1) / 2
        return ranks


def describe_queries(
    proposer: Proposer, asked: Ints, valid: Ints, title: str, keep: Callable[[Examples], Result]
) -> list[Result]:
    """Propose candidates for both queries of the `asked` triples. Return `keep` of each block."""
    parts = [side.answer for side in Side]
    indexes = [AnswerIndex(triples, parts) for triples in (asked, valid)]
    work = []
    for side in Side:
        _, firsts = np.unique(asked[:, [RELATION, side.anchor]], axis=0, return_index=True)
        work += [(asked[firsts[block]], side) for block in blocks(len(firsts), QUERIES_PER_BLOCK)]

    def describe(item: tuple[Ints, Side]) -> Result:
        queries, side = item
        proposals = proposer.propose(queries[:, side.anchor], queries[:, RELATION], side)
        keys = np.arange(len(queries))[:, None] << 32 | proposals.ids
        is_answer, is_valid = (
            np.isin(keys, Pairs(*index.answers_to(queries, side.answer)).keys) & proposals.is_real
            for index in indexes
        )
        return keep(Examples(proposals, is_answer, is_valid & ~is_answer))

    return map_blocks(title, describe, work, [len(queries) for queries, _ in work])


def describe_triples(proposer: Proposer, triples: Ints, features: Sequence[str]) -> Floats:
    """The columns [features of both sides, n] from which a classifier judges triples [n, 3]."""
    work = [triples[block] for block in blocks(len(triples), QUERIES_PER_BLOCK)]
    columns = map_blocks(
        "describe triples",
        lambda own: proposer.describe_triples(own, features),
        work,
        map(len, work),
    )
    return np.concatenate(columns, axis=1)


def map_blocks(
    title: str, function: Callable[[Item], Result], items: Sequence[Item], sizes: Iterable[int]
) -> list[Result]:
    """Apply a function to blocks of queries on all cores, and show the progress."""
    counts = list(sizes)
    monitor = ShardMonitor(title, sum(counts), "queries")

    def apply(item: Item, count: int) -> Result:
        monitor.stop_if_cancelled()
        result = function(item)
        monitor.advance(count)
        return result

    with ThreadPoolExecutor(usable_cores()) as pool, monitor.running(usable_cores()):
        return list(pool.map(apply, items, counts))

"""Finds the best-scoring combinations of some lists of ids, for DGL-KE's lookups.

There is a list for each slot: (head, relation, tail) or (left, right). Their combinations may be
far too many to hold. So a top-k search fills one slot for each combination of the other slots, and
only what it finds is scored exactly and ranked.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL, Floats, Ints, blocks
from kgeflow.inference.search import (
    QUERIES_PER_PRODUCT,
    Pairs,
    Search,
    SearchDevice,
    SearchOptions,
    TopK,
)
from kgeflow.models.algebra import Array, root
from kgeflow.models.comparators import DOT, EUCLIDEAN, MANHATTAN
from kgeflow.models.folder import StoredModel
from kgeflow.models.scorer import Side

DISTANCES = {"l1": MANHATTAN, "l2": EUCLIDEAN}
ROWS_PER_BLOCK = 4096

# Takes queries [n, slots] and the slot that is open in them. Gives each query's best ids for it.
Complete = Callable[[Ints, int], Pairs]
Score = Callable[[Ints], Floats]  # ids [n, slots] -> scores [n], in float64
# What gets a top k of its own: each item in the list of one slot, all combinations together
# ("all"), or the lists read side by side ("zipped").
Grouping = int | Literal["all", "zipped"]


class Scored(NamedTuple):
    """A block of combinations, with their scores."""

    groups: Ints  # [n], ascending: the top k that each competes for
    ids: Ints  # [n, slots]
    scores: Floats  # [n]


def best_triples(
    model: StoredModel, device: SearchDevice, lists: Sequence[Ints], grouping: Grouping, top: int
) -> Iterator[Scored]:
    """Yield each group's `top` most plausible triples, best first."""
    search = Search(model, device, model.entities.active)
    candidates = {slot: _distinct_or_all(lists[slot], len(model.entities)) for slot in (HEAD, TAIL)}

    def complete(ids: Ints, slot: int) -> Pairs:
        side = Side.HEAD if slot == HEAD else Side.TAIL
        options = SearchOptions(top, candidates[slot])
        return search.answers(ids[:, side.anchor], ids[:, RELATION], side, options)

    def score(ids: Ints) -> Floats:
        heads, relations, tails = ids.T
        return model.scorer.scores(model.tables, heads, relations, tails, Side.TAIL)

    return _top_of_each_group(_score_candidates(lists, grouping, complete, score), top)


def best_pairs(
    table: Floats,
    measure: str,
    device: SearchDevice,
    lists: Sequence[Ints],
    grouping: Grouping,
    top: int,
) -> Iterator[Scored]:
    """Yield each group's `top` most similar pairs of a table's rows, best first."""
    rows = device.put_table(table)
    comparator = DISTANCES.get(measure, DOT)
    candidates = list(map(np.unique, lists))

    def complete(ids: Ints, slot: int) -> Pairs:
        top_k = TopK(len(ids), SearchOptions(top), device)
        queries = rows[device.put(ids[:, 1 - slot])]
        count, dim = queries.shape
        floats_per_candidate = max(count, dim) if comparator.is_matrix_product else count * dim
        width = max(1, device.floats_at_once // floats_per_candidate)
        for part in blocks(len(candidates[slot]), width):
            others = rows[device.put(candidates[slot][part])]
            values = _similarity(
                measure, comparator.crossed(queries, others), queries[:, None], others
            )
            top_k.add(values, candidates[slot][part])
        return top_k.best()

    def score(ids: Ints) -> Floats:
        left, right = table[ids.T].astype(np.float64)
        return np.asarray(_similarity(measure, comparator.paired(left, right), left, right))

    return _top_of_each_group(_score_candidates(lists, grouping, complete, score), top)


def _similarity(measure: str, compared: Array, left: Array, right: Array) -> Array:
    """Finish a measure from the comparator's value, which two of them still have to normalise.

    cosine is l·r / (|l| |r|), and ext_jaccard is l·r / (|l|² + |r|² − l·r).
    """
    if measure not in ("cosine", "ext_jaccard"):
        return compared
    left_square = DOT.paired(left, left)
    right_square = DOT.paired(right, right)
    if measure == "cosine":
        return compared / (root(left_square) * root(right_square))
    return compared / root(left_square + right_square - compared) ** 2  # `root` is never 0


def _distinct_or_all(ids: Ints, count: int) -> Ints | None:
    """Return the distinct ids, or None if they are all `count`, which a search does faster."""
    distinct = np.unique(ids)
    return None if len(distinct) == count else distinct


def _score_candidates(
    lists: Sequence[Ints], grouping: Grouping, complete: Complete, score: Score
) -> Iterator[Scored]:
    """Yield the combinations that may be among their group's best, in the order of the groups."""

    def score_blocks(groups: Ints, ids: Ints) -> Iterator[Scored]:
        for rows in blocks(len(ids), ROWS_PER_BLOCK):
            yield Scored(groups[rows], ids[rows], score(ids[rows]))

    if grouping == "zipped":
        yield from score_blocks(np.zeros(len(lists[0]), np.int64), np.stack(lists, axis=1))
        return
    # The search fills the first or the last slot, whichever has the longer list.
    slots = range(len(lists))
    searched = max({slots[0], slots[-1]} - {grouping}, key=lambda slot: (len(lists[slot]), slot))
    # The grouping slot comes first among the others, so that it varies slowest.
    fixed = sorted(set(slots) - {searched}, key=lambda slot: slot != grouping)
    lengths = [len(lists[slot]) for slot in fixed]
    for part in blocks(int(np.prod(lengths)), QUERIES_PER_PRODUCT):
        positions = np.unravel_index(np.arange(part.start, part.stop), lengths)
        queries = np.zeros((len(positions[0]), len(lists)), np.int64)
        for slot, position in zip(fixed, positions, strict=True):
            queries[:, slot] = lists[slot][position]
        found = complete(queries, searched)
        ids = queries[found.queries]
        ids[:, searched] = found.ids
        groups = np.zeros(len(ids), np.int64) if grouping == "all" else positions[0][found.queries]
        yield from score_blocks(groups, ids)


def _top_of_each_group(batches: Iterator[Scored], top: int) -> Iterator[Scored]:
    """Yield each group's best. The latest group is held back, as the next batch may add to it."""
    held: list[Scored] = []
    for batch in batches:
        groups, ids, scores = map(np.concatenate, zip(*held, batch, strict=True))
        order = np.lexsort((-scores, groups))
        rank_in_group = np.arange(len(order)) - np.searchsorted(groups, groups)
        order = order[rank_in_group < top]
        finished, latest = np.split(order, [np.searchsorted(groups[order], groups[-1])])
        yield Scored(groups[finished], ids[finished], scores[finished])
        held = [Scored(groups[latest], ids[latest], scores[latest])]
    yield from held

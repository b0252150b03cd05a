"""The triples that a model carries, and the index that finds the known answers to a query."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..arrays import HEAD, RELATION, TAIL, TRIPLE_COLUMNS, Bools, Ints
from .folder import KNOWN_TRIPLES, MODEL, StoredModel

TRIPLES_PER_READ = 2**18
LOW_32_BITS = 2**32 - 1

Mark = Literal["active", "trained", "held_out"]


def has_known_triples(model: StoredModel) -> bool:
    return (model.path / KNOWN_TRIPLES).is_file()


def has_whole_history(model: StoredModel) -> bool:
    """Whether the model can name every triple that it or an ancestor trained on."""
    return has_known_triples(model) and model.lineage.get("has_whole_history", True)


def stream_known(model: StoredModel, mark: Mark) -> Iterator[Ints]:
    """Read the model's known triples in batches [n, 3]. A model may carry none.

    "active" gives those of its graph, and "trained" those that it or an ancestor trained on.
    "held_out" gives the others of its graph.
    """
    if not has_known_triples(model):
        return
    path = model.path / KNOWN_TRIPLES
    limits = (len(model.entities), len(model.relations), len(model.entities))
    with MODEL.reading(path), pq.ParquetFile(path) as parquet:
        for batch in parquet.iter_batches(TRIPLES_PER_READ):
            if mark == "held_out":  # a triple that has left the graph is listed only if trained on
                kept = batch.filter(pc.invert(batch["trained"]))
            elif mark == "active" and mark not in batch.column_names:  # only a warm start has it
                kept = batch
            else:
                kept = batch.filter(batch[mark])
            columns = [kept[name].to_numpy() for name in TRIPLE_COLUMNS]
            triples = np.stack(columns, axis=1, dtype=np.int64)
            if (triples < 0).any() or (triples >= limits).any():
                raise ValueError("it holds an id that has no label")
            yield triples


class AnswerIndex:
    """Finds the known answers to a set of queries.

    A query is a row of int64 ids [3] and the `part` of it that is asked for: HEAD, RELATION or
    TAIL. The id in that column is ignored. The index reads the known triples once, a batch at a
    time, and keeps only those that answer some query.

    Three ids need not fit in one integer. So each distinct query gets a slot, and each known
    answer is an entry `slot << 32 | answer` in one sorted array.
    """

    def __init__(
        self, queries: Ints, parts: Sequence[int], known: Iterable[Ints] | None = None
    ) -> None:
        """Index the answers that the batches of `known` give to each of `parts` of `queries`.

        By default the queries are the known triples themselves, which saves searching for them.
        """
        keys = np.concatenate([_keys(queries, part) for part in parts])
        self._keys, slots = np.unique(keys, return_inverse=True)
        if known is None:
            answers = np.concatenate([queries[:, part] for part in parts])
            self._entries: Ints = slots << 32 | answers
        else:
            found = [self._pack(triples, part) for triples in known for part in parts]
            self._entries = np.concatenate([np.empty(0, np.int64), *found])
        self._entries.sort()
        # One more slot, which is empty, serves the queries that were not indexed.
        self._starts = np.searchsorted(self._entries, np.arange(len(self._keys) + 2) << 32)

    def __len__(self) -> int:
        return len(self._entries)

    def answers(self, start: int = 0, stop: int | None = None) -> Ints:
        """The ids in one span, which are sorted, or by default those of all spans."""
        return self._entries[start:stop] & LOW_32_BITS

    def spans(self, queries: Ints, part: int) -> Ints:
        """Where each query's answers start and stop among `answers()`: [n, 3] -> [n, 2]."""
        slots = _positions(_keys(queries, part), self._keys)
        return np.stack([self._starts[slots], self._starts[slots + 1]], axis=1)

    def locate(self, triples: Ints, part: int) -> Ints:
        """The positions among `answers()` of the triples that the index holds, in their order."""
        positions = _positions(self._pack(triples, part), self._entries)
        held: Ints = positions[positions < len(self)]
        return held

    def _pack(self, triples: Ints, part: int) -> Ints:
        """The entries of the triples that answer an indexed query."""
        slots = _positions(_keys(triples, part), self._keys)
        is_asked = slots < len(self._keys)
        entries: Ints = slots[is_asked] << 32 | triples[is_asked, part]
        return entries


def are_among(few: Ints, many: Iterable[Ints]) -> Bools:
    """Whether each triple of `few` [n, 3] occurs in the batches of `many`, which are not kept."""
    if not len(few):
        return np.zeros(0, bool)
    index = AnswerIndex(few, [TAIL])
    is_found = np.zeros(len(index), bool)
    for triples in many:
        is_found[index.locate(triples, TAIL)] = True
    return is_found[index.locate(few, TAIL)]


def _keys(queries: Ints, part: int) -> Ints:
    """One integer for each query: 31 bits for each id that it gives, and 2 for `part`."""
    first, second = (column for column in (HEAD, RELATION, TAIL) if column != part)
    keys: Ints = queries[:, first] << 33 | queries[:, second] << 2 | int(part)
    return keys


def _positions(values: Ints, ordered: Ints) -> Ints:
    """Where each of `values` first occurs in the sorted array `ordered`, or len(ordered)."""
    positions = np.full(len(values), len(ordered))
    if len(ordered):
        order = np.argsort(values)  # searching in order stays in the cache, and repays the sort
        values = values[order]
        nearest = np.searchsorted(ordered, values)
        is_found = ordered.take(nearest, mode="clip") == values
        positions[order[is_found]] = nearest[is_found]
    return positions

"""The triples that a model carries, and the index that finds the known answers to a query."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..arrays import HEAD, RELATION, TAIL, TRIPLE_COLUMNS, Bools, Ints, expand_spans, positions_in
from ..errors import InputError
from .folder import KNOWN_TRIPLES, MODEL, StoredModel

TRIPLES_PER_READ = 2**18
LOW_32_BITS = 2**32 - 1

SELF_LINKING = (
    "self_linking_relations"  # in the manifest of a model that is published without triples
)

Mark = Literal["active", "train", "trained", "held_out"]


def has_known_triples(model: StoredModel) -> bool:
    return (model.path / KNOWN_TRIPLES).is_file()


def require_known_triples(model: StoredModel, problem: str) -> None:
    """Refuse a model without known triples. `problem` says what cannot be done then."""
    if not has_known_triples(model):
        raise InputError(
            f"{problem}: this model does not carry them. Use its own folder, publish it with "
            "publish.known_triples=true, or import it with --trained-on."
        )


def self_linking_relations(model: StoredModel) -> Bools:
    """Which relations link an entity to itself in train. If the model cannot tell, any may."""
    relations = np.arange(len(model.relations))
    if not has_known_triples(model):
        return np.isin(relations, model.manifest.get(SELF_LINKING, relations))
    links_itself = np.zeros(len(relations), bool)
    for triples in stream_known(model, "train"):
        links_itself[triples[triples[:, HEAD] == triples[:, TAIL], RELATION]] = True
    return links_itself


def has_whole_history(model: StoredModel) -> bool:
    """Whether the model can name every triple that it or an ancestor trained on."""
    return has_known_triples(model) and model.lineage.get("has_whole_history", True)


def stream_known(model: StoredModel, mark: Mark) -> Iterator[Ints]:
    """Read the model's known triples in batches [n, 3]. A model may carry none.

    "active" gives those of its graph, and "trained" those that it or an ancestor trained on.
    "train" gives those that are both, and "held_out" the others of its graph.
    """
    if not has_known_triples(model):
        return
    path = model.path / KNOWN_TRIPLES
    limits = (len(model.entities), len(model.relations), len(model.entities))
    with MODEL.reading(path), pq.ParquetFile(path) as parquet:
        unsaved = model.unsaved.known.to_batches() if model.unsaved else []
        for batch in chain(parquet.iter_batches(TRIPLES_PER_READ), unsaved):
            kept = batch
            if mark == "held_out":  # a triple that has left the graph is listed only if trained on
                kept = kept.filter(pc.invert(kept["trained"]))
            if mark in ("trained", "train"):
                kept = kept.filter(kept["trained"])
            if mark in ("active", "train") and "active" in kept.column_names:  # of a warm start
                kept = kept.filter(kept["active"])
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
        slots = positions_in(self._keys, _keys(queries, part))
        return np.stack([self._starts[slots], self._starts[slots + 1]], axis=1)

    def answers_to(self, queries: Ints, part: int) -> tuple[Ints, Ints]:
        """All the answers to queries [n, 3]: for each, the position of its query, and its id."""
        owners, positions = expand_spans(self.spans(queries, part))
        return owners, self._entries[positions] & LOW_32_BITS

    def locate(self, triples: Ints, part: int) -> Ints:
        """The positions among `answers()` of the triples that the index holds, in their order."""
        positions = positions_in(self._entries, self._pack(triples, part))
        held: Ints = positions[positions < len(self)]
        return held

    def _pack(self, triples: Ints, part: int) -> Ints:
        """The entries of the triples that answer an indexed query."""
        slots = positions_in(self._keys, _keys(triples, part))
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

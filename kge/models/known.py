"""The triples that a model carries, and finding a few triples among many."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
import pyarrow.parquet as pq

from ..arrays import TAIL, TRIPLE_COLUMNS, Bools, Ints
from ..errors import InputError
from .folder import KNOWN_TRIPLES, MODEL, StoredModel

TRIPLES_PER_READ = 2**18


def has_known_triples(model: StoredModel) -> bool:
    return (model.path / KNOWN_TRIPLES).is_file()


def has_whole_history(model: StoredModel) -> bool:
    """Whether it can name every triple that it or an ancestor trained on."""
    return has_known_triples(model) and model.lineage.get("has_whole_history", True)


def stream_known(model: StoredModel, mark: Literal["active", "trained"]) -> Iterator[Ints]:
    """Those in the model's graph, or those that it or an ancestor trained on. It may have none."""
    if not has_known_triples(model):
        return
    path = model.path / KNOWN_TRIPLES
    limits = (len(model.entities), len(model.relations), len(model.entities))
    with MODEL.reading(path), pq.ParquetFile(path) as parquet:
        for batch in parquet.iter_batches(TRIPLES_PER_READ):
            # Only a warm start leaves triples that are not active, and writes that column.
            are_all = mark == "active" and mark not in batch.column_names
            kept = batch if are_all else batch.filter(batch[mark])
            triples = np.stack([kept[name].to_numpy() for name in TRIPLE_COLUMNS], 1, dtype="i8")
            if (triples < 0).any() or (triples >= limits).any():
                raise ValueError("it holds an id that has no label")
            yield triples


class KnownAnswers:
    """The graph's triples, by any two of their parts. Each index is made at its first use."""

    def __init__(self, model: StoredModel) -> None:
        self._model = model
        self._indexes: dict[int, tuple[Ints, Ints]] = {}

    def of(self, query: Ints, part: int) -> Ints:
        """The ids that make a known triple in the place of the query's `part`."""
        if part not in self._indexes:
            self._indexes[part] = self._index(part)
        (keys, answers), key = self._indexes[part], _key_without(part, query)
        return answers[np.searchsorted(keys, key) : np.searchsorted(keys, key, side="right")]

    def _index(self, part: int) -> tuple[Ints, Ints]:
        if not has_known_triples(self._model):
            raise InputError(
                "Known triples cannot be left out: this model does not carry them. Use its own "
                "folder, or publish it with publish.known_triples=true."
            )
        triples = np.concatenate(list(stream_known(self._model, "active")))
        order = np.argsort(keys := _key_without(part, triples))
        return keys[order], triples[order, part]


def _key_without(part: int, triples: Ints) -> Ints:
    first, second = np.delete(triples, part, axis=-1).T
    key: Ints = first << 32 | second
    return key


def are_among(few: Ints, many: Iterable[Ints]) -> Bools:
    """For each of `few` triples, whether one pass over the batches of `many` meets it."""
    if not len(few):
        return np.zeros(0, bool)
    starts = np.unique(_key_without(TAIL, few))

    def keys(triples: Ints) -> Ints:
        """Three ids need not fit in one integer, but a place in `starts` and a tail do."""
        start = _key_without(TAIL, triples)
        places = np.minimum(np.searchsorted(starts, start), len(starts) - 1)
        packed: Ints = (places << 32 | triples[:, TAIL])[starts[places] == start]
        return packed

    wanted = keys(few)
    distinct = np.unique(wanted)
    is_met = np.zeros(len(distinct), bool)
    for met in map(keys, many):
        places = np.minimum(np.searchsorted(distinct, met), len(distinct) - 1)
        is_met[places[distinct[places] == met]] = True
    return is_met[np.searchsorted(distinct, wanted)]

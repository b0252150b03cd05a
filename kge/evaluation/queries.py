"""Choosing what to rank: the triples, the known answers to filter out, and the candidates."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Bools, Ints
from kgeflow.data.alignment import Alignment
from kgeflow.data.dataset import Split
from kgeflow.errors import InputError
from kgeflow.kernels.shuffling import key_for, permute
from kgeflow.models.known import AnswerIndex
from kgeflow.models.labels import TYPE
from kgeflow.models.scorer import Side
from kgeflow.models.types import Schema

TRIPLES_PER_DRAW = 256  # so many consecutive triples of a split share their sampled candidates


class Queries(NamedTuple):
    """Triples, each of which is a query for each `Side`, and the known answers to those queries.

    It is plain arrays, so that it can lie in shared memory and go to a kernel.
    """

    triples: Ints  # [n, 3]
    spans: Ints  # [n, side, 2]: where in `known` a query's answers start and stop
    known: Ints  # entity ids, sorted within each span

    @classmethod
    def with_known_answers(cls, triples: Ints, known_triples: Iterable[Ints]) -> "Queries":
        """Find the answers to the queries of `triples`, in one pass over `known_triples`."""
        parts = [side.answer for side in Side]
        index = AnswerIndex(triples, parts, known_triples)
        spans = np.stack([index.spans(triples, part) for part in parts], axis=1)
        return cls(triples, spans, index.answers())

    def subset(self, rows: slice | Ints) -> "Queries":
        return Queries(self.triples[rows], self.spans[rows], self.known)


def is_in_sample(positions: Ints, size: int, total: int) -> Bools:
    """Whether each position in range(total) belongs to a fixed random sample of `size` of them."""
    chosen: Bools = permute(positions, total, key_for("validation")) < size
    return chosen


def read_sample(split: Split, size: int) -> Ints:
    """Read a fixed random sample of up to `size` triples from a split, which must not be empty."""
    chosen = []
    start = 0
    for triples in split.stream():
        positions = start + np.arange(len(triples))
        chosen.append(triples[is_in_sample(positions, size, split.size)])
        start += len(triples)
    return np.concatenate(chosen)


def draw_candidates(
    positions: Ints, entities: Ints, count: int, cumulative_degrees: Ints, by_degree: int
) -> Iterator[tuple[Ints, Ints]]:
    """Sample candidates for the triples at `positions` in a split, whichever shard has them.

    Each group of triples gets `count` of the `entities` uniformly, and `by_degree` more in
    proportion to their degrees. Yield a group's indices into `positions`, and its candidates,
    which are distinct and sorted.
    """
    groups = positions // TRIPLES_PER_DRAW
    endpoint_count = cumulative_degrees[-1]  # the heads and tails of the training triples
    first_endpoints = np.arange(min(by_degree, endpoint_count))
    for group in np.unique(groups).tolist():
        uniform = permute(np.arange(count), len(entities), key_for("candidates", group))
        endpoints = permute(first_endpoints, endpoint_count, key_for("ends", group))
        weighted = np.searchsorted(cumulative_degrees, endpoints, side="right")
        yield np.flatnonzero(groups == group), entities[np.union1d(uniform, weighted)]


class TypedCandidates:
    """Narrows candidates down to the types of a relation: by the dataset's, or else the model's."""

    def __init__(self, alignment: Alignment) -> None:
        model, dataset = alignment.model, alignment.dataset
        self._schema = model.schema
        if TYPE in dataset.entities.attributes:
            entities = model.entities.with_attributes_of(dataset.entities)
            self._schema = Schema(entities, model.relations.with_attributes_of(dataset.relations))
        if not self._schema.types:
            raise InputError(
                "A typed evaluation needs the entities' types. Ingest the graph with --entities "
                "FILE, whose column `type` gives them."
            )

    def group(self, relations: Ints, candidates: Ints) -> Iterator[tuple[Ints, Side, Ints]]:
        """Yield positions in `relations`, a side, and the candidates that those queries share."""
        for side in Side:
            for types, rows in self._schema.group(relations, side.answer).items():
                yield rows, side, candidates[self._schema.types.fitting(types)[candidates]]

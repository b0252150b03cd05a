"""A model's definition, bound to the numbers that its scores depend on."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ..arrays import HEAD, TAIL, Floats, Ints, row_blocks
from .algebra import Array, joined, library_of
from .comparators import Comparator
from .definitions import MODELS, Definition, Numbers, Operator


class Side(IntEnum):
    """The end of a triple that a query asks for. The other end is the query's anchor."""

    TAIL = 0
    HEAD = 1

    @property
    def anchor(self) -> int:
        return HEAD if self is Side.TAIL else TAIL

    @property
    def answer(self) -> int:
        return TAIL if self is Side.TAIL else HEAD


@dataclass(frozen=True)
class Scorer:
    definition: Definition
    dim: int
    gamma: float
    reciprocal: bool
    relation_count: int  # without the inverses
    phase_scale: float | None  # radians for each unit of a stored phase

    @classmethod
    def create(
        cls,
        name: str,
        dim: int,
        gamma: float,
        reciprocal: bool,
        relation_count: int,
        phase_scale: float | None = None,
    ) -> "Scorer":
        definition = MODELS[name]
        if phase_scale is None and definition.relations is Numbers.PHASE:
            phase_scale = math.pi / definition.embedding_range(dim, gamma)
        return cls(definition, dim, gamma, reciprocal, relation_count, phase_scale)

    @property
    def comparator(self) -> Comparator:
        return self.definition.comparator

    @property
    def offset(self) -> float:
        """What turns a comparator's value into the model's score."""
        return self.gamma if self.comparator.is_distance else 0.0

    def table_shapes(self, entity_count: int) -> dict[str, tuple[int, int]]:
        relation_rows = self.relation_count * (2 if self.reciprocal else 1)
        return {
            "entity": (entity_count, self.dim),
            "relation": (relation_rows, self.definition.relation_dim(self.dim)),
        }

    def relation_rows(self, relations: Ints, side: Side) -> Ints:
        """Where the relation table keeps `relations` for queries of this side."""
        inverse = self.reciprocal and side is Side.HEAD
        return relations + self.relation_count if inverse else relations

    def operator(self, side: Side) -> Operator:
        forward = self.reciprocal or side is Side.TAIL
        return self.definition.tail_query if forward else self.definition.head_query

    def relation_vectors(self, rows: Array) -> Array:
        """Rows of the relation table, as the operator takes them."""
        if self.phase_scale is None:
            return rows
        library, angles = library_of(rows), rows * self.phase_scale
        return joined(library.cos(angles), library.sin(angles))

    def queries(
        self, tables: dict[str, Floats], anchors: Ints, relations: Ints, side: Side
    ) -> Floats:
        """Query vectors for ids, in float64."""
        queries, relation = np.empty((len(anchors), self.dim)), tables["relation"]
        ids = self.relation_rows(relations, side)
        for part in row_blocks(relation, len(anchors)):  # a relation's row may be a whole matrix
            vectors = self.relation_vectors(relation[ids[part]].astype(np.float64))
            entities = tables["entity"][anchors[part]].astype(np.float64)
            queries[part] = self.operator(side)(entities, vectors)
        return queries

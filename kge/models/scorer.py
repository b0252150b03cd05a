"""Scoring triples of ids with a model's definition and its tables.

In the shapes, B is a batch of queries and D is `Scorer.vector_dim`.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ..arrays import HEAD, TAIL, Floats, Ints, blocks, row_blocks
from .algebra import Array
from .comparators import Comparator
from .definitions import Definition, Operator
from .numbers import LIFTS, Numbers

TRIPLES_PER_BLOCK = 1024
PAIRS_PER_BLOCK = 128


class Side(IntEnum):
    """The end of a triple that a query asks for. The other end is the query's anchor."""

    TAIL = 0
    HEAD = 1

    @property
    def anchor(self) -> int:
        """The column of a triple that the query gives."""
        return HEAD if self is Side.TAIL else TAIL

    @property
    def answer(self) -> int:
        """The column of a triple that the query asks for."""
        return TAIL if self is Side.TAIL else HEAD


@dataclass(frozen=True)
class Scorer:
    """A model's definition, with the settings that its scores depend on. It holds no tables.

    A `reciprocal` model learns an inverse for each relation, and answers a head query as the tail
    query of the inverse (Lacroix, Usunier and Obozinski 2018).
    """

    definition: Definition
    dim: int
    gamma: float
    reciprocal: bool
    relation_count: int  # without the inverses
    phase_scale: float | None  # radians for each unit of a stored phase

    @classmethod
    def create(
        cls,
        definition: Definition,
        dim: int,
        gamma: float,
        reciprocal: bool,
        relation_count: int,
        phase_scale: float | None = None,
    ) -> "Scorer":
        """By default, a stored phase of ρ stands for the angle π."""
        if phase_scale is None and Numbers.PHASE in (definition.entities, definition.relations):
            phase_scale = math.pi / definition.embedding_range(dim, gamma)
        return cls(definition, dim, gamma, reciprocal, relation_count, phase_scale)

    @property
    def comparator(self) -> Comparator:
        return self.definition.comparator

    @property
    def offset(self) -> float:
        """What is added to a comparator's value to give the model's score."""
        return self.gamma if self.comparator.is_distance else 0.0

    @property
    def vector_dim(self) -> int:
        return self.definition.vector_dim(self.dim)

    @property
    def groups_by_relation(self) -> bool:
        """Whether a candidate's vector depends on the query's relation."""
        return self.definition.transform is not None and self.definition.transform.per_relation

    def table_shapes(self, entity_count: int) -> dict[str, tuple[int, int]]:
        """The name and the shape of each table that the model learns."""
        relation_rows = self.relation_count * (2 if self.reciprocal else 1)
        shapes = {
            "entity": (entity_count, self.dim),
            "relation": (relation_rows, self.definition.relation_dim(self.dim)),
        }
        if transform := self.definition.transform:
            shapes[transform.table] = (
                (relation_rows, self.dim**2) if transform.per_relation else (1, 1)
            )
        return shapes

    def relation_rows(self, relations: Ints, side: Side) -> Ints:
        """The rows of the relation table that queries of this side use for `relations`."""
        is_inverse = self.reciprocal and side is Side.HEAD
        return relations + self.relation_count if is_inverse else relations

    def transform_rows(self, relation_rows: Ints) -> Ints:
        """The rows of the transform's table that go with rows of the relation table."""
        return relation_rows if self.groups_by_relation else np.zeros_like(relation_rows)

    def anchors_are_heads(self, side: Side) -> bool:
        """Whether the operator takes this side's anchors as heads, as it does with inverses."""
        return self.reciprocal or side is Side.TAIL

    def operator(self, side: Side) -> Operator:
        model = self.definition
        return model.tail_query if self.anchors_are_heads(side) else model.head_query

    def anchor_slopes(self, query_slopes: Floats, relations: Floats, side: Side) -> Floats:
        """Carry the gradients of this side's queries back to their anchors' vectors."""
        model = self.definition
        other = model.head_query if self.anchors_are_heads(side) else model.tail_query
        slopes: Floats = model.comparator.carry_back(lambda v: other(v, relations), query_slopes)
        return slopes

    def vectors(self, rows: Array, numbers: Numbers) -> Array:
        """Turn stored rows into what transforms and operators take, as `Numbers` describes."""
        if numbers not in LIFTS:
            return rows
        return LIFTS[numbers].apply(rows * self.phase_scale if numbers is Numbers.PHASE else rows)

    def row_slopes(self, rows: Array, vectors: Array, slopes: Array, numbers: Numbers) -> Array:
        """Carry the gradients of `vectors` back to the stored rows that they were made of."""
        if numbers not in LIFTS:
            return slopes
        carried = LIFTS[numbers].backward(rows, vectors, slopes)
        return self.phase_scale * carried if numbers is Numbers.PHASE else carried

    def queries(
        self, tables: dict[str, Floats], anchors: Ints, relations: Ints, side: Side
    ) -> Floats:
        """Compute the query vectors of ids, in float64: [B], [B] -> [B, D]."""
        queries = np.empty((len(anchors), self.vector_dim))
        entities = self.entity_vectors(tables, anchors[:, None], relations, side)[:, 0]
        operator = self.operator(side)
        table = tables["relation"]
        ids = self.relation_rows(relations, side)
        for block in row_blocks(table, len(anchors)):  # a relation's row may be a whole matrix
            rows = table[ids[block]].astype(np.float64)
            queries[block] = operator(
                entities[block], self.vectors(rows, self.definition.relations)
            )
        return queries

    def scores(
        self, tables: dict[str, Floats], anchors: Ints, relations: Ints, answers: Ints, side: Side
    ) -> Floats:
        """Score each answer for its own query, in float64: three arrays of ids [B] -> [B]."""
        scores = np.empty(len(anchors))
        for rows in blocks(len(scores), TRIPLES_PER_BLOCK):
            own = np.arange(rows.stop - rows.start)
            scores[rows] = self.answer_scores(
                tables, anchors[rows], relations[rows], side, own, answers[rows]
            )
        return scores

    def answer_scores(
        self,
        tables: dict[str, Floats],
        anchors: Ints,
        relations: Ints,
        side: Side,
        queries: Ints,
        answers: Ints,
    ) -> Floats:
        """As `scores`, for many answers [n] to few queries [B]. `queries` says whose each is."""
        vectors = self.queries(tables, anchors, relations, side)
        return self.compare(tables, vectors, relations, side, queries, answers) + self.offset

    def compare(
        self,
        tables: dict[str, Floats],
        vectors: Floats,
        relations: Ints,
        side: Side,
        queries: Ints,
        answers: Ints,
    ) -> Floats:
        """The comparator's value for each query vectors[queries[i]] and entity answers[i]."""
        values = np.empty(len(answers))
        for pairs in blocks(len(answers), PAIRS_PER_BLOCK):
            own = queries[pairs]
            # One at a time through the transform: a product's rounding would depend on the others.
            candidates = self.entity_vectors(tables, answers[pairs, None], relations[own], side)
            values[pairs] = self.comparator.paired(vectors[own], candidates[:, 0])
        return values

    def candidates(
        self, tables: dict[str, Floats], entities: Ints, relation: int, side: Side
    ) -> Floats:
        """Compute what a relation's queries are compared with: ids [C] -> float32 [C, D]."""
        if self.definition.compares_stored_rows:
            return tables["entity"].take(entities, axis=0)
        [exact] = self.entity_vectors(tables, entities[None], np.array([relation]), side)
        return np.asarray(exact, np.float32)

    def entity_vectors(
        self, tables: dict[str, Floats], entities: Ints, relations: Ints, side: Side
    ) -> Floats:
        """Look up entities [B, n], and transform them for relations [B]: float64 [B, n, D]."""
        rows = tables["entity"][entities].astype(np.float64)
        vectors: Floats = self.vectors(rows, self.definition.entities)
        if transform := self.definition.transform:
            table = tables[transform.table]
            ids = self.transform_rows(self.relation_rows(relations, side))
            for block in row_blocks(table, len(ids)):
                parameters = table[ids[block]].astype(np.float64)
                vectors[block] = transform.apply(vectors[block], parameters)
        return vectors

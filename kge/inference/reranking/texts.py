"""Evidence from the entities' texts, which a frozen encoder has turned into vectors.

A query's vector is its anchor's, times its relation's matrix, plus its relation's offset. A
candidate's score is the dot product of its own vector with that. W is the encoder's width.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...models.folder import StoredModel
from ..from_text import TextNeighbours, has_only_text


@dataclass(frozen=True)
class Texts:
    """The vectors, what was learned to do with them, and rows for the entities that lack one."""

    vectors: Floats  # float16 [entities, W], of length 1, or of zeros where there is no text
    matrices: Floats  # float16 [M, W, W]. Rare relations share the first, which is diagonal
    matrix_of: Ints  # [directed relations]
    offsets: Floats  # [directed relations, W]
    stand_in_ids: Ints  # the entities that have a text and no trained row
    stand_in_rows: Floats

    def with_stand_ins(self, model: StoredModel) -> "Texts":
        """Derive the rows that a model lacks."""
        wanted = np.flatnonzero(has_only_text(model.entities) & self.has_text)
        neighbours = TextNeighbours.by_vectors(model.entities, wanted, self.table)
        ids, rows = neighbours.average(model.tables["entity"])
        return replace(self, stand_in_ids=ids, stand_in_rows=rows)

    @cached_property
    def table(self) -> Floats:
        """The vectors in float32, for products."""
        return self.vectors.astype(np.float32)

    @cached_property
    def has_text(self) -> Bools:
        return np.asarray(self.table.any(axis=1))

    def queries(self, anchors: Ints, relations: Ints, is_transposed: bool = False) -> Floats:
        """The queries' vectors [Q, W], in float64 so that no batch changes them.

        Transposed, they score a candidate by how well the anchor answers the candidate's own query.
        """
        vectors = self.table[anchors].astype(np.float64)
        queries = np.zeros_like(vectors) if is_transposed else self.offsets[relations].astype(float)
        for matrix in np.unique(self.matrix_of[relations]):
            rows = self.matrix_of[relations] == matrix
            own = self._matrices[matrix]
            queries[rows] += vectors[rows] @ (own.T if is_transposed else own)
        return queries

    @cached_property
    def _matrices(self) -> Floats:
        return self.matrices.astype(np.float64)

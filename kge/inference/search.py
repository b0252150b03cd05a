"""Scoring every entity in float32, with numpy or on one of torch's devices."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints, row_blocks
from ..models.algebra import Array, library_of, root
from ..models.folder import StoredModel
from ..models.scorer import Side


class Place(Protocol):
    def put(self, array: NDArray[Any]) -> Array: ...

    def get(self, array: Array, /) -> NDArray[Any]: ...


class Host:
    put = get = staticmethod(np.asarray)


class Search:
    def __init__(self, stored: StoredModel, place: Place) -> None:
        self._scorer, self._tables, self._place = stored.scorer, stored.tables, place

    def answers(self, anchors: Ints, relations: Ints, side: Side) -> Floats:
        """To the one query that the ids make."""
        scorer, model = self._scorer, self._scorer.definition
        exact = scorer.queries(self._tables, anchors, relations, side)
        query, lens_row = self._place.put(exact.astype(np.float32)), None
        if model.lens:
            [row] = scorer.lens_rows(scorer.relation_rows(relations, side))
            lens_row = self._place.put(self._tables[model.lens.table][row])

        def score(rows: Array) -> Array:
            vectors = scorer.vectors(rows, model.entities)
            seen = model.lens.apply(vectors, lens_row) if model.lens else vectors
            return scorer.comparator.crossed(query, seen)[0]

        return self._over_all(score)

    def cosines(self, entity: int) -> Floats:
        direction = _unit(self._place.put(self._tables["entity"][entity]))
        return self._over_all(lambda rows: _unit(rows) @ direction)

    def _over_all(self, score: Callable[[Array], Array]) -> Floats:
        scores = [score(rows) for rows in self._blocks]
        return self._place.get(library_of(scores[0]).concatenate(scores))

    @cached_property
    def _blocks(self) -> list[Array]:
        entity = self._tables["entity"]
        return [self._place.put(entity[rows]) for rows in row_blocks(entity)]


def _unit(vectors: Array) -> Array:
    return vectors / root((vectors * vectors).sum(-1))[..., None]

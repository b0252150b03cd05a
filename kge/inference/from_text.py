"""Deriving a row for an entity that has only a text, from trained entities with similar texts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Bools, Floats, Ints, blocks
from ..models.folder import StoredModel
from ..models.labels import FROM_TEXT, Labels
from ..models.types import EntityTypes
from .search import Pairs, SearchOptions, best_products
from .words import Words

NEIGHBOURS = 8
TEMPERATURE = 0.05  # of the softmax over their similarities, which are cosines
TEXTS_PER_BLOCK = 64


class TextNeighbours(NamedTuple):
    """Some entities' nearest trained entities by text. The arrays have one value for each pair."""

    entities: Ints
    neighbours: Ints
    similarities: Floats

    @classmethod
    def by_vectors(cls, labels: Labels, ids: Ints, vectors: Floats) -> "TextNeighbours":
        """Compare the texts of `ids` with the others', by an encoder's `vectors` of them all."""
        parts = []
        for own, eligible in _split_by_kind(labels, ids):
            pairs = best_products(vectors[own], vectors, eligible, SearchOptions(NEIGHBOURS))
            entities = own[pairs.queries]
            parts.append((entities, pairs.ids, np.vecdot(vectors[entities], vectors[pairs.ids])))
        return cls._join(parts)

    @classmethod
    def by_words(cls, labels: Labels, ids: Ints) -> "TextNeighbours":
        """Compare them without an encoder, by the cosine of their words, weighted by rarity."""
        if not len(ids):
            return cls._join([])
        words = Words(labels)
        parts = []
        for own, eligible in _split_by_kind(labels, ids):
            for block in blocks(len(own), TEXTS_PER_BLOCK):
                pairs, cosines = words.similar(own[block])
                usable = eligible[pairs.ids]
                best, similarities = pairs.take(usable).best(cosines[usable], NEIGHBOURS)
                parts.append((own[block][best.queries], best.ids, similarities))
        return cls._join(parts)

    def average(self, table: Floats) -> tuple[Ints, Floats]:
        """The entities that have neighbours, and for each a weighted mean of those ones' rows."""
        ids, owners = np.unique(self.entities, return_inverse=True)
        weights = np.exp(self.similarities.astype(np.float64) / TEMPERATURE)
        weights /= np.bincount(owners, weights)[owners]
        rows = np.zeros((len(ids), table.shape[1]), np.float32)
        for block in blocks(len(owners), 2**14):
            np.add.at(rows, owners[block], weights[block, None] * table[self.neighbours[block]])
        return ids, rows

    @classmethod
    def _join(cls, parts: list[tuple[Ints, Ints, Floats]]) -> "TextNeighbours":
        return cls(*map(np.concatenate, zip((*Pairs(), np.empty(0)), *parts, strict=True)))


def has_only_text(labels: Labels) -> Bools:
    """Which active entities have a text, and no trained row."""
    return labels.active & ~labels.is_trained & np.asarray(labels.descriptions.is_valid(), np.bool_)


def with_rows_from_text(model: StoredModel, ids: Ints, rows: Floats) -> StoredModel:
    """A copy of a model in memory, in which some entities have these rows, and count as trained."""
    table = np.array(model.tables["entity"])
    table[ids] = rows
    is_from_text = model.entities.is_from_text.copy()
    is_from_text[ids] = True
    entities = model.entities.with_attributes({FROM_TEXT: pa.array(is_from_text)})
    return replace(model, tables=model.tables | {"entity": table}, entities=entities)


def _split_by_kind(labels: Labels, ids: Ints) -> list[tuple[Ints, Bools]]:
    """Group entities by their types, each group with the entities that may be its neighbours."""
    types = EntityTypes(labels)
    kinds, types_of_kind = types.kinds
    usable = labels.active & (labels.train_degree > 0) & np.asarray(labels.descriptions.is_valid())
    groups = []
    for kind in np.unique(kinds[ids]):
        alike = usable & types.having(types_of_kind[kind])
        groups.append((ids[kinds[ids] == kind], alike if alike.any() else usable))
    return groups

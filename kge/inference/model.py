"""A trained model, asked and answering in labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..errors import InputError, KgeflowError
from ..models.folder import StoredModel
from ..models.labels import UNKNOWN, Labels
from ..models.scorer import Side
from .search import Host, Place, Search


@dataclass(frozen=True)
class Prediction:
    head: str
    relation: str
    tail: str
    score: float


@dataclass(frozen=True)
class Neighbour:
    entity: str
    score: float


class Model:
    """Scores, completions, neighbours and embeddings. A higher score is more plausible."""

    def __init__(self, stored: StoredModel, place: Place | None = None) -> None:
        self._stored, self._search = stored, Search(stored, place or Host())
        self._scorer, self._entity = stored.scorer, stored.tables["entity"]

    def __repr__(self) -> str:
        return (
            f"<{self._scorer.definition.name} model of {len(self._stored.entities):,} entities "
            f"and {len(self._stored.relations):,} relations at {self.path}>"
        )

    @property
    def path(self) -> Path:
        return self._stored.path

    @property
    def entities(self) -> list[str]:
        """The entities' labels; row i of the entity table belongs to the ith."""
        return list(self._stored.entities.texts.to_pylist())

    @property
    def relations(self) -> list[str]:
        return list(self._stored.relations.texts.to_pylist())

    def score(self, triples: Iterable[tuple[str, str, str]]) -> Floats:
        """The score of each (head, relation, tail), as the answer to its tail query."""
        ids = [self._triple_ids(triple) for triple in triples]
        heads, relations, tails = np.array(ids, np.int64).reshape(-1, 3).T
        return self._paired(heads, relations, tails, Side.TAIL)

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        top: int = 10,
    ) -> list[Prediction]:
        """The best completions of a triple with one part left out, best first."""
        if head is None and relation is not None and tail is not None:
            heads = self._best_entities(tail, relation, Side.HEAD, top)
            return [Prediction(label, relation, tail, score) for label, score in heads]
        if head is not None and relation is None and tail is not None:
            relations = self._best_relations(head, tail, top)
            return [Prediction(head, label, tail, score) for label, score in relations]
        if head is not None and relation is not None and tail is None:
            tails = self._best_entities(head, relation, Side.TAIL, top)
            return [Prediction(head, relation, label, score) for label, score in tails]
        raise InputError("Give exactly two of head, relation and tail; the third is predicted.")

    def similar(self, entity: str, top: int = 10) -> list[Neighbour]:
        """The other entities whose embeddings are nearest by cosine, best first."""
        own = self._entity_id(entity)
        others = self._stored.entities.active & (np.arange(len(self._entity)) != own)
        scores = self._search.cosines(own)
        best = _top(scores, others, top)
        return [Neighbour(*pair) for pair in _ranked(self._stored.entities, best, scores[best])]

    def embed(self, entity: str | None = None, relation: str | None = None) -> Floats:
        """A copy of the stored row of an entity, or of a relation."""
        if entity is not None and relation is None:
            return np.array(self._entity[self._entity_id(entity)])
        if entity is None and relation is not None:
            return np.array(self._stored.tables["relation"][self._relation_id(relation)])
        raise InputError("Give either an entity or a relation to embed.")

    def _best_entities(
        self, anchor: str, relation: str, side: Side, top: int
    ) -> list[tuple[str, float]]:
        anchors = np.array([self._entity_id(anchor)])
        relations = np.array([self._relation_id(relation)])
        rough = self._search.answers(anchors, relations, side)
        best = _top(rough, self._stored.entities.active, top)
        # Scored again in float64, so that a triple has one score however it is asked for.
        scores = self._paired(anchors.repeat(len(best)), relations.repeat(len(best)), best, side)
        return _ranked(self._stored.entities, best, scores)

    def _best_relations(self, head: str, tail: str, top: int) -> list[tuple[str, float]]:
        labels = self._stored.relations
        heads = np.full(len(labels), self._entity_id(head))
        tails = np.full(len(labels), self._entity_id(tail))
        scores = self._paired(heads, np.arange(len(labels)), tails, Side.TAIL)
        best = _top(scores, labels.active, top)
        return _ranked(labels, best, scores[best])

    def _paired(self, anchors: Ints, relations: Ints, answers: Ints, side: Side) -> Floats:
        return self._scorer.scores(self._stored.tables, anchors, relations, answers, side)

    def _triple_ids(self, triple: tuple[str, str, str]) -> tuple[int, int, int]:
        if isinstance(triple, str) or len(triple) != 3:
            raise InputError(f"{triple!r} is no triple. Give a list of (head, relation, tail).")
        head, relation, tail = triple
        return self._entity_id(head), self._relation_id(relation), self._entity_id(tail)

    def _entity_id(self, label: str) -> int:
        return _id_in(self._stored.entities, label, "entity")

    def _relation_id(self, label: str) -> int:
        return _id_in(self._stored.relations, label, "relation")


def _id_in(labels: Labels, label: str, kind: str) -> int:
    index = labels.id_of(label)
    if index == UNKNOWN:
        raise InputError(
            f"The model has no {kind} {label!r}. Labels are text, spelt as in the source."
        )
    return index


def _top(scores: Floats, eligible: Bools, count: int) -> Ints:
    """The ids of the `count` highest eligible scores, in no order."""
    if count < 1:
        raise InputError(f"Cannot return the top {count}. Ask for 1 or more.")
    if not np.isfinite(scores).all():
        raise KgeflowError("The model gives scores that are not finite. Train it again.")
    ids = np.flatnonzero(eligible)
    return ids if count >= len(ids) else ids[np.argpartition(scores[ids], -count)[-count:]]


def _ranked(labels: Labels, ids: Ints, scores: Floats) -> list[tuple[str, float]]:
    return [(labels[int(ids[i])], float(scores[i])) for i in np.lexsort((ids, -scores))]

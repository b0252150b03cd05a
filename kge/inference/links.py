"""Predicting links and neighbours by id. Every command and method gets its answers from here."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import HEAD, RELATION, Bools, Floats, Ints, row_blocks
from ..models.algebra import root
from ..models.folder import StoredModel
from ..models.known import AnswerIndex, self_linking_relations
from ..models.scorer import Side
from .search import NumpyDevice, Pairs, Search, SearchDevice, SearchOptions

# A search rounds to float32, in a way that depends on the batch. It finds so many more answers than
# were asked for, and their exact scores decide which stay.
SPARE_ANSWERS = 2


class Filters(NamedTuple):
    """How many answers each query gets, and which may be given. An untrained one never is."""

    top: int
    among: Ints | None = None  # sorted ids, or None for all
    known: AnswerIndex | None = None  # the answers to leave out
    allow_self: bool = False  # even for a relation that never links an entity to itself


class Answers(NamedTuple):
    """The answers to a batch of queries, sorted by query and then best first. Each array is [n]."""

    queries: Ints  # the position of the answer's query
    ids: Ints
    ranks: Ints  # from 1
    scores: Floats  # in float64, so that a triple has one score however it is asked for

    @classmethod
    def best_of(cls, pairs: Pairs, scores: Floats, top: int) -> "Answers":
        """Keep the `top` best of each query's pairs."""
        best, scores = pairs.best(scores, top)
        return cls(*best, best.places + 1, scores)


class LinkPredictor:
    """Completes triples and finds neighbours, in a model's ids. Threads can share one."""

    def __init__(self, stored: StoredModel, device: SearchDevice | None = None) -> None:
        self._stored = stored
        self._search = Search(stored, device or NumpyDevice(), stored.entities.is_trained)

    def score(self, triples: Ints) -> Floats:
        """Score triples [n, 3] as answers to their tail queries."""
        heads, relations, tails = triples.T
        return self._stored.scorer.scores(self._stored.tables, heads, relations, tails, Side.TAIL)

    def complete(self, queries: Ints, part: int, filters: Filters) -> Answers:
        """Find the best ids for one `part` of queries [n, 3], whose ids there are ignored."""
        known = Pairs(*filters.known.answers_to(queries, part)) if filters.known else Pairs()
        if part == RELATION:
            return self._complete_relations(queries, known, filters)
        side = Side.HEAD if part == HEAD else Side.TAIL
        anchors = queries[:, side.anchor]
        relations = queries[:, RELATION]
        excluded = [known]
        if not filters.allow_self:
            excluded.append(Pairs.one_each(anchors).take(~self._links_itself[relations]))
        options = SearchOptions(filters.top + SPARE_ANSWERS, filters.among, Pairs.join(excluded))
        found = self._search.answers(anchors, relations, side, options)
        scores = self._stored.scorer.answer_scores(
            self._stored.tables, anchors, relations, side, *found
        )
        return Answers.best_of(found, scores, filters.top)

    def neighbours(self, entities: Ints, filters: Filters) -> Answers:
        """Find the other entities whose embeddings have the highest cosine with each entity's."""
        options = SearchOptions(
            filters.top + SPARE_ANSWERS, filters.among, Pairs.one_each(entities)
        )
        found = self._search.neighbours(entities, options)
        table = self._stored.tables["entity"]
        cosines = np.empty(len(found.ids))
        for block in row_blocks(table, len(cosines)):
            own, others = found.take(block)
            cosines[block] = _cosines(table[entities[own]], table[others])
        return Answers.best_of(found, cosines, filters.top)

    def _complete_relations(self, queries: Ints, known: Pairs, filters: Filters) -> Answers:
        """Relations are few, so all are scored exactly."""
        is_allowed = np.tile(self._stored.relations.is_trained, (len(queries), 1))
        if filters.among is not None:
            is_allowed &= np.isin(np.arange(is_allowed.shape[1]), filters.among)
        is_allowed[known] = False
        pairs = Pairs(*np.nonzero(is_allowed))
        triples = queries[pairs.queries]
        triples[:, RELATION] = pairs.ids
        return Answers.best_of(pairs, self.score(triples), filters.top)

    @cached_property
    def _links_itself(self) -> Bools:
        return self_linking_relations(self._stored)


def _cosines(first: Floats, second: Floats) -> Floats:
    """The cosine of each pair of rows, in float64: [n, D], [n, D] -> [n]."""

    def dot(left: Floats, right: Floats) -> Floats:
        return np.asarray(np.einsum("nd,nd->n", left, right, dtype=np.float64))

    cosines: Floats = dot(first, second) / root(dot(first, first)) / root(dot(second, second))
    return cosines

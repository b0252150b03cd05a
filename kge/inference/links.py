"""Predicting links and neighbours by id. Every command and method gets its answers from here."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import HEAD, RELATION, Bools, Floats, Ints, row_blocks
from ..models.algebra import root
from ..models.folder import StoredModel
from ..models.known import AnswerIndex, self_linking_relations
from ..models.scorer import Side
from .reranking.reranker import Reranked, Reranker
from .reranking.stored import SecondStage
from .search import SPARE_ANSWERS, NumpyDevice, Pairs, Search, SearchDevice, SearchOptions


class Filters(NamedTuple):
    """How many answers each query gets, and which may be given. An untrained one never is."""

    top: int
    among: Ints | None = None  # sorted ids, or None for all
    known: AnswerIndex | None = None  # the answers to leave out
    allow_self: bool = False  # even for a relation that never links an entity to itself
    embeddings_only: bool = False  # even if the model has a second stage
    min_probability: float = 0.0


class Answers(NamedTuple):
    """The answers to a batch of queries, sorted by query and then best first. Each array is [n]."""

    pairs: Pairs
    scores: Floats  # the embeddings', in float64, so that a triple has one however it is asked for
    probabilities: Floats | None = None  # from a second stage

    @classmethod
    def join(cls, tiers: list["Answers"], top: int) -> "Answers":
        """Give each query its answers of each tier in turn, until it has `top`."""
        pairs = Pairs.join([tier.pairs for tier in tiers])
        order = np.argsort(pairs.queries, kind="stable")
        kept = order[pairs.take(order).places < top]
        return cls(pairs.take(kept), np.concatenate([tier.scores for tier in tiers])[kept])


class _Queries(NamedTuple):
    """Queries for an entity, and what must not be their answers."""

    anchors: Ints
    relations: Ints
    side: Side
    options: SearchOptions


class LinkPredictor:
    """Completes triples and finds neighbours, in a model's ids. Threads can share one."""

    def __init__(self, stored: StoredModel, device: SearchDevice | None = None) -> None:
        self._stored = stored
        self._search = Search(stored, device or NumpyDevice(), stored.entities.is_trained)

    @cached_property
    def reranker(self) -> Reranker:
        """The second stage of a refined model."""
        return Reranker(self._stored, SecondStage.read(self._stored), self._search)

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
        options = SearchOptions(filters.top, filters.among, Pairs.join(excluded))
        asked = _Queries(anchors, relations, side, options)
        if filters.embeddings_only or not self._stored.is_refined:
            return self._by_embeddings(asked)

        reranked = self.reranker.rank(anchors, relations, side)
        trained = self.reranker.known_answers(anchors, relations, side)
        if self.reranker.stage.ranker is None:
            pairs, scores, _ = self._by_embeddings(asked)
        else:
            pairs, scores, _ = self._by_tiers(asked, trained, reranked)
        probabilities = reranked.probabilities_of(pairs, trained, len(anchors))
        is_likely = probabilities >= filters.min_probability
        return Answers(pairs.take(is_likely), scores[is_likely], probabilities[is_likely])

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
        return Answers(*found.best(cosines, filters.top))

    def _by_embeddings(self, queries: _Queries) -> Answers:
        anchors, relations, side, options = queries
        spare = options._replace(top=options.top + SPARE_ANSWERS)
        return self._best_of(self._search.answers(anchors, relations, side, spare), queries)

    def _by_tiers(self, queries: _Queries, trained: Pairs, reranked: Reranked) -> Answers:
        """The answers that train has, then the trees' candidates, and then any others."""
        anchors, relations, side, options = queries

        def are_allowed(pairs: Pairs) -> Bools:
            is_allowed = self._stored.entities.is_trained[pairs.ids]
            is_allowed &= ~np.isin(pairs.keys, options.excluded.keys)
            return (
                is_allowed
                if options.among is None
                else is_allowed & np.isin(pairs.ids, options.among)
            )

        is_allowed = are_allowed(reranked.pairs)
        first = self._best_of(trained.take(are_allowed(trained)), queries)
        second = Answers(reranked.pairs.take(is_allowed), reranked.scores[is_allowed])
        answers = Answers.join([first, second], options.top)

        short = np.flatnonzero(
            np.bincount(answers.pairs.queries, minlength=len(anchors)) < options.top
        )
        if not len(short):
            return answers
        placed = options._replace(excluded=Pairs.join([options.excluded, answers.pairs]))
        rest = self._by_embeddings(
            _Queries(anchors[short], relations[short], side, placed.of_queries(short))
        )
        last = Answers(Pairs(short[rest.pairs.queries], rest.pairs.ids), rest.scores)
        return Answers.join([answers, last], options.top)

    def _best_of(self, pairs: Pairs, queries: _Queries) -> Answers:
        anchors, relations, side, options = queries
        model = self._stored
        scores = model.scorer.answer_scores(model.tables, anchors, relations, side, *pairs)
        return Answers(*pairs.best(scores, options.top))

    def _complete_relations(self, queries: Ints, known: Pairs, filters: Filters) -> Answers:
        """Relations are few, so all are scored exactly."""
        is_allowed = np.tile(self._stored.relations.is_trained, (len(queries), 1))
        if filters.among is not None:
            is_allowed &= np.isin(np.arange(is_allowed.shape[1]), filters.among)
        is_allowed[known] = False
        pairs = Pairs(*np.nonzero(is_allowed))
        triples = queries[pairs.queries]
        triples[:, RELATION] = pairs.ids
        return Answers(*pairs.best(self.score(triples), filters.top))

    @cached_property
    def _links_itself(self) -> Bools:
        return self_linking_relations(self._stored)


def _cosines(first: Floats, second: Floats) -> Floats:
    """The cosine of each pair of rows, in float64: [n, D], [n, D] -> [n]."""

    def dot(left: Floats, right: Floats) -> Floats:
        return np.asarray(np.einsum("nd,nd->n", left, right, dtype=np.float64))

    cosines: Floats = dot(first, second) / root(dot(first, first)) / root(dot(second, second))
    return cosines

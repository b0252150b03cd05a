"""Predicting links and neighbours by id. Every command and method gets its answers from here."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import HEAD, RELATION, TAIL, Bools, Floats, Ints, row_blocks
from ..models.algebra import root
from ..models.folder import StoredModel
from ..models.known import AnswerIndex, self_linking_relations
from ..models.scorer import Side
from ..models.types import Types
from .index import EntityIndex, IndexedSearch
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
    types: Types = ()  # if there are any, an answer must have one, whatever the schema says
    any_type: bool = False  # even one that the schema does not have for the relation
    exact: bool = False  # even if the model has an index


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
        scores = np.concatenate([np.empty(0), *(tier.scores for tier in tiers)])
        chances = [tier.probabilities for tier in tiers if tier.probabilities is not None]
        return cls(
            pairs.take(kept), scores[kept], np.concatenate(chances)[kept] if chances else None
        )

    def of_queries(self, queries: Ints) -> "Answers":
        """Say that query i was number `queries[i]` of a larger batch."""
        return self._replace(pairs=Pairs(queries[self.pairs.queries], self.pairs.ids))


class _Queries(NamedTuple):
    """Queries for an entity, and what must not be their answers."""

    anchors: Ints
    relations: Ints
    side: Side
    options: SearchOptions

    def scores(self, model: StoredModel, answers: Pairs) -> Floats:
        anchors, relations, side, _ = self
        return model.scorer.answer_scores(model.tables, anchors, relations, side, *answers)

    def best_of(self, model: StoredModel, answers: Pairs) -> Answers:
        return Answers(*answers.best(self.scores(model, answers), self.options.top))


class LinkPredictor:
    """Completes triples and finds neighbours, in a model's ids. Threads can share one."""

    def __init__(
        self,
        stored: StoredModel,
        device: SearchDevice | None = None,
        index: EntityIndex | None = None,
    ) -> None:
        """An `index` is used in the place of the model's own."""
        self._stored = stored
        self._search = IndexedSearch(stored, device or NumpyDevice(), index)

    @cached_property
    def reranker(self) -> Reranker:
        """The second stage of a refined model."""
        return Reranker(SecondStage.read(self._stored), self._search)

    def score(self, triples: Ints) -> Floats:
        """Score triples [n, 3] as answers to their tail queries."""
        heads, relations, tails = triples.T
        return self._stored.scorer.scores(self._stored.tables, heads, relations, tails, Side.TAIL)

    def complete(self, queries: Ints, part: int, filters: Filters) -> Answers:
        """Find the best ids for one `part` of queries [n, 3], whose ids there are ignored."""
        if part == RELATION:
            return self._complete_relations(queries, filters)
        side = Side.HEAD if part == HEAD else Side.TAIL
        if filters.among is not None or filters.types or filters.any_type:
            filters = filters._replace(exact=True)  # the index's recall was measured without those
        schema = self._stored.schema
        if filters.types or filters.any_type or not schema.types or not len(queries):
            return self._complete_entities(queries, side, self._narrowed(filters))
        answers = []
        for types, rows in schema.group(queries[:, RELATION], part).items():
            own = _among(filters, schema.types.fitting(types))
            answers.append(self._complete_entities(queries[rows], side, own).of_queries(rows))
        return Answers.join(answers, filters.top)

    def neighbours(self, entities: Ints, filters: Filters) -> Answers:
        """Find the other entities whose embeddings have the highest cosine with each entity's."""
        among = self._narrowed(filters).among
        options = SearchOptions(filters.top + SPARE_ANSWERS, among, Pairs.one_each(entities))
        found = self._search.neighbours(entities, options)
        table = self._stored.tables["entity"]
        cosines = np.empty(len(found.ids))
        for block in row_blocks(table, len(cosines)):
            own, others = found.take(block)
            cosines[block] = _cosines(table[entities[own]], table[others])
        return Answers(*found.best(cosines, filters.top))

    def _narrowed(self, filters: Filters) -> Filters:
        """Turn the types that were asked for into the ids that answers must be among."""
        if not filters.types:
            return filters
        return _among(filters, self._stored.schema.types.having(filters.types))

    def _complete_entities(self, queries: Ints, side: Side, filters: Filters) -> Answers:
        anchors = queries[:, side.anchor]
        relations = queries[:, RELATION]
        excluded = [_known_answers(queries, side.answer, filters)]
        if not filters.allow_self:
            excluded.append(Pairs.one_each(anchors).take(~self._links_itself[relations]))
        options = SearchOptions(filters.top, filters.among, Pairs.join(excluded), filters.exact)
        asked = _Queries(anchors, relations, side, options)
        if filters.embeddings_only or not self._stored.is_refined:
            return _by_embeddings(self._search, asked)

        reranker = self.reranker
        reranked = reranker.rank(anchors, relations, side, filters.exact)
        trained = reranker.known_answers(anchors, relations, side)
        if reranker.stage.ranker is None:
            pairs, scores, _ = _by_embeddings(reranker.search, asked)
        else:
            pairs, scores, _ = _by_tiers(reranker.search, asked, trained, reranked)
        if reranker.search is not self._search:  # it has stood in for some rows
            scores = asked.scores(self._stored, pairs)
        probabilities = reranked.probabilities_of(pairs, trained, len(anchors))
        is_likely = probabilities >= filters.min_probability
        return Answers(pairs.take(is_likely), scores[is_likely], probabilities[is_likely])

    def _complete_relations(self, queries: Ints, filters: Filters) -> Answers:
        """Relations are few, so all are scored exactly."""
        is_allowed = np.tile(self._stored.relations.is_trained, (len(queries), 1))
        if filters.among is not None:
            is_allowed &= np.isin(np.arange(is_allowed.shape[1]), filters.among)
        if self._stored.schema.types and not filters.any_type:
            for end in (HEAD, TAIL):
                is_allowed &= self._stored.schema.relations_for(queries[:, end], end)
        is_allowed[_known_answers(queries, RELATION, filters)] = False
        pairs = Pairs(*np.nonzero(is_allowed))
        triples = queries[pairs.queries]
        triples[:, RELATION] = pairs.ids
        return Answers(*pairs.best(self.score(triples), filters.top))

    @cached_property
    def _links_itself(self) -> Bools:
        return self_linking_relations(self._stored)


def _among(filters: Filters, is_allowed: Bools) -> Filters:
    if filters.among is not None:
        return filters._replace(among=filters.among[is_allowed[filters.among]])
    return filters if is_allowed.all() else filters._replace(among=np.flatnonzero(is_allowed))


def _known_answers(queries: Ints, part: int, filters: Filters) -> Pairs:
    return Pairs(*filters.known.answers_to(queries, part)) if filters.known else Pairs()


def _by_embeddings(search: Search, queries: _Queries) -> Answers:
    anchors, relations, side, options = queries
    spare = options._replace(top=options.top + SPARE_ANSWERS)
    return queries.best_of(search.model, search.answers(anchors, relations, side, spare))


def _by_tiers(search: Search, queries: _Queries, trained: Pairs, reranked: Reranked) -> Answers:
    """The answers that train has, then the trees' candidates, and then any others."""
    anchors, relations, side, options = queries
    is_allowed = search.allows(reranked.pairs, options)
    first = queries.best_of(search.model, trained.take(search.allows(trained, options)))
    second = Answers(reranked.pairs.take(is_allowed), reranked.scores[is_allowed])
    answers = Answers.join([first, second], options.top)

    short = np.flatnonzero(np.bincount(answers.pairs.queries, minlength=len(anchors)) < options.top)
    if not len(short):
        return answers
    placed = options._replace(excluded=Pairs.join([options.excluded, answers.pairs]))
    rest = _Queries(anchors[short], relations[short], side, placed.of_queries(short))
    return Answers.join([answers, _by_embeddings(search, rest).of_queries(short)], options.top)


def _cosines(first: Floats, second: Floats) -> Floats:
    """The cosine of each pair of rows, in float64: [n, D], [n, D] -> [n]."""

    def dot(left: Floats, right: Floats) -> Floats:
        return np.asarray(np.einsum("nd,nd->n", left, right, dtype=np.float64))

    cosines: Floats = dot(first, second) / root(dot(first, first)) / root(dot(second, second))
    return cosines

"""Proposing a query's candidates: the best by the embeddings, by any text, and by evidence.

Nothing here sees a held-out triple, or depends on which answers a caller will leave out.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...arrays import RELATION, Floats, Ints, positions_in
from ...models.scorer import Side
from ..search import SPARE_ANSWERS, Pairs, Search, SearchOptions, best_products
from . import peers
from .features import Describer, Evidence, Proposals, spread
from .paths import find_rules, walk
from .stored import SecondStage
from .votes import add_up, strongest

BY_EMBEDDINGS = 45
BY_TEXT = 40
BY_EVIDENCE = 45
MIN_CONFIDENCE = 0.002  # of evidence that proposes a candidate


class Proposer:
    """Finds and describes candidates in the model of a `Search`. Threads can share one."""

    def __init__(self, stage: SecondStage, search: Search) -> None:
        self._model = search.model
        self._search = search
        self._graph = stage.graph
        self._rules = stage.rules
        self._texts = stage.texts
        self._describer = Describer(search.model, stage)
        self._confidences = np.append(stage.rules.confidences, np.float32(0))
        self._directed = 2 * len(self._model.relations)
        self._width = BY_EMBEDDINGS + BY_EVIDENCE + BY_TEXT * bool(stage.texts)

    @cached_property
    def features(self) -> list[str]:
        """The names of all the features."""
        first = np.zeros(1, np.int64)
        return list(self.propose(first, first, Side.TAIL).features)

    def directed(self, relations: Ints, side: Side) -> Ints:
        """The directed relations whose tails are this side of `relations`."""
        return relations + len(self._model.relations) * (side is Side.HEAD)

    def propose(
        self,
        anchors: Ints,
        relations: Ints,
        side: Side,
        with_evidence: bool = True,
        forced: Ints | None = None,
        exact: bool = True,
    ) -> Proposals:
        """Without evidence, only the embeddings propose, and there are no features.

        Each query also gets its entity of `forced` as a candidate, whatever speaks for it.
        """
        asked = self.directed(relations, side)
        known_groups = self._graph.find_groups(anchors, asked)
        known = Pairs(*self._graph.targets_of(known_groups))

        def score(pairs: Pairs) -> Floats:
            model = self._model
            return model.scorer.answer_scores(model.tables, anchors, relations, side, *pairs)

        options = SearchOptions(BY_EMBEDDINGS + SPARE_ANSWERS, None, known, exact)
        found = self._search.answers(anchors, relations, side, options)
        nearest, nearest_scores = found.best(score(found), BY_EMBEDDINGS)
        evidence = self._gather_evidence(anchors, asked, known_groups) if with_evidence else {}
        by_text = Pairs()
        if with_evidence:
            by_text = self._best_by_text(anchors, asked, Pairs.join([nearest, known]))
        taken = Pairs.join([nearest, by_text])
        supported = _best_supported(evidence, Pairs.join([taken, known]), taken, forced)
        further = Pairs.join([by_text, supported])

        pairs = Pairs.join([nearest, further])
        order = np.argsort(pairs.keys)
        counts = np.bincount(pairs.queries, minlength=len(anchors))
        is_real = np.arange(self._width) < counts[:, None]

        proposals = Proposals(
            ids=spread(is_real, pairs.ids[order]),
            is_real=is_real,
            by_embeddings=spread(is_real, order < len(nearest.ids)),
            scores=spread(is_real, np.concatenate([nearest_scores, score(further)])[order]),
            known_counts=self._graph.fan_outs[known_groups],
            features={},
        )
        if with_evidence:
            self._describer.describe(proposals, anchors, relations, side, evidence)
        return proposals

    def describe_triples(self, triples: Ints, names: Sequence[str]) -> Floats:
        """The named features of triples [n, 3], as a tail and then as a head: [2 × features, n]."""
        columns = []
        for side in Side:
            anchors, relations, answers = triples[:, [side.anchor, RELATION, side.answer]].T
            proposals = self.propose(anchors, relations, side, forced=answers)
            is_asked = proposals.is_real & (proposals.ids == answers[:, None])
            columns.append(proposals.columns(names)[:, is_asked.ravel()])
        return np.concatenate(columns)

    def _gather_evidence(self, anchors: Ints, asked: Ints, known: Ints) -> dict[str, Evidence]:
        graph = self._graph
        evidence = {}
        for length, paths in enumerate(walk(graph, anchors, self._directed), 1):
            rules = find_rules(self._rules, paths, asked, self._directed)
            pairs = Pairs(paths.queries, paths.entities[-1])
            evidence[f"paths/{length}"] = Evidence(pairs, self._confidences[rules], paths.weights)
        for name, votes in {
            "peers/of_anchor": peers.votes_of_peers(graph, anchors, asked),
            "peers/of_answers": peers.votes_of_answers(graph, known),
        }.items():
            weights = 1 / np.sqrt(graph.fan_outs[votes.groups])
            evidence[name] = Evidence(votes.pairs, votes.confidences, weights)
        evidence["peers/closest"] = Evidence(*peers.votes_of_closest(graph, anchors, asked))
        return evidence

    def _best_by_text(self, anchors: Ints, asked: Ints, banned: Pairs) -> Pairs:
        texts = self._texts
        if texts is None:
            return Pairs()
        queries = texts.queries(anchors, asked)
        eligible = texts.has_text & self._model.entities.is_trained
        options = SearchOptions(BY_TEXT + SPARE_ANSWERS, None, banned)
        found = best_products(queries.astype(np.float32), texts.table, eligible, options)
        return found.best(np.vecdot(queries[found.queries], texts.table[found.ids]), BY_TEXT)[0]


def _best_supported(
    evidence: dict[str, Evidence], banned: Pairs, taken: Pairs, forced: Ints | None
) -> Pairs:
    """Each query's further candidates: those with the most confident evidence, and any forced."""
    pairs = Pairs.join([own.pairs for own in evidence.values()])
    confidences = np.concatenate([np.empty(0), *(own.confidences for own in evidence.values())])
    is_strong = confidences > MIN_CONFIDENCE
    pairs, strengths = add_up(pairs.take(is_strong), confidences[is_strong] ** 2)
    is_new = np.ones(len(strengths) + 1, bool)
    is_new[positions_in(pairs.keys, banned.keys)] = False
    pairs = pairs.take(is_new[:-1])
    best = pairs.take(strongest(pairs, strengths[is_new[:-1]], BY_EVIDENCE - (forced is not None)))
    if forced is None:
        return best
    return Pairs.from_keys(
        np.union1d(best.keys, np.setdiff1d(Pairs.one_each(forced).keys, taken.keys))
    )

"""Ranking with a model's second stage, and knowing which triples it was fitted on."""

import zlib

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL, Bools, Floats, Ints, expand_spans, positions_in
from kgeflow.evaluation.queries import Queries
from kgeflow.evaluation.ranking import Ranker
from kgeflow.inference.reranking.reranker import Reranker
from kgeflow.inference.reranking.stored import SecondStage
from kgeflow.inference.search import Pairs, Search
from kgeflow.loading import CompiledDevice
from kgeflow.models.folder import StoredModel
from kgeflow.models.labels import Labels
from kgeflow.models.scorer import Side

# Of the validation triples. Stored stages depend on this and on `stable_draws`: change neither.
FITTED_SHARE = 0.75
KNOWN_TIER, PROPOSED_TIER, LAST_TIER = range(3)


def stable_draws(triples: Ints, entities: Labels) -> Floats:
    """A number from 0 to below 1 for each triple [n, 3], which follows from its entities' labels.

    A triple and its reverse get the same one, since either gives the other away.
    """
    ids, positions = np.unique(triples[:, [HEAD, TAIL]], return_inverse=True)
    hashes = np.array([zlib.crc32(label.encode()) for label in entities.at(ids)], np.uint64)
    low, high = np.sort(hashes[positions].reshape(-1, 2), axis=1).T
    bits = low << 32 | high
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # those of SplitMix64
        bits = (bits ^ bits >> 30) * np.uint64(multiplier)
    draws: Floats = (bits >> 11) / 2**53
    return draws


def may_be_fitted(triples: Ints, entities: Labels) -> Bools:
    """Which triples any second stage's trees may have been fitted on, on any night."""
    return stable_draws(triples, entities) < FITTED_SHARE


class SecondStageRanker:
    """Turns the embeddings' ranks into those of `predict`'s ordering. Threads can share one."""

    def __init__(self, model: StoredModel) -> None:
        self._reranker = Reranker(SecondStage.read(model), Search(model, CompiledDevice()))
        self._model = self._reranker.search.model
        self._ranker = None
        if self._model is not model:  # some rows are the stage's own
            self._ranker = Ranker(model.scorer, self._model.tables)

    def ranks(self, queries: Queries, candidates: Ints, by_embeddings: Floats) -> Floats:
        """As `Ranker.ranks`, whose result for the same arguments is `by_embeddings`."""
        if self._ranker:
            by_embeddings = self._ranker.ranks(queries, candidates)
        if self._reranker.stage.ranker is None:
            return by_embeddings
        sides = [
            self._rank_side(queries, side, candidates, by_embeddings[:, side]) for side in Side
        ]
        return np.stack(sides, axis=1)

    def _rank_side(self, queries: Queries, side: Side, candidates: Ints, plain: Floats) -> Floats:
        """The stage ranks first, as it would for a user, and the known answers go afterwards."""
        given = queries.triples[:, [side.anchor, RELATION]]
        distinct, first, query_of = np.unique(given, return_index=True, return_inverse=True, axis=0)
        anchors, relations = distinct.T
        known = self._reranker.known_answers(anchors, relations, side)
        reranked = self._reranker.rank(anchors, relations, side)
        owners, positions = expand_spans(queries.spans[first, side])
        filtered = Pairs(owners, queries.known[positions]).keys

        def score(pairs: Pairs) -> Floats:
            model = self._model
            return model.scorer.answer_scores(model.tables, anchors, relations, side, *pairs)

        def are_rivals(pairs: Pairs) -> Bools:
            is_rival: Bools = positions_in(candidates, pairs.ids) < len(candidates)
            is_rival &= positions_in(filtered, pairs.keys) == len(filtered)
            return is_rival

        # Each answer's tier, and the value that orders it there.
        answers = Pairs(query_of, queries.triples[:, side.answer])
        answer_scores = score(answers)
        order = np.argsort(reranked.pairs.keys)
        found = positions_in(reranked.pairs.keys[order], answers.keys)
        is_proposed = found < len(order)
        tiers = np.where(is_proposed, PROPOSED_TIER, LAST_TIER)
        tiers[np.isin(answers.keys, known.keys)] = KNOWN_TIER
        values = np.where(is_proposed, np.append(reranked.logits[order], 0)[found], answer_scores)

        known = known.take(are_rivals(known))
        known_scores = score(known)
        is_rival = are_rivals(reranked.pairs)
        proposed = (
            reranked.pairs.take(is_rival),
            reranked.scores[is_rival],
            reranked.logits[is_rival],
        )
        ranks = np.where(tiers == LAST_TIER, plain, 1.0)
        for tier, (rivals, scores, own_values) in enumerate(
            [(known, known_scores, known_scores), proposed]
        ):
            spans = np.searchsorted(rivals.queries, np.stack([query_of, query_of + 1], axis=1))
            rows, rival = expand_spans(spans)
            ahead = np.where(
                tiers[rows] == tier, _ahead(own_values[rival], values[rows]), tiers[rows] > tier
            )
            # The embeddings' rank has counted those that they put ahead already.
            ahead -= (tiers[rows] == LAST_TIER) * _ahead(scores[rival], answer_scores[rows])
            ranks += np.bincount(rows, ahead * (rivals.ids[rival] != answers.ids[rows]), len(ranks))
        return ranks


def _ahead(rivals: Floats, own: Floats) -> Floats:
    """1 for a rival that is ahead, a half for a tie, and 0 for one behind."""
    ahead: Floats = (np.sign(rivals - own) + 1) / 2
    return ahead

"""Ranking a query's proposed candidates with the trees, and giving each a probability.

A refined model orders the answers to a query in three tiers. First come those that train has, then
the proposed candidates in the trees' order, and then the rest. The embeddings order the first and
the last tier. If the trees were not kept, the embeddings order everything.
"""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Floats, Ints, blocks, positions_in
from ...models.scorer import Side
from ..from_text import with_rows_from_text
from ..search import Pairs, Search
from .features import Proposals
from .proposer import Proposer
from .stored import SecondStage

QUERIES_PER_BLOCK = 64  # `votes` allows 256
LEAST_LOGIT = -50.0
CALIBRATION_INPUTS = 11


class Reranked(NamedTuple):
    """The proposed candidates of some queries, sorted by query and then best first."""

    pairs: Pairs
    scores: Floats  # the embeddings'
    logits: Floats  # the trees'
    probabilities: Floats

    def probabilities_of(self, pairs: Pairs, known: Pairs, queries: int) -> Floats:
        """Look up any answers. One that train has gets 1, and one not proposed half the lowest."""
        lowest = np.ones(queries)
        np.minimum.at(lowest, self.pairs.queries, self.probabilities)
        order = np.argsort(self.pairs.keys)
        found = positions_in(self.pairs.keys[order], pairs.keys)
        own = np.append(self.probabilities[order], np.nan)[found]
        own = np.where(np.isnan(own), lowest[pairs.queries] / 2, own)
        return np.where(np.isin(pairs.keys, known.keys), 1.0, own)


class Reranker:
    """Applies a second stage to the queries of a `Search`'s model. Threads can share one.

    Its own `search` is of the model with the stage's rows for entities that have only a text.
    """

    def __init__(self, stage: SecondStage, search: Search) -> None:
        if stage.texts and len(stage.texts.stand_in_ids):
            stand_ins = stage.texts.stand_in_ids, stage.texts.stand_in_rows
            search = Search(with_rows_from_text(search.model, *stand_ins), search.device)
        self.stage = stage
        self.search = search
        self.proposer = Proposer(stage, search)

    def known_answers(self, anchors: Ints, relations: Ints, side: Side) -> Pairs:
        """The answers that train has."""
        graph = self.stage.graph
        asked = self.proposer.directed(relations, side)
        return Pairs(*graph.targets_of(graph.find_groups(anchors, asked)))

    def rank(self, anchors: Ints, relations: Ints, side: Side, exact: bool = True) -> Reranked:
        """Propose and rank each query's candidates. Unless `exact`, an index may propose."""
        parts: list[tuple[Any, ...]] = [(*Pairs(), np.empty(0), np.empty(0), np.empty(0))]
        for block in blocks(len(anchors), QUERIES_PER_BLOCK):
            proposals = self.proposer.propose(
                anchors[block], relations[block], side, self.stage.ranker is not None, exact=exact
            )
            logits = logits_of(proposals, self.stage)
            order, inputs = calibration_inputs(proposals, logits)
            # A later answer is never said to be likelier than an earlier one.
            probabilities = np.minimum.accumulate(sigmoid(inputs @ self.stage.calibration), axis=1)
            queries, places = np.nonzero(np.take_along_axis(proposals.is_real, order, axis=1))
            slots = queries, order[queries, places]
            found = proposals.ids[slots], proposals.scores[slots], logits[slots]
            parts.append((queries + block.start, *found, probabilities[queries, places]))
        queries, ids, scores, logits, probabilities = map(np.concatenate, zip(*parts, strict=True))
        return Reranked(Pairs(queries, ids), scores, logits, probabilities)

    def plausibilities(self, triples: Ints) -> Floats:
        """The chance that each triple [n, 3] is true. One that train has gets 1."""
        assert self.stage.classifier is not None
        chances = np.ones(len(triples))
        for block in blocks(len(triples), QUERIES_PER_BLOCK):
            heads, relations, tails = triples[block].T
            known = self.known_answers(heads, relations, Side.TAIL)
            is_known = np.isin(Pairs.one_each(tails).keys, known.keys)
            columns = self.proposer.describe_triples(triples[block], self.stage.features)
            chances[block] = np.where(is_known, 1, sigmoid(self.stage.classifier.predict(columns)))
        return chances


def logits_of(proposals: Proposals, stage: SecondStage) -> Floats:
    """What orders the candidates: the embeddings' score, and what the trees add to it. [Q, K]."""
    logits = stage.temperature * proposals.gaps
    if stage.ranker is not None:
        logits += stage.ranker.predict(proposals.columns(stage.features)).reshape(logits.shape)
    return np.where(proposals.is_real, logits, -np.inf)


def calibration_inputs(proposals: Proposals, logits: Floats) -> tuple[Ints, Floats]:
    """Sort the candidates, and describe each for a logistic regression: [Q, K] and [Q, K, inputs].

    The main input is a candidate's share of its query's softmax. The others let that share count
    for more where a query has many right answers, and for less where no candidate stands out.
    """
    order = np.argsort(-logits, axis=1, kind="stable")
    ranked = np.take_along_axis(logits, order, axis=1)
    gaps = np.maximum(ranked - np.maximum(ranked[:, :1], -1e30), LEAST_LOGIT)
    log_shares = gaps - np.log(np.exp(gaps).sum(axis=1, keepdims=True))
    shares = np.exp(log_shares)
    odds = log_shares - np.log(1.001 - shares)
    entropies = -(shares * log_shares).sum(axis=1, keepdims=True)
    known = np.log1p(proposals.known_counts)[:, None]
    places = np.arange(logits.shape[1])
    is_first = places == 0
    inputs = [odds, 1, entropies, known, known**2, known * odds, np.log1p(places)]
    inputs += [is_first, is_first * odds, is_first * known, is_first * shares]
    return order, np.stack(np.broadcast_arrays(*inputs), axis=-1)


def sigmoid(logits: Floats) -> Floats:
    chances: Floats = np.exp(-np.logaddexp(0, -logits))
    return chances

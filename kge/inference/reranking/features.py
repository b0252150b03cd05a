"""Proposing a query's candidates, and describing each by numbers for the trees.

Nothing here sees a held-out triple, or depends on which answers a caller will leave out. Stored
trees find their features by name, so a name must keep its meaning.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import RELATION, Bools, Floats, Ints, positions_in
from ...models.algebra import root
from ...models.folder import StoredModel
from ...models.scorer import Side
from ..search import SPARE_ANSWERS, Pairs, Search, SearchOptions
from . import peers
from .graph import Graph
from .paths import EDGES_PER_ENTITY, Rules, find_rules, walk
from .roles import Roles
from .votes import add_up, strongest

BY_EMBEDDINGS = 45
BY_EVIDENCE = 45
CANDIDATES = BY_EMBEDDINGS + BY_EVIDENCE
MIN_CONFIDENCE = 0.002  # of evidence that proposes a candidate
KNOWN_ANSWERS_COMPARED = 16
FILTER_SIZE = 2**12
MAX_EDGES_SEARCHED = 1000
LOWEST_GAP = -1e3

Features = Iterator[tuple[str, NDArray[Any]]]  # each [Q, K], or [Q, 1] if it describes the query


class Evidence(NamedTuple):
    """Something that speaks for candidates, with a confidence and a weight each time it does."""

    pairs: Pairs
    confidences: Floats
    weights: Floats


@dataclass(frozen=True)
class Proposals:
    """Each query's candidates, by rising id, without its answers in train. Arrays are [Q, K]."""

    ids: Ints
    is_real: Bools  # false where a query has fewer than K, and the id means nothing
    by_embeddings: Bools
    scores: Floats  # the embeddings', in float64
    known_counts: Ints  # [Q]: the answers that train has
    features: dict[str, NDArray[Any]]

    @cached_property
    def gaps(self) -> Floats:
        """How far the embeddings score each candidate below the query's best."""
        return _below_best(self.scores, self.is_real)

    def columns(self, names: Sequence[str]) -> Floats:
        """The named features of every candidate: float32 [features, Q × K]."""
        columns = np.empty((len(names), *self.ids.shape), np.float32)
        for column, name in zip(columns, names, strict=True):
            column[...] = self.features[name]
        return columns.reshape(len(names), -1)


class Proposer:
    """Finds and describes candidates. Threads can share one."""

    def __init__(
        self, model: StoredModel, search: Search, graph: Graph, rules: Rules, roles: Roles
    ) -> None:
        self._model = model
        self._search = search
        self._graph = graph
        self._rules = rules
        self._roles = roles
        self._confidences = np.append(rules.confidences, np.float32(0))
        self._directed = 2 * len(model.relations)
        # By directed relation: its edges, and the entities that they start from.
        self._edges = np.bincount(graph.group_relations, graph.fan_outs[:-1], self._directed)
        self._holders = np.bincount(graph.group_relations, minlength=self._directed)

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

        options = SearchOptions(BY_EMBEDDINGS + SPARE_ANSWERS, None, known)
        found = self._search.answers(anchors, relations, side, options)
        nearest, nearest_scores = found.best(score(found), BY_EMBEDDINGS)
        evidence = self._gather_evidence(anchors, asked, known_groups) if with_evidence else {}
        further = _best_supported(evidence, Pairs.join([nearest, known]), nearest, forced)

        pairs = Pairs.join([nearest, further])
        order = np.argsort(pairs.keys)
        keys = pairs.keys[order]
        slots = (keys >> 32) * CANDIDATES + pairs.take(order).places

        def spread(values: NDArray[Any]) -> NDArray[Any]:
            """Lay out a value for each of `keys` as [Q, K]."""
            dense = np.zeros(len(anchors) * CANDIDATES, values.dtype)
            dense[slots] = values
            return dense.reshape(-1, CANDIDATES)

        proposals = Proposals(
            ids=spread(pairs.ids[order]),
            is_real=spread(np.ones(len(keys), bool)),
            by_embeddings=spread(order < len(nearest.ids)),
            scores=spread(np.concatenate([nearest_scores, score(further)])[order]),
            known_counts=self._graph.fan_outs[known_groups],
            features={},
        )
        if with_evidence:
            features = proposals.features
            features |= self._describe_scores(anchors, relations, side, proposals)
            features |= self._describe_likeness(anchors, known_groups, proposals.ids)
            features |= self._describe_degrees(anchors, asked, proposals)
            index = _CandidateIndex(keys, len(anchors))
            for name, own in evidence.items():
                features |= {f"{name}/{kind}": spread(sums) for kind, sums in _sum_up(own, index)}
            links = spread(self._count_links(anchors, Pairs.from_keys(keys)))
            features["paths/1/count"] = np.maximum(features["paths/1/count"], links)
            features |= list(_compare_with_rivals(features))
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

    def _count_links(self, anchors: Ints, candidates: Pairs) -> Ints:
        """The edges between each candidate and its anchor, if a walk from that misses some."""
        own = anchors[candidates.queries]
        is_hub = self._graph.degrees[own] > EDGES_PER_ENTITY[0]
        owners, edges = self._graph.edges_of(candidates.ids, MAX_EDGES_SEARCHED * is_hub)
        return np.bincount(
            owners[self._graph.edge_targets[edges] == own[owners]], minlength=len(own)
        )

    def _describe_scores(
        self, anchors: Ints, relations: Ints, side: Side, proposals: Proposals
    ) -> Features:
        gaps = proposals.gaps
        total = np.log(np.exp(gaps).sum(axis=1, keepdims=True) + 1e-30)
        yield "embeddings/score", proposals.scores
        yield "embeddings/gap", gaps
        yield "embeddings/log_share", gaps - total
        yield "embeddings/spread", total
        yield "embeddings/place", np.argsort(np.argsort(-gaps, kind="stable"))

        # The same triples, as answers to the query from their other end.
        model = self._model
        is_real = proposals.is_real
        owners = np.nonzero(is_real)[0]
        back = np.zeros_like(gaps)
        back[is_real] = model.scorer.scores(
            model.tables, proposals.ids[is_real], relations[owners], anchors[owners], Side(1 - side)
        )
        yield "embeddings/back_score", back
        yield "embeddings/back_gap", _below_best(back, is_real)
        yield "embeddings/both_gap", _below_best(back + gaps, is_real)

    def _describe_likeness(self, anchors: Ints, known_groups: Ints, ids: Ints) -> Features:
        """Cosines with the anchor, and with a sample of the query's known answers."""
        known = Pairs(*self._graph.targets_of(known_groups, KNOWN_ANSWERS_COMPARED))
        table = self._model.tables["entity"]
        others = np.zeros((len(anchors), 1 + KNOWN_ANSWERS_COMPARED, table.shape[1]), np.float32)
        others[:, 0] = table[anchors]
        others[known.queries, 1 + known.places] = table[known.ids]
        rows = table[ids]
        norms = _norms(rows)
        cosines = others @ rows.mT / _norms(others)[:, :, None] / norms[:, None]
        counts = np.bincount(known.queries, minlength=len(anchors))[:, None]
        yield "likeness/anchor", cosines[:, 0]
        yield "likeness/nearest_answer", cosines[:, 1:].max(axis=1)
        yield "likeness/mean_answer", cosines[:, 1:].sum(axis=1) / np.maximum(counts, 1)
        yield "likeness/norm", norms

    def _describe_degrees(self, anchors: Ints, asked: Ints, proposals: Proposals) -> Features:
        graph = self._graph
        ids = proposals.ids
        inverse = (asked + self._directed // 2) % self._directed
        inverses = np.repeat(inverse, CANDIDATES)
        as_answer = graph.fan_outs[graph.find_groups(ids.ravel(), inverses)].reshape(ids.shape)
        edges = self._edges[asked][:, None]
        yield "degrees/anchor", graph.degrees[anchors][:, None]
        yield "degrees/known_answers", proposals.known_counts[:, None]
        yield "degrees/candidate", graph.degrees[ids]
        yield "degrees/as_answer", as_answer
        yield "degrees/share_of_answers", as_answer / (edges + 1)
        yield "degrees/share_of_edges", as_answer / (graph.degrees[ids] + 1)
        yield "degrees/is_anchor", ids == anchors[:, None]
        yield "degrees/relation", edges
        yield "degrees/fan_out", edges / (self._holders[asked][:, None] + 1)
        yield "degrees/fan_in", edges / (self._holders[inverse][:, None] + 1)
        best, mean = self._roles.fit(graph, ids.ravel(), inverses)
        yield "degrees/best_role", best.reshape(ids.shape)
        yield "degrees/mean_role", mean.reshape(ids.shape)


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


class _CandidateIndex:
    """Finds which of a block's many pairs are candidates, by the candidates' sorted `keys`."""

    def __init__(self, keys: Ints, queries: int) -> None:
        self.keys = keys
        # Most pairs are no candidates, and a glance at the id's lowest bits tells that.
        self._may_be = np.zeros(queries * FILTER_SIZE, bool)
        self._may_be[self._cells(Pairs.from_keys(keys))] = True

    def find(self, pairs: Pairs) -> tuple[Ints, Ints]:
        """The positions of the pairs that are candidates, and their positions in `keys`."""
        likely = np.flatnonzero(self._may_be[self._cells(pairs)])
        own = pairs.take(likely).keys
        slots = np.searchsorted(self.keys, own)
        is_found = self.keys.take(slots, mode="clip") == own
        return likely[is_found], slots[is_found]

    @staticmethod
    def _cells(pairs: Pairs) -> Ints:
        return pairs.queries * FILTER_SIZE + (pairs.ids & FILTER_SIZE - 1)


def _sum_up(evidence: Evidence, candidates: _CandidateIndex) -> Features:
    """Sum up one kind of evidence for each of the candidates' keys: [n]."""
    keys = candidates.keys
    found, slots = candidates.find(evidence.pairs)
    confidences = evidence.confidences[found].astype(np.float64)
    weights = evidence.weights[found]
    best = np.zeros(len(keys))
    np.maximum.at(best, slots, confidences)
    yield "best", best
    yield "sum", np.bincount(slots, confidences, len(keys))
    yield "count", np.bincount(slots, minlength=len(keys))
    yield "weighted", np.bincount(slots, confidences * weights, len(keys))
    yield "weight", np.bincount(slots, weights, len(keys))


def _compare_with_rivals(features: dict[str, NDArray[Any]]) -> Features:
    """Join the paths of all lengths, and give each sum as a share of the query's highest."""

    def of_paths(kind: str) -> list[NDArray[Any]]:
        return [own for name, own in features.items() if fnmatchcase(name, f"paths/?/{kind}")]

    totals = {
        "paths/best": np.max(of_paths("best"), axis=0),
        "paths/sum": np.sum(of_paths("sum"), axis=0),
        "paths/weighted": np.sum(of_paths("weighted"), axis=0),
    }
    yield from totals.items()
    votes = {
        name: own
        for name, own in features.items()
        if name.startswith("peers/") and name.endswith(("/sum", "/weighted"))
    }
    for name, own in (totals | votes).items():
        yield f"{name}/of_best", own / (own.max(axis=1, keepdims=True) + 1e-9)


def _below_best(scores: Floats, is_real: Bools) -> Floats:
    best = scores.max(axis=1, keepdims=True, where=is_real, initial=-np.inf)
    return np.where(is_real, scores - best, LOWEST_GAP)


def _norms(rows: Floats) -> Floats:
    norms: Floats = root(np.einsum("...d,...d->...", rows, rows))
    return norms

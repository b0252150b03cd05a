"""Describing each proposed candidate by numbers for the trees.

Stored trees find their features by name, so a name must keep its meaning.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import Bools, Floats, Ints, positions_in
from ...models.algebra import root
from ...models.folder import StoredModel
from ...models.scorer import Side
from ..search import Pairs
from ..words import Words
from .paths import EDGES_PER_ENTITY
from .stored import SecondStage
from .texts import Texts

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


def spread(is_real: Bools, values: NDArray[Any]) -> NDArray[Any]:
    """Lay out a value for each real candidate as [Q, K]."""
    dense = np.zeros(is_real.shape, values.dtype)
    dense[is_real] = values
    return dense


class Describer:
    """Computes the features. Threads can share one."""

    def __init__(self, model: StoredModel, stage: SecondStage) -> None:
        self._model = model
        self._graph = graph = stage.graph
        self._roles = stage.roles
        self._texts = stage.texts
        self._words = Words(model.entities) if stage.texts else None
        self._directed = 2 * len(model.relations)
        # By directed relation: its edges, and the entities that they start from.
        self._edges = np.bincount(graph.group_relations, graph.fan_outs[:-1], self._directed)
        self._holders = np.bincount(graph.group_relations, minlength=self._directed)

    def describe(
        self,
        proposals: Proposals,
        anchors: Ints,
        relations: Ints,
        side: Side,
        evidence: dict[str, Evidence],
    ) -> None:
        """Fill in the `features` of some queries' proposals."""
        asked = relations + len(self._model.relations) * (side is Side.HEAD)
        inverse = (asked + self._directed // 2) % self._directed
        known_groups = self._graph.find_groups(anchors, asked)
        known = Pairs(*self._graph.targets_of(known_groups, KNOWN_ANSWERS_COMPARED))
        ids, is_real, features = proposals.ids, proposals.is_real, proposals.features
        features |= self._describe_scores(anchors, relations, side, proposals)
        features |= _describe_likeness(
            "likeness", self._model.tables["entity"], anchors, known, ids
        )
        features |= self._describe_degrees(anchors, asked, inverse, proposals)

        candidates = Pairs(np.nonzero(is_real)[0], ids[is_real])
        index = _CandidateIndex(candidates.keys, len(anchors))
        for name, own in evidence.items():
            for kind, sums in _sum_up(own, index):
                features[f"{name}/{kind}"] = spread(is_real, sums)
        links = spread(is_real, self._count_links(anchors, candidates))
        features["paths/1/count"] = np.maximum(features["paths/1/count"], links)
        features |= list(_compare_with_rivals(features))

        if self._model.schema.types:
            features |= self._describe_types(anchors, inverse, ids)
        if self._texts:
            features |= _describe_texts(self._texts, anchors, asked, inverse, proposals)
            features |= _describe_likeness("text", self._texts.table, anchors, known, ids)
        if self._words:
            features |= {f"words/{name}": own for name, own in self._words.compare(anchors, ids)}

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
        model = self._model
        is_real = proposals.is_real
        owners = np.nonzero(is_real)[0]
        back = np.zeros_like(proposals.scores)
        back[is_real] = model.scorer.scores(
            model.tables, proposals.ids[is_real], relations[owners], anchors[owners], Side(1 - side)
        )
        yield from _describe_ranking("embeddings", proposals.scores, back, is_real)

    def _describe_degrees(
        self, anchors: Ints, asked: Ints, inverse: Ints, proposals: Proposals
    ) -> Features:
        graph = self._graph
        ids = proposals.ids
        inverses = np.repeat(inverse, ids.shape[1])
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

    def _describe_types(self, anchors: Ints, inverse: Ints, ids: Ints) -> Features:
        """How often entities with the candidate's types are this relation's answers."""
        kinds, _ = self._model.schema.types.kinds
        keys, counts, sizes = self._answers_by_kind
        own = counts[positions_in(keys, (inverse[:, None] << 32 | kinds[ids]).ravel())]
        own = own.reshape(ids.shape)
        yield "types/share_of_answers", own / (self._edges[inverse][:, None] + 1)
        yield "types/answers_per_entity", own / sizes[kinds[ids]]
        yield "types/same_as_anchor", kinds[ids] == kinds[anchors, None]

    @cached_property
    def _answers_by_kind(self) -> tuple[Ints, Ints, Ints]:
        """Sorted keys `relation << 32 | kind`, the edges of each and a 0, and each kind's size."""
        graph = self._graph
        kinds, _ = self._model.schema.types.kinds
        owners = kinds.repeat(np.diff(graph.entity_starts))
        keys = graph.group_relations.astype(np.int64) << 32 | owners
        keys, slots = np.unique(keys, return_inverse=True)
        edges = np.bincount(slots, graph.fan_outs[:-1], len(keys) + 1)
        return keys, edges.astype(np.int64), np.bincount(kinds)


def _describe_likeness(
    family: str, table: Floats, anchors: Ints, known: Pairs, ids: Ints
) -> Features:
    """Cosines with the anchor, and with a sample of the query's known answers."""
    others = np.zeros((len(anchors), 1 + KNOWN_ANSWERS_COMPARED, table.shape[1]), np.float32)
    others[:, 0] = table[anchors]
    others[known.queries, 1 + known.places] = table[known.ids]
    rows = table[ids]
    norms = _norms(rows)
    cosines = others @ rows.mT / _norms(others)[:, :, None] / norms[:, None]
    counts = np.bincount(known.queries, minlength=len(anchors))[:, None]
    yield f"{family}/anchor", cosines[:, 0]
    yield f"{family}/nearest_answer", cosines[:, 1:].max(axis=1)
    yield f"{family}/mean_answer", cosines[:, 1:].sum(axis=1) / np.maximum(counts, 1)
    yield f"{family}/norm", norms


def _describe_texts(
    texts: Texts, anchors: Ints, asked: Ints, inverse: Ints, proposals: Proposals
) -> Features:
    """The text's score of each candidate, for the query and from the triple's other end."""
    queries = [texts.queries(anchors, asked), texts.queries(anchors, inverse, is_transposed=True)]
    both = np.stack(queries, axis=1, dtype=np.float32) @ texts.table[proposals.ids].mT
    scores, back = both.swapaxes(0, 1)
    back += np.vecdot(texts.offsets[inverse], texts.table[anchors])[:, None]
    yield from _describe_ranking("text", scores, back, proposals.is_real)


def _describe_ranking(family: str, scores: Floats, back: Floats, is_real: Bools) -> Features:
    """Place each score among its query's. `back` scores the same triples from their other end."""
    gaps = _below_best(scores, is_real)
    total = np.log(np.exp(gaps).sum(axis=1, keepdims=True) + 1e-30)
    yield f"{family}/score", scores
    yield f"{family}/gap", gaps
    yield f"{family}/log_share", gaps - total
    yield f"{family}/spread", total
    yield f"{family}/place", np.argsort(np.argsort(-gaps, kind="stable"))
    yield f"{family}/back_score", back
    yield f"{family}/back_gap", _below_best(back, is_real)
    yield f"{family}/both_gap", _below_best(back + gaps, is_real)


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

"""Ranking two models on equal terms: the same unseen triples, candidates and filter."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL, Floats, Ints
from kgeflow.data.alignment import Alignment
from kgeflow.data.dataset import Dataset
from kgeflow.devices.discovery import CPU, resolve_devices
from kgeflow.evaluation.baseline import PopularityRanker
from kgeflow.evaluation.metrics import RankSums
from kgeflow.evaluation.queries import Queries, is_in_sample, read_sample
from kgeflow.evaluation.ranking import Ranker
from kgeflow.evaluation.reranked import SecondStageRanker, may_be_fitted
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import are_among, has_whole_history
from kgeflow.settings.derived import MAX_SCORES_FOR_FULL_RANKING, MIN_RANKED_TRIPLES

MAX_RANKED_TRIPLES = 20_000
MAX_TRIPLES_READ = 2**22  # held-out ones, before those that are unfair are dropped
TRIPLES_FOR_BASELINE = 2000

KnownTriples = Callable[[], Iterable[Ints]]  # streams what to filter, in the dataset's ids


class PairedRanks(NamedTuple):
    """The ranks [n, side] that two models gave to the same n triples."""

    challenger: Floats
    champion: Floats
    entities: int  # the candidates


@dataclass(frozen=True)
class Comparison:
    """The MRRs of a challenger and of what it is compared with, and what they were measured on."""

    triples: int  # which neither has trained on
    entities: int  # the candidates, which both know
    challenger_mrr: float
    champion_mrr: float
    standard_error: float = 0.0  # of the difference, were the triples a random sample

    @classmethod
    def of(cls, challenger_ranks: Floats, champion_ranks: Floats, entities: int) -> "Comparison":
        """Sum up the ranks [n, side] that the two gave to the same n triples."""
        gains = (1 / challenger_ranks - 1 / champion_ranks).mean(axis=1)
        # One more triple, gained outright, keeps a few that happen to agree from seeming certain.
        standard_error = float(np.append(gains, 1).std() / np.sqrt(len(gains)))
        mrrs = [RankSums.of(ranks).metrics().mrr for ranks in (challenger_ranks, champion_ranks)]
        return cls(len(gains), entities, mrrs[0], mrrs[1], standard_error)

    @property
    def loss(self) -> float:
        """How far the challenger's MRR is below the champion's. A gain is negative."""
        return self.champion_mrr - self.challenger_mrr


class ModelPair:
    """A challenger and a champion, matched by label with the challenger's dataset.

    Each comparison ranks triples that are new to both, among the entities that both know. It gives
    None if there is no such triple, or if either model cannot tell what it trained on. If the
    challenger has target relations, only their triples count.

    Each ranks with its second stage, unless `embeddings_only`. The triples that such a stage may
    have been fitted on, tonight or earlier, are then left out. Test triples are not among those.
    """

    def __init__(
        self,
        challenger: StoredModel,
        champion: StoredModel,
        dataset: Dataset,
        device: str = CPU,
        embeddings_only: bool = False,
    ) -> None:
        self._dataset = dataset
        self._device = device
        self._targets = challenger.targets
        self.is_reranked = not embeddings_only and (challenger.is_reranked or champion.is_reranked)
        self._challenger = Alignment(challenger, dataset)
        self._champion = Alignment(champion, dataset)
        self._is_shared_entity = dataset.entities.active.copy()
        self._is_shared_relation = dataset.relations.active.copy()
        for own in (self._challenger, self._champion):
            self._is_shared_entity &= own.model.entities.are_active(own.entity_ids)
            self._is_shared_relation &= own.model.relations.are_active(own.relation_ids)

    def compare_on(self, split: str) -> Comparison | None:
        """Rank a held-out split of the dataset, which asks what holds now."""
        ranks = self.rank_on(split, MAX_RANKED_TRIPLES)
        return Comparison.of(*ranks) if ranks else None

    def rank_on(self, split: str, most: int) -> PairedRanks | None:
        """The ranks of up to `most` triples of a held-out split."""
        held_out = self._dataset.split(split, self._targets)
        if not held_out.size:
            return None
        triples = read_sample(held_out, MAX_TRIPLES_READ)
        if split != "test":
            triples = self._without_fitted(triples)
        return self._rank_both(triples, self._dataset.stream_known, most)

    def compare_on_champions_held_out(self) -> Comparison | None:
        """Rank what the champion held out, which asks what held before, even if it has gone since.

        The dataset's test split is left out, so that it takes no part in a decision. So is a triple
        that only the challenger has learned the other way round, which would give it away.
        """
        triples: Ints = np.empty((0, 3), np.int64)
        test = self._dataset.split("test", self._targets)
        for batch in map(test.select, self._champion.stream_known("held_out")):
            triples = np.concatenate([triples, batch[: MAX_TRIPLES_READ - len(triples)]])
        triples = np.unique(triples, axis=0)
        triples = triples[~are_among(triples, test.stream())]
        mirrored = triples[:, ::-1]
        is_given_away = self._challenger.were_trained_on(mirrored)
        is_given_away &= ~self._champion.were_trained_on(mirrored)
        triples = self._without_fitted(triples[~is_given_away])

        def stream_both_graphs() -> Iterator[Ints]:
            return chain(self._dataset.stream_known(), self._champion.stream_known("active"))

        ranks = self._rank_both(triples, stream_both_graphs, MAX_RANKED_TRIPLES)
        return Comparison.of(*ranks) if ranks else None

    def _without_fitted(self, triples: Ints) -> Ints:
        if self.is_reranked and len(triples):
            return triples[~may_be_fitted(triples, self._dataset.entities)]
        return triples

    def _rank_both(self, triples: Ints, known: KnownTriples, most: int) -> PairedRanks | None:
        both = (self._challenger, self._champion)
        if not all(has_whole_history(own.model) for own in both):
            return None
        triples = triples[self._is_shared_entity[triples[:, [HEAD, TAIL]]].all(axis=1)]
        triples = triples[self._is_shared_relation[triples[:, RELATION]]]
        for own in both:
            triples = triples[~own.were_trained_on(triples)]
        if not len(triples):
            return None

        candidates = np.flatnonzero(self._is_shared_entity)
        size = _affordable_triples(len(candidates), most)
        triples = triples[is_in_sample(np.arange(len(triples)), size, len(triples))]
        ranks = [
            _rank(own, triples, candidates, known, self._device, self.is_reranked) for own in both
        ]
        return PairedRanks(ranks[0], ranks[1], len(candidates))


def compare_with_popularity(
    model: StoredModel, dataset: Dataset, device: str = CPU, embeddings_only: bool = False
) -> Comparison | None:
    """Rank validation triples with the dataset's own model, and by popularity.

    Popularity takes the champion's place. Return None if there is no validation triple to rank.
    """
    valid = dataset.split("valid", model.targets)
    if not valid.size:
        return None
    candidates = np.flatnonzero(dataset.entities.active)
    size = _affordable_triples(len(candidates), TRIPLES_FOR_BASELINE)
    triples = read_sample(valid, MAX_TRIPLES_READ)
    reranks = model.is_reranked and not embeddings_only
    if reranks:
        triples = triples[~may_be_fitted(triples, dataset.entities)]
    if not len(triples):
        return None
    triples = triples[is_in_sample(np.arange(len(triples)), size, len(triples))]
    ranks = _rank(
        Alignment(model, dataset), triples, candidates, dataset.stream_known, device, reranks
    )
    queries = Queries.with_known_answers(triples, dataset.stream_known())
    popularity = PopularityRanker(dataset.split("train", model.targets).stream())
    return Comparison.of(ranks, popularity.ranks(queries, candidates), len(candidates))


def _affordable_triples(candidates: int, most: int) -> int:
    affordable = int(MAX_SCORES_FOR_FULL_RANKING / (2 * candidates))
    return min(max(MIN_RANKED_TRIPLES, affordable), most)


def _rank(
    alignment: Alignment,
    triples: Ints,
    candidates: Ints,
    known: KnownTriples,
    device: str,
    reranks: bool,
) -> Floats:
    """One model's filtered ranks [n, side], for triples and candidates in the dataset's ids."""
    own_known = alignment.translate_matched(known())
    queries = Queries.with_known_answers(alignment.translate(triples), own_known)
    own_candidates = np.sort(alignment.entity_ids[candidates]).astype(np.int64)
    ranker = Ranker(alignment.model.scorer, alignment.model.tables, resolve_devices(device)[0])
    ranks = ranker.ranks(queries, own_candidates)
    if reranks and alignment.model.is_reranked:
        return SecondStageRanker(alignment.model).ranks(queries, own_candidates, ranks)
    return ranks

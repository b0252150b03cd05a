"""An evaluation under way: a split is cut into shards, which are ranked side by side and merged."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL, Floats, Ints, blocks, even_slice
from kgeflow.data.alignment import Alignment, is_matched
from kgeflow.data.dataset import SPLITS, Dataset
from kgeflow.devices.discovery import DeviceSpec, resolve_devices
from kgeflow.errors import InputError
from kgeflow.evaluation.baseline import PopularityRanker
from kgeflow.evaluation.metrics import (
    EMBEDDINGS,
    MODEL,
    POPULARITY,
    EvaluationReport,
    Tally,
    average_precision,
)
from kgeflow.evaluation.queries import Queries, TypedCandidates, draw_candidates, is_in_sample
from kgeflow.evaluation.ranking import QUERIES_PER_BLOCK, Ranker, ShardedRanker
from kgeflow.evaluation.reranked import SecondStageRanker
from kgeflow.inference.resolver import LabelResolver
from kgeflow.io.folders import PathLike, fingerprint_of
from kgeflow.models.folder import BEFORE_REFIT, StoredModel
from kgeflow.models.labels import UNKNOWN
from kgeflow.models.scorer import Side
from kgeflow.runtime.machine import usable_cores
from kgeflow.runtime.progress import log
from kgeflow.runtime.shards import ShardMonitor
from kgeflow.settings.schema import EvaluationSettings

if TYPE_CHECKING:
    from kgeflow.distributed.group import ProcessGroup

TRIPLES_PER_FILTER = 2**18  # each such batch costs one pass over the known triples
FITTED_ON_VALID = "The second stage was fitted on most of these triples, which flatters it"
ENOUGH_TRIPLES = 100
RECIPROCAL_RANK_SPREAD = 0.4  # a usual standard deviation


@dataclass(frozen=True)
class Scope:
    """What an evaluation covers, beyond what its settings say. See `evaluate`."""

    relations: tuple[str, ...] | None = None
    candidates: tuple[str, ...] | None = None
    baseline: bool = False
    embeddings_only: bool = False


EVERYTHING = Scope()


class Evaluation:
    """One model and one split, opened and checked, whose shards any thread can rank.

    With a `group` there is one shard, and the processes divide the candidates between them.
    """

    def __init__(
        self,
        model: PathLike | StoredModel,
        dataset: PathLike,
        split: str,
        shards: int | None,
        settings: EvaluationSettings,
        device: DeviceSpec,
        group: "ProcessGroup | None" = None,
        scope: Scope = EVERYTHING,
    ) -> None:
        self._started = time.perf_counter()
        if not isinstance(model, StoredModel):
            model = StoredModel.open(model, (group.rank, group.size) if group else (0, 1))
        self._model = model
        self._dataset = Dataset.open(dataset)
        self._split = self._dataset.split(split, scope.relations)
        self._scope = scope
        self._group = group
        self.shards = usable_cores() if shards is None else shards
        self._check_request()

        self._alignment = Alignment(model, self._dataset)
        self._candidates = np.flatnonzero(model.entities.active)
        if scope.candidates:
            listed, _, warning = LabelResolver(model).listed_ids(scope.candidates, "candidates")
            if warning:
                log.warning("%s", warning)
            self._candidates = np.intersect1d(self._candidates, listed)
        if settings.candidates and settings.candidates >= len(self._candidates):  # none is left out
            settings = settings.model_copy(update={"candidates": None, "plus_by_degree": 0})
        self._settings = settings
        self._typed = TypedCandidates(self._alignment) if settings.typed else None
        self._cumulative_degrees = self._sum_degrees()
        self._sample_size = max(1, round(settings.share * self._split.size))

        is_shown = group is None or group.rank == 0
        self._monitor = ShardMonitor("evaluate", 2 * self._sample_size, "queries", is_shown)

        devices = resolve_devices(device)
        if group:
            self._check_same_request(group)
            self.shards = 1
        self._rankers = self._make_rankers(devices)
        self._is_refined = model.is_refined and not scope.embeddings_only
        self._second_stage = None
        if self._is_refined and model.is_reranked:
            self._second_stage = SecondStageRanker(model)
        self._popularity = None
        if scope.baseline:
            train = self._dataset.split("train", scope.relations).stream()
            self._popularity = PopularityRanker(self._alignment.translate_matched(train))

    @property
    def fingerprint(self) -> str:
        """A hash that identifies the model and the dataset that were opened."""
        return fingerprint_of([self._model.manifest, self._dataset.digest])

    def running(self) -> AbstractContextManager[None]:
        """Show the shards' progress, and cancel those that are left when the block ends."""
        return self._monitor.running(self.shards)

    def rank_all(self) -> EvaluationReport:
        """Rank every shard in this process, and merge them."""
        with ThreadPoolExecutor(min(self.shards, usable_cores())) as pool, self.running():
            map_shards = map if self._group else pool.map  # the other processes watch this thread
            tallies = list(map_shards(self.rank_shard, range(self.shards)))
        return self.merge(tallies)

    def rank_shard(self, shard: int) -> Tally:
        tally = Tally()
        ranker = self._rankers[shard % len(self._rankers)]
        own = even_slice(self._split.size, shard, self.shards)
        for triples, positions in self._read_sample(own.start, own.stop):
            matched = is_matched(triples)
            skipped = len(triples) - int(matched.sum())
            tally.skipped_triples += skipped
            self._monitor.advance(2 * skipped)
            if matched.any():
                self._rank_batch(ranker, triples[matched], positions[matched], tally)
        return tally

    def merge(self, tallies: Iterable[Tally]) -> EvaluationReport:
        total = Tally.merge(tallies)
        if total.skipped_queries and not total.sums:
            raise InputError(
                "No query has its answer among the candidates, so there is nothing to rank. List "
                "all the entities that could be an answer, the right ones included."
            )
        if not total.sums:
            raise InputError(
                f"The model {self._model.path} shares no labels with the {self._split.name} split "
                f"of {self._dataset.path}, or too few to rank one triple. "
                "Evaluate it on the graph that it was trained on."
            )
        if total.skipped_triples:
            log.warning("%s triples have a label that the model lacks", total.skipped_triples)
        overall = total.breakdown(MODEL)
        warning = _warn_if_few(max(side.queries for side in overall.by_side.values()))
        if self._second_stage and self._split.name == "valid":
            warning = warning or FITTED_ON_VALID
        return EvaluationReport(
            **vars(overall),
            seconds=time.perf_counter() - self._started,
            split=self._split.name,
            unseen_triples=total.unseen_triples,
            skipped_triples=total.skipped_triples,
            filtered=self._settings.filtered,
            typed=self._settings.typed,
            candidates=self._settings.candidates,
            plus_by_degree=self._settings.plus_by_degree,
            share=self._sample_size / self._split.size,
            contaminated=self._is_contaminated(),
            before_refit=self._model.path.name == BEFORE_REFIT,
            relations=list(self._scope.relations) if self._scope.relations else None,
            listed_candidates=len(self._candidates) if self._scope.candidates else None,
            skipped_queries=total.skipped_queries,
            by_relation_and_side=total.by_relation_and_side(MODEL),
            baseline=total.breakdown(POPULARITY) if self._popularity else None,
            warning=warning,
            embeddings=total.breakdown(EMBEDDINGS) if self._is_refined else None,
        )

    def auc_pr(self, tails: Sequence[str]) -> float:
        """Score each triple with each of `tails`, and measure how well its own tail stands out.

        The Countries graphs are judged this way.
        """
        triples = np.concatenate([batch for batch, _ in self._read_sample(0, self._split.size)])
        heads, relations, true_tails = triples[is_matched(triples)].T
        tail_ids = self._tail_ids(tails)
        is_true = tail_ids[:, None] == true_tails
        if not is_true.any():
            raise InputError(
                "No triple ends in one of the tails for AUC-PR. List the split's tails."
            )
        if unlisted := len(heads) - int(is_true.sum()):
            log.warning(
                "%s triples end in none of the tails for AUC-PR, and only lower it", unlisted
            )
        model = self._model
        scores = [
            model.scorer.scores(
                model.tables, heads, relations, np.full(len(heads), tail), Side.TAIL
            )
            for tail in tail_ids
        ]
        return average_precision(np.ravel(scores), is_true.ravel())

    def _check_request(self) -> None:
        name = self._split.name
        if name not in SPLITS:
            raise InputError(f"There is no split {name!r}. Use one of {', '.join(SPLITS)}.")
        if not self._split.size:
            problem = (
                "has no triple of those relations" if self._dataset.sizes[name] else "is empty"
            )
            raise InputError(
                f"The {name} split of {self._dataset.path} {problem}. Choose another split."
            )
        if not isinstance(self.shards, Integral) or self.shards < 1:
            raise InputError(f"There cannot be {self.shards!r} shards. Ask for 1 or more.")

    def _check_same_request(self, group: "ProcessGroup") -> None:
        group.check_same("model", fingerprint_of(self._model.manifest)[:12])
        group.check_same("dataset", self._dataset.digest[:12])
        group.check_same("request", [self._split.name, self._settings.model_dump()])
        group.check_same("scope", fingerprint_of(vars(self._scope))[:12])

    def _sum_degrees(self) -> Ints:
        """The running sum of the active entities' degrees, if candidates are drawn by degree."""
        if not self._settings.plus_by_degree:
            return np.zeros(1, np.int64)
        # From the dataset, since an imported model does not know its own.
        degrees = self._model.entities.degrees_in(self._dataset.entities)
        return np.cumsum(degrees[self._candidates])

    def _make_rankers(self, devices: list[str]) -> list[Ranker]:
        model = self._model
        if self._group:
            own = devices[self._group.env.local_rank % len(devices)]
            return [
                ShardedRanker(model.scorer, model.tables, self._group, len(model.entities), own)
            ]
        return [
            Ranker(model.scorer, model.tables, device, on_block=self._monitor.stop_if_cancelled)
            for device in devices
        ]

    def _read_sample(self, start: int, stop: int) -> Iterator[tuple[Ints, Ints]]:
        """Read the triples to rank from a range of the split, in the model's ids.

        Yield them in batches, each with the triples' positions in the split.
        """
        triples = np.empty((0, 3), np.int64)
        positions = np.empty(0, np.int64)
        offset = 0
        for batch in self._split.stream(TRIPLES_PER_FILTER):
            in_range = np.arange(max(start, offset), min(stop, offset + len(batch)))
            chosen = in_range[is_in_sample(in_range, self._sample_size, self._split.size)]
            triples = np.concatenate([triples, self._alignment.translate(batch[chosen - offset])])
            positions = np.concatenate([positions, chosen])
            offset += len(batch)
            if len(triples) >= TRIPLES_PER_FILTER or offset >= stop:
                yield triples, positions
                triples = triples[:0]
                positions = positions[:0]
            if offset >= stop:
                return

    def _rank_batch(self, ranker: Ranker, triples: Ints, positions: Ints, tally: Tally) -> None:
        model = self._model
        is_ranked = np.ones((len(triples), len(Side)), bool)
        if self._scope.candidates:
            is_ranked = np.isin(triples[:, [side.answer for side in Side]], self._candidates)
        tally.skipped_queries += int((~is_ranked).sum())
        is_seen = model.entities.is_trained[triples[:, [HEAD, TAIL]]].all(axis=1)
        is_seen &= model.relations.is_trained[triples[:, RELATION]]
        tally.unseen_triples += int((is_ranked.any(axis=1) & ~is_seen).sum())

        degrees = model.entities.train_degree[triples[:, [HEAD, TAIL]]].min(axis=1)
        known = self._stream_known() if self._settings.filtered else ()
        queries = Queries.with_known_answers(triples, known)
        for rows, candidates in self._choose_candidates(positions):
            for name, ranks in self._rank(ranker, queries.subset(rows), candidates).items():
                ranks = np.where(is_ranked[rows], ranks, np.nan)
                tally.add_ranks(name, ranks, triples[rows, RELATION], model.relations)
                if not model.is_imported:  # which need not know its degrees
                    tally.add_ranks_by_degree(name, ranks, degrees[rows])
            self._monitor.advance(is_ranked[rows].size)

    def _rank(self, ranker: Ranker, queries: Queries, candidates: Ints) -> dict[str, Floats]:
        """The ranks [n, side] that the model gives, and that each of its baselines does."""
        if not self._typed:
            return self._rank_among(ranker, queries, candidates)
        ranks: dict[str, Floats] = defaultdict(lambda: np.empty((len(queries.triples), len(Side))))
        for rows, side, own in self._typed.group(queries.triples[:, RELATION], candidates):
            for name, found in self._rank_among(ranker, queries.subset(rows), own).items():
                ranks[name][rows, side] = found[:, side]
        return ranks

    def _rank_among(self, ranker: Ranker, queries: Queries, candidates: Ints) -> dict[str, Floats]:
        ranks = {MODEL: ranker.ranks(queries, candidates)}
        if self._is_refined:
            ranks[EMBEDDINGS] = ranks[MODEL]
        if self._second_stage:
            ranks[MODEL] = self._second_stage.ranks(queries, candidates, ranks[EMBEDDINGS])
        if self._popularity:
            ranks[POPULARITY] = self._popularity.ranks(queries, candidates)
        return ranks

    def _stream_known(self) -> Iterator[Ints]:
        for triples in self._alignment.translate_matched(self._dataset.stream_known()):
            self._monitor.stop_if_cancelled()
            yield triples

    def _choose_candidates(self, positions: Ints) -> Iterable[tuple[slice | Ints, Ints]]:
        """Cut a batch into groups of rows, each with the entities that it is ranked against."""
        count = self._settings.candidates
        if not count:
            return ((rows, self._candidates) for rows in blocks(len(positions), QUERIES_PER_BLOCK))
        by_degree = self._settings.plus_by_degree
        return draw_candidates(
            positions, self._candidates, count, self._cumulative_degrees, by_degree
        )

    def _is_contaminated(self) -> bool:
        """Whether the model or an ancestor may have trained on some of the held-out triples."""
        lineage = self._model.lineage
        if self._split.name == "train":
            return False
        if lineage and not lineage["has_whole_history"]:
            return True
        if self._model.manifest.get("dataset_digest") == self._dataset.digest:
            if self._model.is_refit:
                return True
            return bool(lineage and lineage["leaks"][self._split.name])  # counted before it trained
        return self._alignment.count_leaks(self._split.name) > 0

    def _tail_ids(self, labels: Sequence[str]) -> Ints:
        ids = {label: self._model.entities.id_of(label) for label in labels}
        for label, entity in ids.items():
            if entity == UNKNOWN:
                raise InputError(
                    f"The model has no entity {label!r}, which is among the tails for AUC-PR. "
                    "List one label on each line, spelt as in the source."
                )
        return np.array(list(ids.values()), np.int64)


def _warn_if_few(triples: int) -> str | None:
    if triples >= ENOUGH_TRIPLES:
        return None
    chance = 2 * RECIPROCAL_RANK_SPREAD / math.sqrt(triples)
    return (
        f"These come from only {triples} triple{'s' * (triples != 1)}, too few to rely on: chance "
        f"alone can move the MRR by about {chance:.2f}"
    )

"""The evaluate stage: a split is cut into shards, which are ranked side by side and merged."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL, Ints, blocks, even_slice
from kgeflow.data.alignment import Alignment, is_matched
from kgeflow.data.dataset import SPLITS, Dataset
from kgeflow.devices.discovery import DeviceSpec, resolve_devices
from kgeflow.distributed.env import DistributedEnv
from kgeflow.errors import InputError
from kgeflow.evaluation.metrics import (
    EvaluationReport,
    RankSums,
    Tally,
    average_precision,
    metrics_by_name,
)
from kgeflow.evaluation.queries import Queries, draw_candidates, is_in_sample
from kgeflow.evaluation.ranking import QUERIES_PER_BLOCK, Ranker, ShardedRanker
from kgeflow.io.folders import PathLike, fingerprint_of
from kgeflow.models.folder import BEFORE_REFIT, StoredModel
from kgeflow.models.labels import UNKNOWN
from kgeflow.models.scorer import Side
from kgeflow.runtime.blas import limit_blas_threads
from kgeflow.runtime.machine import usable_cores
from kgeflow.runtime.progress import Progress, log
from kgeflow.settings.derived import check_consistent
from kgeflow.settings.overrides import merge_overrides, section
from kgeflow.settings.schema import EvaluationSettings

if TYPE_CHECKING:
    from kgeflow.distributed.group import ProcessGroup

TRIPLES_PER_FILTER = 2**18  # each such batch costs one pass over the known triples


def evaluate(
    model: PathLike,
    dataset: PathLike,
    split: str = "test",
    shards: int | None = None,
    *,
    candidates: int | None = None,
    plus_by_degree: int = 0,
    filtered: bool = True,
    share: float = 1.0,
    auc_pr_tails: Sequence[str] | None = None,
    device: DeviceSpec = "auto",
    distributed: bool = False,
) -> EvaluationReport:
    """Measure how well a model predicts the triples that were held out of its training.

    Each triple of the split is asked twice, once with its tail hidden and once with its head
    hidden. The model scores every entity as the answer, and the metrics say how near the top the
    hidden one came. The model and the dataset are matched by label, so their ids need not agree.

    Args:
        model: A model folder, such as `train` writes.
        dataset: A dataset folder, such as `ingest` writes.
        split: Which of the dataset's triples to rank: "valid" to choose between models, "test"
            for a final figure, or "train".
        shards: How many parts the split is cut into, for threads to rank side by side. By default,
            one for each core. It does not change the result.
        candidates: Rank each answer against this many sampled entities, and not against all. It
            is quicker on a large graph, but the metrics come out higher.
        plus_by_degree: With `candidates`, draw this many more in proportion to their degree, which
            is the number of training triples that an entity is in.
        filtered: Leave a query's other true answers, from any split, out of its ranking. Otherwise
            a model loses rank for putting one right answer above another.
        share: Rank only this share of the split's triples: above 0, and at most 1. The sample is
            the same every time.
        auc_pr_tails: Labels of entities. Each triple is then also scored with each of them as its
            tail, and the report's `auc_pr` says how well the scores pick out the true tails.
        device: Where to compute: "cpu", "cuda", a list of GPUs such as "cuda:0,cuda:1", or "auto"
            for a GPU if there is one. It does not change the result.
        distributed: Share the work among the processes that torchrun has started, each of which
            must make this call, and reads only its part of the entity table. `shards` is then not
            used. Outside torchrun it has no effect.

    Returns:
        The metrics, in all, by side and by relation.

    Raises:
        InputError: If a folder is missing or damaged, an argument is invalid, the split is empty,
            or the model shares no labels with it.
    """
    request = {
        "candidates": candidates,
        "plus_by_degree": plus_by_degree,
        "share": share,
        "filtered": filtered,
    }
    overrides = merge_overrides({"evaluation": request})
    check_consistent(overrides)
    settings = section(overrides, "evaluation", EvaluationSettings)
    with _join_torchrun() if distributed else nullcontext() as group:
        evaluation = Evaluation(model, dataset, split, shards, settings, device, group)
        auc_pr = None if auc_pr_tails is None else evaluation.auc_pr(auc_pr_tails)
        return replace(evaluation.rank_all(), auc_pr=auc_pr)


def _join_torchrun() -> AbstractContextManager["ProcessGroup | None"]:
    """Join the other processes, if torchrun started this one."""
    env = DistributedEnv.detect()
    if not env:
        return nullcontext()
    from kgeflow.distributed.group import join_group  # torch is slow to import

    return join_group(env)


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
    ) -> None:
        self._started = time.perf_counter()
        if not isinstance(model, StoredModel):
            model = StoredModel.open(model, (group.rank, group.size) if group else (0, 1))
        self._model = model
        self._dataset = Dataset.open(dataset)
        self._split = split
        self._group = group
        self.shards = usable_cores() if shards is None else shards
        self._check_request()

        self._alignment = Alignment(model, self._dataset)
        self._active = np.flatnonzero(model.entities.active)
        if settings.candidates and settings.candidates >= len(self._active):  # none is left out
            settings = settings.model_copy(update={"candidates": None, "plus_by_degree": 0})
        self._settings = settings
        self._cumulative_degrees = self._sum_degrees()
        self._split_size = self._dataset.sizes[split]
        self._sample_size = max(1, round(settings.share * self._split_size))

        devices = resolve_devices(device)
        if group:
            self._check_same_request(group)
            self.shards = 1
        self._rankers = self._make_rankers(devices)
        self._progress = Progress("evaluate", None, "queries", is_shown=False)  # until `running`
        self._cancelled = threading.Event()

    @property
    def fingerprint(self) -> str:
        """A hash that identifies the model and the dataset that were opened."""
        return fingerprint_of([self._model.manifest, self._dataset.digest])

    @contextmanager
    def running(self) -> Iterator[None]:
        """Show the shards' progress, and cancel those that are left when the block ends."""
        is_shown = self._group is None or self._group.rank == 0
        self._progress = Progress("evaluate", 2 * self._sample_size, "queries", is_shown=is_shown)
        with self._progress, limit_blas_threads(self.shards):
            try:
                yield
            finally:
                self._cancelled.set()

    def rank_all(self) -> EvaluationReport:
        """Rank every shard in this process, and merge them."""
        with ThreadPoolExecutor(min(self.shards, usable_cores())) as pool, self.running():
            map_shards = map if self._group else pool.map  # the other processes watch this thread
            tallies = list(map_shards(self.rank_shard, range(self.shards)))
        return self.merge(tallies)

    def rank_shard(self, shard: int) -> Tally:
        tally = Tally()
        ranker = self._rankers[shard % len(self._rankers)]
        own = even_slice(self._split_size, shard, self.shards)
        for triples, positions in self._read_sample(own.start, own.stop):
            matched = is_matched(triples)
            skipped = len(triples) - int(matched.sum())
            tally.skipped_triples += skipped
            self._progress.advance(2 * skipped)
            if matched.any():
                self._rank_batch(ranker, triples[matched], positions[matched], tally)
        return tally

    def merge(self, tallies: Iterable[Tally]) -> EvaluationReport:
        total = Tally.merge(tallies)
        if not total.by_side:
            raise InputError(
                f"The model {self._model.path} shares no labels with the {self._split} split of "
                f"{self._dataset.path}, or too few to rank one triple. "
                "Evaluate it on the graph that it was trained on."
            )
        if total.skipped_triples:
            log.warning("%s triples have a label that the model lacks", total.skipped_triples)
        overall = sum(total.by_side.values(), RankSums()).metrics()
        return EvaluationReport(
            **vars(overall),
            seconds=time.perf_counter() - self._started,
            split=self._split,
            unseen_triples=total.unseen_triples,
            skipped_triples=total.skipped_triples,
            by_side=metrics_by_name(total.by_side),
            by_relation=metrics_by_name(total.by_relation),
            filtered=self._settings.filtered,
            candidates=self._settings.candidates,
            plus_by_degree=self._settings.plus_by_degree,
            share=self._sample_size / self._split_size,
            contaminated=self._is_contaminated(),
            before_refit=self._model.path.name == BEFORE_REFIT,
        )

    def auc_pr(self, tails: Sequence[str]) -> float:
        """Score each triple with each of `tails`, and measure how well its own tail stands out.

        The Countries graphs are judged this way.
        """
        triples = np.concatenate([batch for batch, _ in self._read_sample(0, self._split_size)])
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
        if self._split not in SPLITS:
            raise InputError(f"There is no split {self._split!r}. Use one of {', '.join(SPLITS)}.")
        if not self._dataset.sizes[self._split]:
            raise InputError(
                f"The {self._split} split of {self._dataset.path} is empty. Choose another split."
            )
        if self.shards < 1:
            raise InputError(f"There cannot be {self.shards} shards. Ask for 1 or more.")

    def _check_same_request(self, group: "ProcessGroup") -> None:
        group.check_same("model", fingerprint_of(self._model.manifest)[:12])
        group.check_same("dataset", self._dataset.digest[:12])
        group.check_same("request", [self._split, self._settings.model_dump()])

    def _sum_degrees(self) -> Ints:
        """The running sum of the active entities' degrees, if candidates are drawn by degree."""
        if not self._settings.plus_by_degree:
            return np.zeros(1, np.int64)
        # From the dataset, since an imported model does not know its own.
        degrees = self._model.entities.degrees_in(self._dataset.entities)
        return np.cumsum(degrees[self._active])

    def _make_rankers(self, devices: list[str]) -> list[Ranker]:
        model = self._model
        if self._group:
            own = devices[self._group.env.local_rank % len(devices)]
            return [
                ShardedRanker(model.scorer, model.tables, self._group, len(model.entities), own)
            ]
        return [
            Ranker(model.scorer, model.tables, device, on_block=self._stop_if_cancelled)
            for device in devices
        ]

    def _read_sample(self, start: int, stop: int) -> Iterator[tuple[Ints, Ints]]:
        """Read the triples to rank from a range of the split, in the model's ids.

        Yield them in batches, each with the triples' positions in the split.
        """
        triples = np.empty((0, 3), np.int64)
        positions = np.empty(0, np.int64)
        offset = 0
        for batch in self._dataset.stream(self._split, TRIPLES_PER_FILTER):
            in_range = np.arange(max(start, offset), min(stop, offset + len(batch)))
            chosen = in_range[is_in_sample(in_range, self._sample_size, self._split_size)]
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
        is_unseen = self._model.entities.train_degree[triples[:, [HEAD, TAIL]]] == 0
        tally.unseen_triples += int(is_unseen.any(axis=1).sum())
        known = self._stream_known() if self._settings.filtered else ()
        queries = Queries.with_known_answers(triples, known)
        for rows, candidates in self._choose_candidates(positions):
            ranks = ranker.ranks(queries.subset(rows), candidates)
            tally.add_ranks(ranks, triples[rows, RELATION], self._model.relations)
            self._progress.advance(ranks.size)

    def _stream_known(self) -> Iterator[Ints]:
        for triples in self._alignment.translate_matched(self._dataset.stream_known()):
            self._stop_if_cancelled()
            yield triples

    def _choose_candidates(self, positions: Ints) -> Iterable[tuple[slice | Ints, Ints]]:
        """Cut a batch into groups of rows, each with the entities that it is ranked against."""
        count = self._settings.candidates
        if not count:
            return ((rows, self._active) for rows in blocks(len(positions), QUERIES_PER_BLOCK))
        by_degree = self._settings.plus_by_degree
        return draw_candidates(positions, self._active, count, self._cumulative_degrees, by_degree)

    def _stop_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise CancelledError

    def _is_contaminated(self) -> bool:
        """Whether the model or an ancestor may have trained on some of the held-out triples."""
        lineage = self._model.lineage
        if self._split == "train":
            return False
        if lineage and not lineage["has_whole_history"]:
            return True
        if self._model.manifest.get("dataset_digest") == self._dataset.digest:
            if self._model.is_refit:
                return True
            return bool(lineage and lineage["leaks"][self._split])  # counted before it trained
        return self._alignment.count_leaks(self._split) > 0

    def _tail_ids(self, labels: Sequence[str]) -> Ints:
        ids = {label: self._model.entities.id_of(label) for label in labels}
        for label, entity in ids.items():
            if entity == UNKNOWN:
                raise InputError(
                    f"The model has no entity {label!r}, which is among the tails for AUC-PR. "
                    "List one label on each line, spelt as in the source."
                )
        return np.array(list(ids.values()), np.int64)

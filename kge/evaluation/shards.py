"""The evaluate stage: a split is cut into shards, ranked side by side, and merged."""

import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Self

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL, Ints, blocks
from kgeflow.data.dataset import SPLITS, Dataset
from kgeflow.errors import InputError
from kgeflow.evaluation.metrics import EvaluationReport, Tally
from kgeflow.evaluation.queries import Queries
from kgeflow.evaluation.ranking import QUERIES_PER_BLOCK, Ranker
from kgeflow.evaluation.threads import one_blas_thread
from kgeflow.machine import usable_cores
from kgeflow.models.folder import StoredModel
from kgeflow.models.labels import UNKNOWN
from kgeflow.progress import Progress, log
from kgeflow.storage import PathLike

TRIPLES_PER_FILTER = 2**15  # each such batch costs one pass over the known triples


def evaluate(
    model: PathLike, dataset: PathLike, split: str = "test", shards: int | None = None
) -> EvaluationReport:
    """Rank each triple of a dataset's split, on both sides, against all of a model's entities.

    The two are matched by label. `shards` defaults to the number of cores, and does not change
    the result.
    """
    evaluation = Evaluation(model, dataset, split, shards)
    with ThreadPoolExecutor(min(evaluation.shards, usable_cores())) as pool, evaluation:
        tallies = list(pool.map(evaluation.rank_shard, range(evaluation.shards)))
    return evaluation.merge(tallies)


class Evaluation:
    """One model on one split. Inside its `with` block, threads may call `rank_shard`."""

    def __init__(self, model: PathLike, dataset: PathLike, split: str, shards: int | None) -> None:
        self._started = time.perf_counter()
        self._model, self._dataset = StoredModel.open(model), Dataset.open(dataset)
        self._split, self.shards = split, usable_cores() if shards is None else shards
        self._check_request()
        self._entity_ids = self._model.entities.ids_of(self._dataset.entities)
        self._relation_ids = self._model.relations.ids_of(self._dataset.relations)
        self._ranker = Ranker(self._model.scorer, self._model.tables, self._model.entities.active)
        self._progress = Progress("evaluate", 2 * self._dataset.sizes[split], "queries")
        self._left = threading.Event()
        self._on_exit = ExitStack()

    def __enter__(self) -> Self:
        self._on_exit.enter_context(self._progress)
        if self.shards > 1:
            self._on_exit.enter_context(one_blas_thread())
        return self

    def __exit__(self, *_: object) -> None:
        self._left.set()  # after an error or Ctrl-C, shards that are still running give up
        self._on_exit.close()

    def rank_shard(self, shard: int) -> Tally:
        tally = Tally()
        for own in self._shard_triples(shard):
            triples = self._in_model_ids(own)
            tally.skipped_triples += len(own) - len(triples)
            self._progress.advance(2 * (len(own) - len(triples)))
            if len(triples):
                self._rank(triples, tally)
        return tally

    def merge(self, tallies: Iterable[Tally]) -> EvaluationReport:
        total = Tally.merged(tallies)
        if not total.by_side:
            raise InputError(
                f"The model {self._model.path} shares no labels with the {self._split} split of "
                f"{self._dataset.path}, or too few to rank one triple. "
                "Evaluate it on the graph that it was trained on."
            )
        if total.skipped_triples:
            log.warning("%s triples have a label that the model lacks", total.skipped_triples)
        return total.report(self._split, time.perf_counter() - self._started)

    def _check_request(self) -> None:
        if self._split not in SPLITS:
            raise InputError(f"There is no split {self._split!r}. Use one of {', '.join(SPLITS)}.")
        if not self._dataset.sizes[self._split]:
            raise InputError(
                f"The {self._split} split of {self._dataset.path} is empty. Choose another split."
            )
        if self.shards < 1:
            raise InputError(f"There cannot be {self.shards} shards. Ask for 1 or more.")

    def _shard_triples(self, shard: int) -> Iterator[Ints]:
        size = self._dataset.sizes[self._split]
        start, stop = size * shard // self.shards, size * (shard + 1) // self.shards
        position = 0
        for batch in self._dataset.stream(self._split, TRIPLES_PER_FILTER):
            yield batch[max(start - position, 0) : max(stop - position, 0)]
            position += len(batch)

    def _in_model_ids(self, triples: Ints) -> Ints:
        """Those of the dataset's triples whose labels the model has."""
        heads, tails = self._entity_ids[triples[:, HEAD]], self._entity_ids[triples[:, TAIL]]
        relations = self._relation_ids[triples[:, RELATION]]
        matched = np.stack([heads, relations, tails], axis=1, dtype=np.int64)
        return matched.compress((heads != UNKNOWN) & (relations != UNKNOWN) & (tails != UNKNOWN), 0)

    def _rank(self, triples: Ints, tally: Tally) -> None:
        unseen = self._model.entities.train_degree[triples[:, [HEAD, TAIL]]] == 0
        tally.unseen_triples += int(unseen.any(axis=1).sum())
        queries = Queries.filtered_by(
            triples, map(self._in_model_ids, self._dataset.stream_known())
        )
        for rows in blocks(len(triples), QUERIES_PER_BLOCK):
            if self._left.is_set():
                raise CancelledError
            ranks = self._ranker.ranks(queries.subset(rows))
            tally.add_ranks(ranks, triples[rows, RELATION], self._model.relations)
            self._progress.advance(ranks.size)

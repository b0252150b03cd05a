"""A worker takes training steps on tables that it shares with the other workers."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Any

from numpy.typing import NDArray

from kgeflow.arrays import Floats, Ints, even_slice
from kgeflow.evaluation.metrics import RankSums
from kgeflow.evaluation.queries import Queries
from kgeflow.evaluation.ranking import Ranker
from kgeflow.io.folders import Json
from kgeflow.settings.schema import Settings
from kgeflow.training.planning.schedule import lr_at, steps_per_point
from kgeflow.training.status import Halted, WorkerStatus
from kgeflow.training.step.backend import Placement, make_backend, resident_rows, warm_up
from kgeflow.training.step.sampler import Sampler
from kgeflow.training.step.train_data import TrainData
from kgeflow.training.tables import allocate_tables, embeddings, scorer_for


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker is to do, as plain data."""

    index: int
    triples: tuple[int, int]  # where its part starts and stops among the shared triples
    own_relations: list[int]  # those that are in no other worker's part
    planned_steps: int
    settings: Json
    entity_count: int
    relation_count: int
    folder: str | None = None  # of an entity table that is on disk in buckets


class Worker:
    """Trains on one part of the triples. All its state is in `arrays`, so it can be replaced.

    Workers update the same tables without locks, as in Hogwild (Niu et al. 2011). A worker that was
    killed would never release one.
    """

    def __init__(
        self, spec: WorkerSpec, arrays: Mapping[str, NDArray[Any]], on_progress: Callable[[], None]
    ) -> None:
        settings = Settings.model_validate(spec.settings)
        scorer = scorer_for(settings, spec.relation_count)
        entities = len(arrays["entity"])
        all_data = TrainData._make(arrays.get(f"train.{name}") for name in TrainData._fields)
        data = all_data.subset(slice(*spec.triples))
        residents = resident_rows(scorer, settings, entities, spec.own_relations)

        self.status = WorkerStatus(arrays["status"][spec.index])
        self._spec = spec
        self._arrays = arrays
        self._on_progress = on_progress
        self._settings = settings.train
        self._tables = allocate_tables(scorer, entities, settings, lambda name, _: arrays[name])
        self._sampler = Sampler(data, scorer, settings, spec.index, self.status.beat)
        start, stop = spec.triples
        self._placement = Placement(settings.train.device_of(spec.index), residents, stop - start)
        self._backend = make_backend(
            self._tables, entities, scorer, settings, self.status, self._placement
        )

    def warm_up(self) -> None:
        """Compile or load the kernels, so that the first round's time is only training."""
        warm_up(self._sampler, self._placement)
        self.status.enter("waiting")

    def train(self, steps: int, seconds: float, lr_factor: float) -> None:
        """Take `steps` further steps, or as many as there is time for, but at least one."""
        self._train_with(self._sampler, steps, seconds, lr_factor)

    def _train_with(self, sampler: Sampler, steps: int, seconds: float, lr_factor: float) -> None:
        deadline = time.monotonic() + seconds
        planned = self._spec.planned_steps
        self.status.enter("sample")
        with suppress(Halted):
            for step in range(self.status.steps, self.status.steps + steps):
                batch = sampler.batch(step)
                lr = lr_factor * lr_at(step / planned, self._settings)
                self._backend.step(batch, lr)
                if time.monotonic() >= deadline:
                    break
                if (step + 1) % steps_per_point(planned) == 0:
                    self._on_progress()
        self._backend.flush()
        self.status.enter("waiting")

    def validate(self) -> tuple[int, ...]:
        """Rank this worker's slice of the validation sample, and return its `RankSums`."""
        self.status.enter("validate")
        sample = Queries(*(self._arrays[f"validation.{name}"] for name in Queries._fields))
        own = even_slice(len(sample.triples), self._spec.index, self._settings.workers)
        table, candidates = self._entities_to_rank()
        ranker = Ranker(
            self._sampler.scorer,
            embeddings(self._tables) | {"entity": table},
            self._placement.device,
            self._settings.backend,
            on_block=self.status.beat,
        )
        ranks = ranker.ranks(sample.subset(own), candidates)
        self.status.enter("waiting")
        return astuple(RankSums.of(ranks))

    def _entities_to_rank(self) -> tuple[Floats, Ints]:
        """The whole entity table, and the ids of its active rows."""
        return self._tables["entity"].rows, self._sampler.data.entities

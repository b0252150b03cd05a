"""One search as plain data, which its shards share: what to vary, where, and for how long."""

import math
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from kgeflow.data.dataset import Dataset
from kgeflow.errors import InputError, InUseError
from kgeflow.io.atomic import remove_temp_dirs
from kgeflow.io.folders import fingerprint_of
from kgeflow.io.locks import exclusive_lock
from kgeflow.runtime.progress import log
from kgeflow.searching.default_space import default_space, first_trials
from kgeflow.searching.options import SearchOptions
from kgeflow.searching.space import Space, choices_of, count_points, describe_space
from kgeflow.searching.study import Study
from kgeflow.settings.fingerprint import named_contents, settings_fingerprint
from kgeflow.settings.overrides import Overrides, merge_overrides
from kgeflow.training.planning.plan import TrainingPlan, plan_training

TRIALS_PER_SHARD = 4  # with fewer, most trials would start before any had ended to learn from
MAX_SHARDS_BY_TIME = 8  # if only the minutes are limited


@dataclass(frozen=True)
class Search:
    """A search as it was asked for. One with the same `fingerprint` goes on from its trials."""

    default: TrainingPlan  # of the given settings alone, on the dataset without its test split
    overrides: Overrides  # the given settings, which every trial and the winner have
    space: Space
    first_trials: list[Overrides]
    options: SearchOptions

    @classmethod
    def plan(
        cls, dataset: Path, overrides: Overrides, space: Space | None, options: SearchOptions
    ) -> "Search":
        """Where a setting is both given and in the space, the space counts."""
        opened = Dataset.open(dataset).without_test()
        models = choices_of(space or {}, "model.name")
        first_model = {"model.name": models[0]} if models else {}
        default = plan_training(opened, overrides, first_model, {"cluster.hosts": None})
        if not default.graph.valid_triples:
            raise InputError(
                "A search compares its trials on validation triples, and the graph has none, or "
                "none of target.relations. Give a source that has some, or hold some out."
            )
        searched = space or default_space(default)
        firsts = []
        if options.strategy == "tpe":
            firsts = first_trials(default, searched, is_default_space=space is None)
        return cls(default, overrides, searched, firsts, options)

    @property
    def fingerprint(self) -> str:
        space = describe_space(self.space)
        settings = settings_fingerprint(self.overrides)
        named = [
            named_contents({key: each}) for key in space for each in choices_of(self.space, key)
        ]
        searched = [space, list(filter(None, named)), self.options.strategy]
        return fingerprint_of([self.default.dataset.digest, settings, *searched])

    def settings_by_shard(self, cores: int, is_remote: bool) -> list[Overrides]:
        """Divide the hardware among shards, each of which runs one trial after another."""
        train = self.default.settings.train
        trials = self.options.max_trials(count_points(self.space))
        useful = MAX_SHARDS_BY_TIME if math.isinf(trials) else math.ceil(trials / TRIALS_PER_SHARD)
        if not is_remote:
            useful = min(useful, self._widest_trials_in_memory())
        common = merge_overrides(
            self.default.overrides,
            # Every trial is measured on the same triples, whatever its other settings.
            {"train.validation_triples": train.validation_triples},
        )
        if train.uses_gpus and not is_remote:
            shards = self.options.parallel or len(train.devices)
            return [common | {"train.device": train.device_of(shard)} for shard in range(shards)]
        on_the_cores = cores // (train.workers * train.threads)
        shards = self.options.parallel or max(1, min(useful, on_the_cores))
        workers = max(1, min(train.workers, cores // (shards * train.threads)))
        return [{"train.workers": workers} | common] * shards

    def _widest_trials_in_memory(self) -> int:
        widths = describe_space(self.space).get("model.dim", [self.default.settings.model.dim])
        widest = widths["high"] if isinstance(widths, dict) else max(widths)
        estimate = self.default.memory.changed({"model.dim": widest})
        return estimate.limit // estimate.total


@dataclass(frozen=True)
class SearchJob:
    """A search that is running. Any process that sees its folder can run a shard of it."""

    folder: Path
    dataset: Path
    space: Space
    options: SearchOptions
    settings_by_shard: list[Overrides]
    allows_disk: bool  # whether a trial's tables may be on disk, which would make most too slow
    memory_shares: int  # how many shards divide a machine's memory
    started_at: float  # by the wall clock, as if the search had never been stopped
    marker: Path  # a file that exists for as long as the shards are to go on

    @property
    def shards(self) -> int:
        return len(self.settings_by_shard)

    @property
    def seconds(self) -> float:
        return time.time() - self.started_at

    @property
    def is_out_of_time(self) -> bool:
        return self.seconds >= 60 * (self.options.minutes or math.inf)

    def stop_if_cancelled(self) -> None:
        if not self.marker.exists():
            raise CancelledError

    def running(self) -> AbstractContextManager[None]:
        """The shards need no block of their own: they give up when that of `start_search` ends."""
        return nullcontext()


@contextmanager
def start_search(search: Search, folder: Path, cores: int, is_remote: bool) -> Iterator[SearchJob]:
    """Let the search's shards run until the block ends, on so many cores here or on a cluster."""
    with _only_search_in(folder):
        for stale in folder.glob("running-*"):
            stale.unlink()
        remove_temp_dirs(folder)
        study = Study(folder, search.space, search.options.strategy)
        if study.trials() and all(trial.state == "failed" for trial in study.trials()):
            study = study.restarted()  # the cause may have gone, as with more memory
        study.enqueue(search.first_trials)
        if done := len(study.trials()):
            log.info("Going on from the %d trials in %s", done, folder)
        by_shard = search.settings_by_shard(cores, is_remote)
        job = SearchJob(
            folder=folder,
            dataset=search.default.dataset.path,
            space=search.space,
            options=search.options,
            settings_by_shard=by_shard,
            allows_disk=search.default.settings.train.tables == "disk",
            memory_shares=1 if is_remote else len(by_shard),
            started_at=time.time() - study.seconds,
            marker=folder / f"running-{uuid.uuid4().hex}",
        )
        if not (job.is_out_of_time and done):
            study.requeue_unfinished()
        job.marker.touch()
        try:
            yield job
        finally:
            job.marker.unlink()


@contextmanager
def _only_search_in(folder: Path) -> Iterator[None]:
    try:
        with exclusive_lock(folder):
            folder.mkdir(exist_ok=True)
            yield
    except InUseError as error:
        raise InUseError(
            f"The same search is running already, in {folder}. Wait for it, or stop it."
        ) from error

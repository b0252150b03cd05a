"""Estimating how long a training will take, by running its own workers for a moment.

They train on a random graph that is shaped like the real one, but small enough to load at once.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from kgeflow.arrays import RELATION, Ints
from kgeflow.data.dataset import TRIPLES_PER_READ, Dataset
from kgeflow.models.labels import Labels
from kgeflow.models.scorer import Side
from kgeflow.runtime.machine import write_speed
from kgeflow.settings.overrides import flatten
from kgeflow.settings.trials import trial_settings
from kgeflow.training.local.executor import LocalExecutor
from kgeflow.training.planning.plan import TrainingPlan, plan_training
from kgeflow.training.trials import plan_trial

SECONDS_MEASURED = 0.5
MAX_TRIPLES = 100_000
MAX_TABLE_FLOATS = 2**24  # more than a cache holds, so that a row costs as in a larger table
VALIDATED_TRIPLES = 256
MAX_START_SECONDS = 3  # a longer start has compiled kernels, which the real one will find
WRITES_OF_THE_TABLES = 2  # with buckets: their first values, the best ones, and a checkpoint
# What the trials will do is not known beforehand, so these lie between the extremes.
TRIALS_RUN_SHARE = 0.65
WIDENING_FACTOR = 1.25  # the main fit takes twice as long if they widen it, and mostly they don't


@dataclass(frozen=True)
class _RandomGraph(Dataset):
    """A dataset whose splits are held in memory."""

    triples: dict[str, Ints]

    @classmethod
    def like(cls, real: Dataset, entities: int) -> "_RandomGraph":
        generator = np.random.default_rng(0)
        frequencies = real.relations.train_degree / real.sizes["train"]
        sizes = {"train": min(real.sizes["train"], MAX_TRIPLES), "valid": VALIDATED_TRIPLES}
        triples: dict[str, Ints] = {"test": np.empty((0, 3), np.int64)}
        for split, size in sizes.items():
            triples[split] = generator.integers(entities, size=(size, 3))
            triples[split][:, RELATION] = generator.choice(len(frequencies), size, p=frequencies)
        degrees = np.bincount(triples["train"][:, RELATION], minlength=len(frequencies))
        ones = np.ones(entities, np.int64)
        some = Labels.of(real.entities.to_table()[:entities])
        return cls(
            path=real.path,
            manifest={},
            digest="",
            sizes=sizes | {"test": 0},
            entities=replace(some, active=ones > 0, train_degree=ones),
            relations=replace(real.relations, train_degree=degrees),
            triples=triples,
        )

    def stream_weighted(
        self, split: str = "train", batch_size: int = TRIPLES_PER_READ
    ) -> Iterator[tuple[Ints, None]]:
        yield self.triples[split], None


def estimate_seconds(plan: TrainingPlan, target: Path) -> float:
    """The wall time of the trials and the main fit into `target`, if that runs its full length."""
    train = plan.settings.train
    disk_speed = write_speed(target) if train.is_bucketed else math.inf
    seconds = _fit_seconds(plan, disk_speed, starts_workers=True)
    if train.trials < 2:
        return seconds
    trial = plan_trial(plan.dataset, plan.overrides, trial_settings(plan.settings, plan.graph))
    if plan.wider_dim:
        seconds *= WIDENING_FACTOR
    each = _fit_seconds(trial, disk_speed, starts_workers=False)  # all the fits share them
    return seconds + TRIALS_RUN_SHARE * train.trials * each


def _fit_seconds(plan: TrainingPlan, disk_speed: float, starts_workers: bool) -> float:
    """Time the start, the steps and a validation of a small fit, and scale them to the plan's."""
    settings = plan.settings
    train = settings.train
    entities = min(plan.graph.entities, max(1, MAX_TABLE_FLOATS // settings.model.dim))
    size_ratio = plan.graph.entities / entities
    same = dict(flatten(settings.for_training()))
    brief = {"train.steps": 10**9, "train.validation_triples": VALIDATED_TRIPLES}
    unaimed = {"target.relations": None, "negatives.known_false": None, "train.trials": 0}
    in_memory = {"train.tables": "host"} if train.is_bucketed else {}
    graph = _RandomGraph.like(plan.dataset, entities)
    small = plan_training(graph, same, brief, unaimed, in_memory)

    with TemporaryDirectory() as folder, LocalExecutor(small, Path(folder)) as executor:
        allocating = _timed(executor.initialize_tables)
        started = time.monotonic()
        with executor.workers():
            # Some kernels are compiled only at their first use.
            executor.train(
                [min(own, len(Side)) for own in executor.planned_steps], math.inf, 0, _ignore
            )
            executor.status.reset_totals()
            starting = time.monotonic() - started
            training = _timed(executor.train, executor.planned_steps, SECONDS_MEASURED, 0, _ignore)
            validating = 0.0
            if train.validate_every:  # the first time loads kernels
                validating = min(_timed(executor.validate) for _ in range(2))
        step = training / sum(executor.status.steps)

    steps = train.length_for(plan.graph.train_triples)
    seconds = steps * step * (size_ratio if settings.touches_every_row else 1)
    # The buckets are read and written during the steps, so the slower of the two sets the pace.
    size = plan.memory.tables + plan.memory.optimizer
    epochs = steps / train.steps_per_epoch(plan.graph.train_triples)
    moved = 2 * epochs * size * (train.buckets_in_memory + train.swaps) / train.buckets
    seconds = max(seconds, moved / disk_speed) + WRITES_OF_THE_TABLES * size / disk_speed
    if train.validate_every:
        triples = min(train.validation_triples, plan.graph.valid_triples)
        each = validating * size_ratio * triples / VALIDATED_TRIPLES
        seconds += each * math.ceil(steps / train.validate_every)
    # Writing the tables and their checkpoint takes about as long as filling them.
    fixed = 2 * allocating * size_ratio
    if starts_workers:
        fixed += min(starting, MAX_START_SECONDS)
    return fixed + min(seconds, train.max_seconds or math.inf)


def _timed(action: Callable[..., object], *arguments: object) -> float:
    started = time.monotonic()
    action(*arguments)
    return time.monotonic() - started


def _ignore() -> None:
    pass

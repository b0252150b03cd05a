"""Trials: fits that keep no model, and only say how well some settings do on validation.

The tuning before a run and `kgeflow search` both plan and run theirs here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kgeflow.data.dataset import Dataset
from kgeflow.io.folders import Json
from kgeflow.settings.overrides import Overrides
from kgeflow.training.callbacks import TrainerCallback
from kgeflow.training.checkpoint import CheckpointManager
from kgeflow.training.executor import ExecutorFactory
from kgeflow.training.planning.plan import TrainingPlan, plan_training
from kgeflow.training.planning.schedule import steps_by_worker
from kgeflow.training.trainer import Trainer


class TrialResult(NamedTuple):
    """How a trial went."""

    mrr: float  # the best of its validations
    was_stopped: bool  # by a callback, before its end


def plan_trial(dataset: Dataset, *layers: Overrides, validations: int = 1) -> TrainingPlan:
    """Plan a trial that validates so many times, at even shares of its length."""
    untuned = {"train.trials": 0}
    whole = plan_training(dataset, *layers, untuned)
    steps = sum(steps_by_worker(whole.settings.train, whole.partition.sizes))
    interval = max(1, math.ceil(steps / validations))
    return plan_training(dataset, *layers, untuned, {"train.validate_every": interval})


@dataclass(frozen=True)
class TrialRunner:
    """Runs trials. One that was interrupted goes on from `checkpoints.latest`."""

    folder: Path  # for the working files of tables that are on disk
    checkpoints: CheckpointManager
    executor: ExecutorFactory
    callbacks: Sequence[TrainerCallback]

    def run(
        self, trial: TrainingPlan, main: TrainingPlan | None = None, finished: Sequence[Json] = ()
    ) -> TrialResult:
        """If it tunes a `main` run, its checkpoints record that and the `finished` trials too."""
        trainer = Trainer(
            main or trial,
            self.folder,
            self.checkpoints,
            self.executor,
            self.callbacks,
            finished,
            trial,
        )
        trainer.fit()
        assert trainer.state.best_mrr is not None  # a trial always validates
        return TrialResult(trainer.state.best_mrr, trainer.stopped_by == "callback")

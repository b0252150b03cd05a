"""The callback that stops a search's trial early."""

import math
import time

from kgeflow.evaluation.metrics import Metrics
from kgeflow.runtime.progress import log
from kgeflow.searching.job import SearchJob
from kgeflow.searching.study import StartedTrial
from kgeflow.training.callbacks import TrainerCallback
from kgeflow.training.state import TrainerState
from kgeflow.training.trainer import Trainer

SECONDS_BETWEEN_LINES = 30
STEPS_BETWEEN_CLOCKS = 200


class OutOfTimeError(Exception):
    """Interrupts a trial, which then leaves a checkpoint for a search with more time."""


class Pruning(TrainerCallback):
    """Stops a trial that is hopeless, or whose search has run out of time or was cancelled."""

    def __init__(self, job: SearchJob, trial: StartedTrial) -> None:
        self.state = TrainerState()  # the trial's latest, however it ends
        self.share = 0.0  # of its length that it has run
        self._job = job
        self._trial = trial
        self._logged_at = time.monotonic()

    def next_pause(self, trainer: Trainer) -> int | None:
        """With a time limit, look at the clock often enough."""
        return trainer.step + STEPS_BETWEEN_CLOCKS if self._job.options.minutes else None

    def on_progress(self, trainer: Trainer) -> None:
        self._job.stop_if_cancelled()
        self.share = trainer.step / trainer.total_steps
        if time.monotonic() > self._logged_at + SECONDS_BETWEEN_LINES:
            self._logged_at = time.monotonic()
            done = f"{self.share:.0%}"
            log.info("Trial %d is %s done: %s", self._trial.number, done, trainer.state.summary)

    def on_round_end(self, trainer: Trainer) -> None:
        if self._job.is_out_of_time:
            trainer.request_stop()  # which has it validated first

    def on_validation_end(self, trainer: Trainer, metrics: Metrics) -> None:
        if self._job.is_out_of_time and trainer.step < trainer.total_steps:
            raise OutOfTimeError
        quarter = math.ceil(trainer.step / trainer.plan.settings.train.validate_every)
        if self._trial.is_hopeless(quarter, metrics.mrr):
            trainer.request_stop()

    def on_fit_end(self, trainer: Trainer, error: BaseException | None) -> None:
        self.state = trainer.state

"""The training loop: restore, train a round, validate, keep the best, checkpoint, stop."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal

from kgeflow.errors import DivergedError, KgeflowError, TrainingError, WriteError
from kgeflow.io.folders import Json
from kgeflow.runtime.progress import log
from kgeflow.training.callbacks import TrainerCallback, fit_hooks, worker_hooks
from kgeflow.training.checkpoint import Checkpoint, CheckpointManager, RunRecord
from kgeflow.training.executor import ExecutorFactory, WorkerError, diverged
from kgeflow.training.planning import schedule
from kgeflow.training.planning.plan import TrainingPlan
from kgeflow.training.state import TrainerState
from kgeflow.training.status import Totals, WorkerStatusTable

StopReason = Literal["length", "patience", "max_seconds", "callback"]

MEASURING_STEPS = 16  # for each worker, before a warm start


class Trainer:
    """Runs one fit: a trial, or the main one, which leaves its best tables in `folder`.

    The trainer decides and does no arithmetic. Its `executor` holds the tables and takes the steps.
    What is due follows from `state` and the step alone, so the loop can be entered at any step.
    """

    def __init__(
        self,
        plan: TrainingPlan,
        folder: Path,
        checkpoints: CheckpointManager,
        executor: ExecutorFactory,
        callbacks: Sequence[TrainerCallback] = (),
        finished_trials: Sequence[Json] = (),
        trial: TrainingPlan | None = None,
    ) -> None:
        """To run a `trial`, give the main `plan` too, since a checkpoint records it."""
        self.plan = trial or plan
        self.is_trial = trial is not None
        self.finished_trials = len(finished_trials)
        self.planned_trials = plan.settings.train.trials  # at most
        self.title = "train"
        if trial:
            self.title = f"trial {self.finished_trials + 1} of {self.planned_trials}"
        self.state = TrainerState()
        self.stopped_by: StopReason | None = None
        self._settings = self.plan.settings.train
        self._callbacks = callbacks
        self._checkpoints = checkpoints
        self._record = RunRecord.at_start(plan, finished_trials, trial)
        self._is_restored = False
        self._must_stop = False

        saved = self._last_checkpoint()
        steps_done = saved.record.steps if saved else []
        self.first_step = sum(steps_done)
        self.executor = executor(self.plan, folder, steps_done)

    @property
    def status(self) -> WorkerStatusTable:
        return self.executor.status

    @property
    def step(self) -> int:
        """The steps taken so far, over all workers."""
        return sum(self.status.steps)

    @property
    def total_steps(self) -> int:
        return sum(self.executor.planned_steps)

    @property
    def kept_step(self) -> int:
        """The step whose tables are the model so far."""
        return self.step if self.state.best_step is None else self.state.best_step

    @property
    def seconds_left(self) -> float:
        """Of `train.max_seconds`."""
        limit = self._settings.max_seconds or math.inf
        return limit - self.state.training_seconds - self.state.validation_seconds

    @property
    def next_point_step(self) -> int:
        """The step at which the training curve gets its next point."""
        due = self.state.last_point_step + schedule.steps_per_point(self.total_steps)
        return max(due, self.step + 1)

    @property
    def tables_are_consistent(self) -> bool:
        """Whether the tables hold exactly the steps that are counted, and so may be saved."""
        return self._is_restored and not self.status.has_lost_updates

    def fit(self) -> None:
        """Train to the end. When a worker fails, replace them all and go on."""
        with self.executor:
            self._restore()
            with fit_hooks(self._callbacks, self), self._checkpoint_on_exit():
                for attempt in count(1):
                    try:
                        with self.executor.workers(), worker_hooks(self._callbacks, self):
                            self._loop()
                        break
                    except WorkerError as error:
                        self._recover(error, failures=attempt)

    def request_stop(self) -> None:
        """End the fit once the present round is over."""
        self._must_stop = True

    def _loop(self) -> None:
        if self.plan.warm_start and self.step == 0 and self.total_steps:
            self._warm_start_optimizer()
        while True:
            self._drop_lr_if_due()
            if schedule.is_validation_due(self.step, self.total_steps, self._settings):
                self._validate_and_keep_best()
            if reason := self._stop_reason():
                break
            if self._seconds_to_checkpoint() <= 0 and self._has_unsaved_work():
                self._checkpoint()
            self._train_round()
        self._add_loss_point(self.status.totals)
        self._validate_and_keep_best()
        self.stopped_by = reason

    # Training

    def _train_round(self) -> None:
        """Let the workers train until something is due."""
        pauses = [callback.next_pause(self) for callback in self._callbacks]
        planned = self.executor.planned_steps
        steps = schedule.next_round(self.status.steps, planned, self._settings, pauses)
        seconds = min(self.seconds_left, self._seconds_to_checkpoint())
        lr_factor = 1 / 10**self.state.lr_drops
        started = time.monotonic()
        try:
            self.executor.train(steps, seconds, lr_factor, self._on_progress)
        finally:
            spent = self.state.training_seconds + time.monotonic() - started
            self.state = replace(self.state, training_seconds=spent)
        for callback in self._callbacks:
            callback.on_round_end(self)

    def _on_progress(self) -> None:
        totals = self.status.totals
        if not math.isfinite(totals.loss.total):
            raise diverged("the loss", totals.steps)
        if totals.steps - self.state.last_point_step >= schedule.steps_per_point(self.total_steps):
            self._add_loss_point(totals)
        for callback in self._callbacks:
            callback.on_progress(self)

    def _add_loss_point(self, totals: Totals) -> None:
        if totals.triples != self.state.last_point_triples:
            self.state = self.state.with_loss_point(totals)
            for callback in self._callbacks:
                callback.on_loss_point(self)

    def _warm_start_optimizer(self) -> None:
        """Estimate the optimiser's state, which no model stores, from steps at an lr of 0."""
        self._is_restored = False  # these steps don't count, and cannot be resumed from
        steps = [MEASURING_STEPS if planned else 0 for planned in self.executor.planned_steps]
        self.executor.train(steps, math.inf, lr_factor=0.0, on_progress=lambda: None)
        self.executor.warm_start_optimizer(self.status.totals.triples)
        self.status.reset_totals()
        self._is_restored = True

    def _drop_lr_if_due(self) -> None:
        drops = schedule.lr_drops_by(self.step, self._settings)
        if self.state.lr_drops < drops:
            self.executor.reset_optimizer()
            self.state = replace(self.state, lr_drops=drops)

    # Validating and stopping

    def _validate_and_keep_best(self) -> None:
        """Keep the tables as the model, unless validation shows that earlier ones were as good."""
        if self.state.validated_step == self.step:
            return
        started = time.monotonic()
        self.executor.check_finite(self.step)
        if not self._settings.validate_every:
            self.state = replace(self.state, validated_step=self.step)
            self._save_if_best()
            return
        metrics = self.executor.validate()
        self.state = self.state.with_validation(self.step, metrics)
        self._save_if_best()
        spent = self.state.validation_seconds + time.monotonic() - started
        self.state = replace(self.state, validation_seconds=spent)
        for callback in self._callbacks:
            callback.on_validation_end(self, metrics)

    def _save_if_best(self) -> None:
        if not self.is_trial and not self._has_earlier_best():
            self.executor.save_best()

    def _has_earlier_best(self) -> bool:
        """Whether the model's folder has better tables than these. A trial keeps none."""
        return not self.is_trial and self.state.best_step not in (None, self.step)

    def _stop_reason(self) -> StopReason | None:
        if self.step >= self.total_steps:
            return "length"
        if self._must_stop:
            return "callback"
        if 0 < self._settings.patience <= self.state.validations_since_best:
            return "patience"
        return "max_seconds" if self.seconds_left <= 0 else None

    # Checkpoints and recovery

    def _restore(self) -> None:
        """Go back to this fit's last checkpoint, or else to its start."""
        self._is_restored = False
        if saved := self._last_checkpoint():
            self.status.restore(saved.record.worker_totals)
            self.state = saved.record.state
            if saved.record.is_finished and saved.record.fingerprint != self._record.fingerprint:
                # It is trained further, and would otherwise run out of patience again at once.
                self.state = replace(self.state, validations_since_best=0)
            self.executor.load_checkpoint(saved.path, with_best=self._has_earlier_best())
            if self.state.validated_step == self.step:
                self._save_if_best()
        else:
            self.status.restore([])
            self.state = TrainerState()
            self.executor.initialize_tables()
        self._is_restored = True

    def _recover(self, error: WorkerError, failures: int) -> None:
        allowed = self._settings.recoveries
        if failures > allowed:
            raise TrainingError(
                f"{error}\nThat is failure {failures}, and train.recoveries is {allowed}. Remove "
                "the cause, then resume."
            ) from error
        log.warning("%s", error)
        if not self.tables_are_consistent:
            self._restore()
        log.warning("Recovering from step %s (%d of %d)", f"{self.step:,}", failures, allowed)

    def _checkpoint(self, is_finished: bool = False) -> None:
        self.executor.check_finite(self.step)
        record = replace(
            self._record,
            worker_totals=self.status.to_json(),
            state=self.state,
            is_finished=is_finished,
        )
        save_tables = partial(self.executor.save_checkpoint, with_best=self._has_earlier_best())
        self._checkpoints.save(record, save_tables)

    @contextmanager
    def _checkpoint_on_exit(self) -> Iterator[None]:
        """Write a checkpoint if the block is interrupted, and at its end, for training further."""
        try:
            yield
            if not self.is_trial:
                self._try_to_checkpoint(is_finished=True)
        except (DivergedError, WriteError):
            raise
        except BaseException:
            if self._has_unsaved_work():
                self._try_to_checkpoint(is_finished=False)
            raise

    def _try_to_checkpoint(self, is_finished: bool) -> None:
        """Only warn of a failure, which must not cost a model or hide why a run stopped."""
        try:
            self._checkpoint(is_finished)
        except (KgeflowError, OSError) as error:
            log.warning("No checkpoint was written at step %s. %s", f"{self.step:,}", error)

    def _last_checkpoint(self) -> Checkpoint | None:
        """The training's latest checkpoint, unless it belongs to an earlier fit."""
        latest = self._checkpoints.latest
        return latest if latest and latest.record.trial == self._record.trial else None

    def _has_unsaved_work(self) -> bool:
        if not self.tables_are_consistent:
            return False
        if saved := self._last_checkpoint():
            return self.step > sum(saved.record.steps)
        return self.step > 0 or bool(self._record.trials)

    def _seconds_to_checkpoint(self) -> float:
        interval = self._settings.checkpoint_seconds or math.inf
        return self._checkpoints.saved_at + interval - time.monotonic()

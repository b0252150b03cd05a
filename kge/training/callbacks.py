"""kgeflow's own callbacks, which see the whole trainer: progress bars, Prefect, MLflow and logs.

Users have the smaller `Callback`, in `watching`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from kgeflow.runtime.endings import describe_ending
from kgeflow.runtime.progress import Progress
from kgeflow.settings.trials import TRIALS_PER_RUN

if TYPE_CHECKING:
    from kgeflow.evaluation.metrics import Metrics
    from kgeflow.training.planning.plan import TrainingPlan
    from kgeflow.training.trainer import Trainer

EndHook = Callable[[BaseException | None], None]


class TrainerCallback:
    """Hooks that training calls. Override the ones that you need; an exception stops the training.

    A training has one fit for each trial, and then the main fit. A fit trains in rounds, and
    between two rounds the workers stand still. The hooks come in this order:

        on_train_start
            on_fit_start                         for each fit
                on_workers_start                 again after a worker has failed
                    next_pause                   for each round
                    on_progress                  many times in a round
                    on_loss_point                about a hundred times in a fit
                    on_round_end
                    on_validation_end            after some rounds
                on_workers_end
            on_fit_end
        on_train_end

    With `cluster.hosts`, the fits run on other machines, and only the outer two are called.
    """

    def on_train_start(self, plan: TrainingPlan) -> None:
        """There is a model to train, and no other run is writing it. A repeat calls no hook."""

    def on_fit_start(self, trainer: Trainer) -> None:
        """The tables are initialised or restored, and the workers have not started yet."""

    def on_workers_start(self, trainer: Trainer) -> None:
        """The workers are ready to take steps."""

    def next_pause(self, trainer: Trainer) -> int | None:
        """A later step at which the next round must end, or None if any will do."""
        return None

    def on_progress(self, trainer: Trainer) -> None:
        """The workers are training. This comes several times a second, so it must be quick."""

    def on_loss_point(self, trainer: Trainer) -> None:
        """The training curve in `trainer.state` has a new last point."""

    def on_round_end(self, trainer: Trainer) -> None:
        """The workers stand still, and the tables hold every step so far."""

    def on_validation_end(self, trainer: Trainer, metrics: Metrics) -> None:
        """`metrics` are those of the validation sample, at `trainer.step`."""

    def on_workers_end(self, trainer: Trainer, error: BaseException | None) -> None:
        """The workers are about to be stopped: at the fit's end, or because of `error`."""

    def on_fit_end(self, trainer: Trainer, error: BaseException | None) -> None:
        """The workers are gone and any last checkpoint is written. The tables can still be read."""

    def on_train_end(self, error: BaseException | None) -> None:
        """The model is in its folder, unless `error` stopped the training."""


class ProgressBar(TrainerCallback):
    """Shows each fit's steps, loss and validation MRR on standard error."""

    def __init__(self, is_shown: bool = True) -> None:
        self.progress: Progress | None = None  # of the latest fit
        self._is_shown = is_shown

    def on_workers_start(self, trainer: Trainer) -> None:
        self.progress = Progress(
            trainer.title,
            trainer.total_steps,
            "steps",
            trainer.step,
            self._is_shown,
            max_seconds=trainer.seconds_left,
            span=_span_of_fit(trainer),
        )

    def on_progress(self, trainer: Trainer) -> None:
        assert self.progress
        self.progress.reach(trainer.step, trainer.state.summary)

    def on_validation_end(self, trainer: Trainer, metrics: Metrics) -> None:
        self.on_progress(trainer)

    def on_workers_end(self, trainer: Trainer, error: BaseException | None) -> None:
        assert self.progress
        if error is None:
            self.on_progress(trainer)
        if trainer.stopped_by and not trainer.is_trial:
            ending = describe_ending(trainer.stopped_by, trainer.kept_step, trainer.state.best_mrr)
            self.progress.end(ending)
        self.progress.close()


def _span_of_fit(trainer: Trainer) -> tuple[float, float]:
    """The shares of the training at which a fit starts and ends. A skipped trial counts as done."""
    whole = trainer.planned_trials + TRIALS_PER_RUN
    if trainer.is_trial:
        return trainer.finished_trials / whole, (trainer.finished_trials + 1) / whole
    return trainer.planned_trials / whole if trainer.finished_trials else 0.0, 1.0


def train_hooks(callbacks: Sequence[TrainerCallback], plan: TrainingPlan) -> ExitStack:
    """Call `on_train_start` now, and `on_train_end` when the returned block ends."""
    return _start((partial(each.on_train_start, plan), each.on_train_end) for each in callbacks)


def fit_hooks(callbacks: Sequence[TrainerCallback], trainer: Trainer) -> ExitStack:
    """Call `on_fit_start` now, and `on_fit_end` when the returned block ends."""
    return _start(
        (partial(each.on_fit_start, trainer), partial(each.on_fit_end, trainer))
        for each in callbacks
    )


def worker_hooks(callbacks: Sequence[TrainerCallback], trainer: Trainer) -> ExitStack:
    """Call `on_workers_start` now, and `on_workers_end` when the returned block ends."""
    return _start(
        (partial(each.on_workers_start, trainer), partial(each.on_workers_end, trainer))
        for each in callbacks
    )


def _start(hooks: Iterable[tuple[Callable[[], None], EndHook]]) -> ExitStack:
    """A callback that has started is always ended, even if another one fails."""

    def on_exit(end: EndHook, _: object, error: BaseException | None, __: object) -> None:
        end(error)

    with ExitStack() as started:
        for start, end in hooks:
            start()
            started.push(partial(on_exit, end))
        return started.pop_all()

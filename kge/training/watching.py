"""What users see of a training: a callback while it runs, and its curves afterwards."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kgeflow.io.folders import Json
from kgeflow.training.callbacks import TrainerCallback

if TYPE_CHECKING:
    from kgeflow.evaluation.metrics import Metrics
    from kgeflow.training.trainer import Trainer


class Callback:
    """Watches a training, and may stop it. Subclass it, and give it to `train`.

    Both methods are called in your own process, while the workers wait. Return True from either to
    stop the run: the model is then validated once more, and the best one so far is written. The
    short trials that may come before the run call neither.
    """

    def on_loss(self, step: int, loss: float) -> bool | None:
        """Called about a hundred times in a run, with the mean loss since the last call."""

    def on_validation(self, step: int, metrics: Metrics) -> bool | None:
        """Called after each validation, with the metrics of the sampled validation triples."""


class UserCallback(TrainerCallback):
    """Calls a user's `Callback` during the main fit."""

    def __init__(self, callback: Callback) -> None:
        self._callback = callback

    def next_pause(self, trainer: Trainer) -> int | None:
        """Pause at each point of the curve, so that a stop comes at that very step."""
        return None if trainer.is_trial else trainer.next_point_step

    def on_loss_point(self, trainer: Trainer) -> None:
        point = trainer.state.training_curve[-1]
        if not trainer.is_trial and self._callback.on_loss(point["step"], point["loss"]):
            trainer.request_stop()

    def on_validation_end(self, trainer: Trainer, metrics: Metrics) -> None:
        if not trainer.is_trial and self._callback.on_validation(trainer.step, metrics):
            trainer.request_stop()


def curves_by_step(history: Json) -> list[Json]:
    """Join the training curve and the validation curve into one row for each step."""
    rows: dict[int, Json] = {}
    for point in (*history["training"], *history["validation"]):
        rows.setdefault(point["step"], {}).update(point)
    return [rows[step] for step in sorted(rows)]

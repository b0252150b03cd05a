"""The curves of a run, gathered from the workers' reports."""

import math

from kgeflow.errors import TrainingError
from kgeflow.evaluation.metrics import Metrics
from kgeflow.progress import Progress
from kgeflow.storage import Json
from kgeflow.training.messages import Work, steps_per_point


def diverged(what: str, step: int) -> TrainingError:
    return TrainingError(
        f"Training diverged: {what} is not finite after {step:,} steps. "
        "Lower train.lr or model.init_scale, or raise regularizer.weight."
    )


class History:
    def __init__(self, total_steps: int, progress: Progress) -> None:
        self.total = Work()
        self._since_point = Work()
        self._steps_per_point = steps_per_point(total_steps)
        self._progress = progress
        self._training: list[Json] = []
        self._validation: list[Json] = []

    def add_work(self, work: Work) -> None:
        self.total += work
        self._since_point += work
        if not math.isfinite(work.loss):
            raise diverged("the loss", self.total.steps)
        if self._since_point.steps >= self._steps_per_point:
            self._add_point()
        self._progress.advance(work.steps, self._status())

    def add_validation(self, metrics: Metrics) -> None:
        self._validation.append({"step": self.total.steps, **vars(metrics)})
        self._progress.advance(0, self._status())

    def curves(self) -> Json:
        if self._since_point.steps:
            self._add_point()
        return {"training": self._training, "validation": self._validation}

    def _add_point(self) -> None:
        work, self._since_point = self._since_point, Work()
        self._training.append({"step": self.total.steps, "loss": work.loss / work.triples})

    def _status(self) -> str:
        facts = [f"loss {point['loss']:.4f}" for point in self._training[-1:]]
        facts += [f"validation MRR {point['mrr']:.4f}" for point in self._validation[-1:]]
        return ", ".join(facts)

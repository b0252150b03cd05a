"""The trainer's own state. With the tables and the workers' totals, it is all that a fit has."""

from dataclasses import dataclass, field, replace
from typing import Self

from kgeflow.evaluation.metrics import Metrics
from kgeflow.io.folders import Json
from kgeflow.training.status import Totals

# Each field's key in a checkpoint of format 1.
STORED_KEYS = {
    "lr_drops": "drops",
    "validated_step": "judged_step",
    "best_step": "best_step",
    "best_mrr": "best_mrr",
    "validations_since_best": "since_best",
    "training_seconds": "training_seconds",
    "validation_seconds": "validation_seconds",
    "training_curve": "training",
    "validation_curve": "validation",
    "last_point_triples": "plotted_triples",
    "last_point_loss": "plotted_loss",
}


@dataclass(frozen=True)
class TrainerState:
    """What the trainer has seen and decided so far.

    It is replaced as a whole, so that Ctrl-C cannot find it half changed.
    """

    lr_drops: int = 0
    validated_step: int | None = None  # the last step whose tables were considered for the model
    best_step: int | None = None
    best_mrr: float | None = None
    validations_since_best: int = 0
    training_seconds: float = 0.0
    validation_seconds: float = 0.0
    training_curve: list[Json] = field(default_factory=list)
    validation_curve: list[Json] = field(default_factory=list)
    last_point_triples: int = 0  # the workers' totals at the training curve's last point
    last_point_loss: float = 0.0

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        return cls(**{name: stored[key] for name, key in STORED_KEYS.items()})

    def to_json(self) -> Json:
        return {key: getattr(self, name) for name, key in STORED_KEYS.items()}

    @property
    def last_point_step(self) -> int:
        return int(self.training_curve[-1]["step"]) if self.training_curve else 0

    @property
    def curves(self) -> Json:
        """Both curves, as history.json has them."""
        return {"training": self.training_curve, "validation": self.validation_curve}

    @property
    def summary(self) -> str:
        """The latest loss and validation MRR, for a progress bar."""
        facts = [f"loss {point['loss']:.4f}" for point in self.training_curve[-1:]]
        facts += [f"validation MRR {point['mrr']:.4f}" for point in self.validation_curve[-1:]]
        return ", ".join(facts)

    def rescaled(self, before: int, now: int) -> Self:
        """Call the present step `now` and not `before`. An earlier step stays earlier."""

        def scaled(step: int) -> int:
            return now if step == before else min(now - 1, step * now // before)

        def scaled_curve(curve: list[Json]) -> list[Json]:
            return [point | {"step": scaled(point["step"])} for point in curve]

        return replace(
            self,
            validated_step=self.validated_step and scaled(self.validated_step),
            best_step=self.best_step and scaled(self.best_step),
            training_curve=scaled_curve(self.training_curve),
            validation_curve=scaled_curve(self.validation_curve),
        )

    def with_loss_point(self, totals: Totals) -> Self:
        """Add the mean loss since the last point to the training curve."""
        triples = totals.triples - self.last_point_triples
        point = {"step": totals.steps, "loss": (totals.loss.total - self.last_point_loss) / triples}
        return replace(
            self,
            training_curve=[*self.training_curve, point],
            last_point_triples=totals.triples,
            last_point_loss=totals.loss.total,
        )

    def with_validation(self, step: int, metrics: Metrics) -> Self:
        """Add the metrics to the validation curve, and note whether they are the best so far."""
        curve = [*self.validation_curve, {"step": step, **vars(metrics)}]
        state = replace(self, validated_step=step, validation_curve=curve)
        if self.best_mrr is not None and metrics.mrr <= self.best_mrr:
            return replace(state, validations_since_best=self.validations_since_best + 1)
        return replace(state, best_step=step, best_mrr=metrics.mrr, validations_since_best=0)

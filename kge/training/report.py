"""What a training run reports."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypedDict

StopReason = Literal["length", "patience", "max_seconds"]


class WorkerReport(TypedDict):
    device: str
    triples_per_second: float
    waiting_seconds: float  # for the other workers, between rounds


@dataclass(frozen=True)
class TrainReport:
    path: Path
    steps: int
    seconds: float  # in training steps, without start-up or validation
    triples_per_second: float  # over those seconds
    resumed_from_step: int
    wall_seconds: float  # of the whole stage
    validation_seconds: float
    phase_seconds: dict[str, float]  # summed over the workers
    stopped_by: StopReason
    best_step: int  # whose tables were kept
    validation_mrr: float | None  # at that step, on the sample
    workers: list[WorkerReport] = field(default_factory=list)
    warm_start: str | None = None  # the model that it began from
    contaminated: bool = False  # an ancestor may have trained on held-out triples

"""What passes between the parent and a worker: JSON, never arrays or pickles."""

import json
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from kgeflow.storage import Json
from kgeflow.training.backend import PHASES
from kgeflow.training.shared import Handle

CURVE_POINTS = 100


def steps_per_point(total_steps: int) -> int:
    """Of the loss curve. A worker reports at least that often."""
    return max(1, total_steps // CURVE_POINTS)


@dataclass(frozen=True)
class Job:
    """A worker's first message."""

    index: int
    part: tuple[int, int]  # its stretch of the shared triples
    settings: Json
    relation_count: int
    steps: int  # its share of the run's length
    arrays: dict[str, Handle]


@dataclass(frozen=True)
class Work:
    """Training done, by one worker since its last report or summed over many."""

    steps: int = 0
    triples: int = 0
    loss: float = 0.0  # summed over the triples
    phase_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))

    def __add__(self, other: "Work") -> "Work":
        return Work(
            self.steps + other.steps,
            self.triples + other.triples,
            self.loss + other.loss,
            {phase: self.phase_seconds[phase] + other.phase_seconds[phase] for phase in PHASES},
        )


def send(connection: Connection, message: Json) -> None:
    connection.send_bytes(json.dumps(message).encode())


def receive(connection: Connection) -> Json:
    message: Json = json.loads(connection.recv_bytes())
    return message

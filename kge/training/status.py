"""A row of shared memory for each worker: what it is doing, and the totals of what it has done.

The row outlives the worker, so its supervisor knows exactly where a killed one stood.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

STEP_PHASES = ("sample", "forward", "backward", "update")
PHASES = (*STEP_PHASES, "validate", "start-up", "waiting")

# A row's columns. The worker writes them, except that the supervisor writes HALT.
STEPS, TRIPLES, LOSS, SECONDS = range(4)  # SECONDS is the first of a column for each phase
PHASE = SECONDS + len(PHASES)
BEATS, COMPILING, BUFFERED, HALT, POSITIVE_LOSS, PENALTY = range(PHASE + 1, PHASE + 7)
WIDTH = 24  # whole cache lines
# The columns that a checkpoint stores, in its order. A stored row may lack the last two.
TOTALS = [*range(SECONDS + len(STEP_PHASES)), POSITIVE_LOSS, PENALTY]

# What a worker has buffered, which the shared tables lack: nothing, steps that are not counted
# yet, or also rows that it has updated on its device in steps that are counted.
NOTHING, UNCOUNTED_STEPS, COUNTED_ROWS = range(3)

Rows = NDArray[np.float64]


class Halted(Exception):
    """The supervisor asked the worker to stop. The step was given up, and changed nothing."""


class Loss(NamedTuple):
    """A loss and two of its parts, each summed over triples."""

    total: float
    positive: float  # the positives' part, in a loss that scores them apart from the negatives
    penalty: float  # the regulariser's part


class Totals(NamedTuple):
    """What one worker, or all of them, have done so far."""

    steps: int
    triples: int
    loss: Loss
    phase_seconds: dict[str, float]


class WorkerStatus:
    """A worker's own row. It reports its phase and heartbeats here, and learns when to halt."""

    def __init__(self, row: Rows | None = None) -> None:
        self._row = np.zeros(WIDTH) if row is None else row
        self._cells: memoryview[float] = self._row.data.cast("B").cast("d")  # quicker than numpy's
        self._phase_started = time.perf_counter()

    @property
    def steps(self) -> int:
        return int(self._row[STEPS])

    @property
    def phase(self) -> str:
        return PHASES[int(self._row[PHASE])]

    @property
    def beats(self) -> int:
        return int(self._row[BEATS])

    @property
    def is_buffering(self) -> bool:
        """Whether the worker has changes that the shared tables lack."""
        return bool(self._row[BUFFERED])

    @property
    def has_pending_update(self) -> bool:
        """Whether stopping the worker now would lose a change, or cut one in half."""
        return self.is_buffering or self.phase == "update"

    @property
    def is_loading(self) -> bool:
        """Whether it is importing or compiling, during which it cannot send heartbeats."""
        return bool(self._row[COMPILING]) or self.phase == "start-up"

    def enter(self, phase: str) -> None:
        """Charge the time so far to the last phase, and begin another. This is a heartbeat too."""
        now = time.perf_counter()
        self._cells[SECONDS + int(self._cells[PHASE])] += now - self._phase_started
        self._cells[PHASE] = PHASES.index(phase)
        self._phase_started = now
        self.beat()

    def beat(self) -> None:
        self._cells[BEATS] += 1

    # These two announce first and check afterwards, as the supervisor does when it halts. So either
    # the worker sees the halt, or the supervisor sees that it has to wait.

    def begin_update(self) -> None:
        self.enter("update")
        self.check_halt()

    def begin_buffering(self, has_rows: bool) -> None:
        self._row[BUFFERED] = COUNTED_ROWS if has_rows else UNCOUNTED_STEPS
        if self._row[HALT]:
            self.end_buffering()
            raise Halted

    def end_buffering(self) -> None:
        self._row[BUFFERED] = NOTHING

    def halt(self) -> None:
        self._row[HALT] = 1

    def check_halt(self) -> None:
        if self._row[HALT]:
            self.enter("waiting")
            raise Halted

    def count_step(self, triples: int, loss: Loss) -> None:
        self._row[[STEPS, TRIPLES, LOSS, POSITIVE_LOSS, PENALTY]] += (1, triples, *loss)
        self.enter("sample")

    def count_compilation(self, change: int) -> None:
        """Add 1 when a compilation starts, and −1 when it ends. They can nest."""
        self._row[COMPILING] += change

    @contextmanager
    def compiling(self) -> Iterator[None]:
        self.count_compilation(+1)
        try:
            yield
        finally:
            self.count_compilation(-1)


class WorkerStatusTable:
    """Every worker's row, [workers, WIDTH], as the trainer and the supervisor see them."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def __getitem__(self, worker: int) -> WorkerStatus:
        return WorkerStatus(self._rows[worker])

    @property
    def steps(self) -> list[int]:
        return [int(steps) for steps in self._rows[:, STEPS]]

    @property
    def totals(self) -> Totals:
        return _totals(self._rows.sum(axis=0))

    @property
    def totals_by_worker(self) -> list[Totals]:
        return [_totals(row) for row in self._rows]

    @property
    def has_lost_updates(self) -> bool:
        """Whether a worker has ended with counted work that never reached the tables.

        Half an update matters only to a lone worker, whose runs repeat exactly. Several workers
        overwrite each other's updates at every step anyway.
        """
        if COUNTED_ROWS in self._rows[:, BUFFERED]:
            return True
        return len(self._rows) == 1 and self[0].has_pending_update

    def mark_updates_lost(self) -> None:
        self._rows[:, BUFFERED] = COUNTED_ROWS

    def to_json(self) -> list[list[float]]:
        """Each worker's totals, as a checkpoint stores them."""
        return [row[TOTALS].tolist() for row in self._rows]

    def restore(self, stored: list[list[float]]) -> None:
        """Set the totals to those that `to_json` gave. What they lack becomes zero."""
        self._rows[:] = 0
        for row, totals in zip(self._rows, stored, strict=False):
            row[TOTALS[: len(totals)]] = totals

    def reset_totals(self) -> None:
        self._rows[:, TOTALS] = 0

    def reset_for_new_workers(self) -> None:
        self._rows[:, PHASE : HALT + 1] = 0
        self._rows[:, PHASE] = PHASES.index("start-up")

    def halt(self) -> None:
        self._rows[:, HALT] = 1


def _totals(row: Rows) -> Totals:
    steps, triples, loss, *seconds, positive, penalty = row[TOTALS].tolist()
    phase_seconds = dict(zip(STEP_PHASES, seconds, strict=True))
    return Totals(int(steps), int(triples), Loss(loss, positive, penalty), phase_seconds)

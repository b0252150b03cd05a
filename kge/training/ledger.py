"""A row of shared memory for each worker: what it is doing, and all that it has done.

It outlives the worker, so the parent knows exactly where a killed one stood.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

STEP_PHASES = ("sample", "forward", "backward", "update")
PHASES = (*STEP_PHASES, "validate", "start-up", "waiting")

# A row's columns. The worker writes them, and the parent only HALT.
STEPS, TRIPLES, LOSS, SECONDS = range(4)
PHASE = SECONDS + len(PHASES)
BEATS, COMPILING, HOLDING, HALT, POSITIVES_LOSS, PENALTY = range(PHASE + 1, PHASE + 7)
NOTHING, STEPS_ONLY, ROWS_TOO = range(3)  # what a worker is holding; the steps are not counted yet
WIDTH = 24  # whole cache lines
# What a checkpoint keeps. Older ones lack the last two.
ACCOUNT = [*range(SECONDS + len(STEP_PHASES)), POSITIVES_LOSS, PENALTY]

Rows = NDArray[np.float64]


class Halted(Exception):
    """The step was given up, and changed nothing."""


class Loss(NamedTuple):
    """Summed over triples."""

    whole: float
    of_positives: float  # their part, in a loss that judges them apart from the negatives
    penalty: float


class Work(NamedTuple):
    steps: int
    triples: int
    loss: Loss
    phase_seconds: dict[str, float]


class Stopwatch:
    """A worker's side. Entering a phase charges the time so far to the last, and is a heartbeat."""

    def __init__(self, row: Rows | None = None) -> None:
        self._row = np.zeros(WIDTH) if row is None else row
        self._since = time.perf_counter()

    @property
    def steps(self) -> int:
        return int(self._row[STEPS])

    @property
    def is_holding(self) -> bool:
        """Whether the worker has changes that the shared tables lack."""
        return bool(self._row[HOLDING])

    @property
    def is_unsettled(self) -> bool:
        return self.is_holding or PHASES[int(self._row[PHASE])] == "update"

    def enter(self, phase: str) -> None:
        now, row = time.perf_counter(), self._row
        row[SECONDS + int(row[PHASE])] += now - self._since
        row[PHASE], self._since = PHASES.index(phase), now
        self.beat()

    def beat(self) -> None:
        self._row[BEATS] += 1

    # These two announce first and look afterwards, as the parent does in halting. So either the
    # worker sees the halt, or the parent sees that it has to wait.

    def begin_update(self) -> None:
        self.enter("update")
        self.heed_halt()

    def hold(self, has_rows: bool) -> None:
        self._row[HOLDING] = ROWS_TOO if has_rows else STEPS_ONLY
        if self._row[HALT]:
            self.release()
            raise Halted

    def release(self) -> None:
        self._row[HOLDING] = NOTHING

    def halt(self) -> None:
        self._row[HALT] = 1

    def heed_halt(self) -> None:
        if self._row[HALT]:
            self.enter("waiting")
            raise Halted

    def count_step(self, triples: int, loss: Loss) -> None:
        self._row[[STEPS, TRIPLES, LOSS, POSITIVES_LOSS, PENALTY]] += (1, triples, *loss)
        self.enter("sample")

    def count_compiler(self, change: int) -> None:
        self._row[COMPILING] += change

    @contextmanager
    def compiling(self) -> Iterator[None]:
        self.count_compiler(+1)
        try:
            yield
        finally:
            self.count_compiler(-1)


class Ledger:
    """The parent's side."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @property
    def steps(self) -> list[int]:
        return [int(steps) for steps in self._rows[:, STEPS]]

    @property
    def total(self) -> Work:
        return _work(self._rows.sum(axis=0))

    @property
    def by_worker(self) -> list[Work]:
        return [_work(row) for row in self._rows]

    @property
    def is_torn(self) -> bool:
        """Once the workers have ended: whether one took away part of its counted work.

        Half an update matters only to a lone worker. Several run worse races at every step.
        """
        is_alone = len(self._rows) == 1
        return ROWS_TOO in self._rows[:, HOLDING] or (is_alone and self.is_unsettled(0))

    @property
    def accounts(self) -> list[list[float]]:
        return [row[ACCOUNT].tolist() for row in self._rows]

    def restore(self, accounts: list[list[float]]) -> None:
        self._rows[:] = 0
        for row, account in zip(self._rows, accounts, strict=False):
            row[ACCOUNT[: len(account)]] = account

    def forget_work(self) -> None:
        self._rows[:, ACCOUNT] = 0

    def expect_new_workers(self) -> None:
        self._rows[:, PHASE : HALT + 1] = 0
        self._rows[:, PHASE] = PHASES.index("start-up")

    def tear(self) -> None:
        """For workers that have taken their rows away with them."""
        self._rows[:, HOLDING] = ROWS_TOO

    def halt(self) -> None:
        self._rows[:, HALT] = 1

    def phase(self, worker: int) -> str:
        return PHASES[int(self._rows[worker, PHASE])]

    def is_unsettled(self, worker: int) -> bool:
        return Stopwatch(self._rows[worker]).is_unsettled

    def beats(self, worker: int) -> int:
        return int(self._rows[worker, BEATS])

    def is_loading(self, worker: int) -> bool:
        """Importing or compiling, which cannot be cut into slices."""
        return bool(self._rows[worker, COMPILING]) or self.phase(worker) == "start-up"


def _work(row: Rows) -> Work:
    steps, triples, whole, *seconds, of_positives, penalty = row[ACCOUNT].tolist()
    loss = Loss(whole, of_positives, penalty)
    return Work(int(steps), int(triples), loss, dict(zip(STEP_PHASES, seconds, strict=True)))

"""The training loop, as the parent sees it: train a round, validate, keep the best, stop."""

import time
from pathlib import Path

from kgeflow.progress import Progress
from kgeflow.settings.schema import TrainSettings
from kgeflow.training.history import History
from kgeflow.training.pool import WorkerPool
from kgeflow.training.report import StopReason
from kgeflow.training.saving import check_finite, save_tables
from kgeflow.training.schedule import rounds
from kgeflow.training.tables import empty_state
from kgeflow.training.validation import EarlyStopping, validate
from kgeflow.training.workspace import Workspace


class Loop:
    """Runs the workers to the end, and leaves the best tables in `folder`."""

    def __init__(
        self,
        workspace: Workspace,
        pool: WorkerPool,
        settings: TrainSettings,
        folder: Path,
        progress: Progress,
    ) -> None:
        self._workspace, self._pool, self._settings, self._folder = (
            workspace,
            pool,
            settings,
            folder,
        )
        self.history = History(sum(workspace.steps), progress)
        self.stopping = EarlyStopping(settings.patience)
        self.training_seconds = self.validation_seconds = 0.0
        self._judged_step: int | None = None

    def run(self) -> StopReason:
        reason = self._run_rounds()
        if self._judged_step != self.history.total.steps:
            self._judge()
        return reason

    def _run_rounds(self) -> StopReason:
        planned, rate_factor = self._workspace.steps, 1.0
        for steps, validation_due, drop_due in rounds(planned, self._settings):
            self._train(steps, rate_factor)
            if drop_due:
                rate_factor /= 10
                empty_state(self._workspace.tables)
            if validation_due:
                self._judge()
            if self.history.total.steps == sum(planned):
                break
            if self.stopping.should_stop:
                return "patience"
            if self._seconds_left() == 0:
                return "max_seconds"
        return "length"

    def _train(self, steps: list[int], rate_factor: float) -> None:
        started, seconds = time.monotonic(), self._seconds_left()
        orders = {worker: (share, seconds, rate_factor) for worker, share in enumerate(steps)}
        self._pool.call("train", orders, self.history.add_work)
        self.training_seconds += time.monotonic() - started

    def _judge(self) -> None:
        """Save the tables, unless validation shows that earlier ones were as good."""
        started, tables = time.monotonic(), self._workspace.tables
        step = self._judged_step = self.history.total.steps
        check_finite(tables, step)
        if not self._workspace.validation_triples:
            save_tables(self._folder, tables)
            return
        metrics = validate(self._pool, self._workspace.validation_triples)
        self.history.add_validation(metrics)
        if self.stopping.is_new_best(step, metrics.mrr):
            save_tables(self._folder, tables)
        self.validation_seconds += time.monotonic() - started

    def _seconds_left(self) -> float | None:
        if self._settings.max_seconds is None:
            return None
        return max(0, self._settings.max_seconds - self.training_seconds - self.validation_seconds)

"""The callbacks that show a flow run's training in MLflow and in Prefect.

Each sends from a thread of its own, so that a slow or absent server cannot hold up the training.
"""

import contextvars
import threading
from contextlib import suppress
from typing import cast
from uuid import UUID

from mlflow import MlflowClient
from mlflow.entities import Run
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from kgeflow.data.ingest.report import IngestReport
from kgeflow.errors import InputError
from kgeflow.io.folders import Json
from kgeflow.runtime.progress import Ticker, log
from kgeflow.settings.overrides import Overrides, flatten
from kgeflow.tasks import ui
from kgeflow.tasks.registry import tracking
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.tracking import Point
from kgeflow.tasks.store.jobs import TrainingJob
from kgeflow.training.callbacks import ProgressBar, TrainerCallback
from kgeflow.training.planning.plan import TrainingPlan
from kgeflow.training.trainer import Trainer
from kgeflow.training.tuning import settled_settings

SECONDS_BETWEEN_UPDATES = 2
SECONDS_BETWEEN_POINTS = 5
SECONDS_AFTER_FAILURE = 15  # before MLflow is tried again
SECONDS_TO_END_RUN = 10


class MlflowTracking(TrainerCallback):
    """Opens the model's MLflow run, and logs its settings and its curves while it trains.

    After a success the run stays open for `publish`, which adds whatever was not sent.
    """

    def __init__(self, job: TrainingJob) -> None:
        self._job = job
        self._run: Run | None = None
        self._settings: Overrides = {}  # those that are not sent yet
        self._trial_points: list[Point] = []
        self._curves: Json = {"training": [], "validation": []}
        self._sent: set[Point] = set()
        self._mistake: InputError | None = None
        self._error: BaseException | None = None
        self._has_ended = threading.Event()
        self._opening = threading.Lock()

    def on_train_start(self, plan: TrainingPlan) -> None:
        self._plan = plan
        context = contextvars.copy_context()  # which tells Prefect's functions the flow run
        self._sender = threading.Thread(target=context.run, args=[self._keep_sending], daemon=True)
        self._sender.start()

    def on_fit_start(self, trainer: Trainer) -> None:
        if not trainer.is_trial:
            self._settings = dict(flatten(trainer.plan.settings.for_training()))

    def on_progress(self, trainer: Trainer) -> None:
        if self._mistake:  # such as a deleted experiment, which would fail the run in the end
            raise self._mistake
        if not trainer.is_trial:
            self._curves = trainer.state.curves

    def on_fit_end(self, trainer: Trainer, error: BaseException | None) -> None:
        if not trainer.is_trial:
            self._curves = trainer.state.curves
        elif error is None and trainer.state.best_mrr is not None:
            point = ("trial_valid_mrr", trainer.state.best_mrr, trainer.finished_trials + 1)
            self._trial_points = [*self._trial_points, point]

    def on_train_end(self, error: BaseException | None) -> None:
        self._error = error
        self._has_ended.set()
        if error is not None:
            self._sender.join(SECONDS_TO_END_RUN)
        else:
            with self._opening:  # or `publish` could open a second run
                pass

    @property
    def _has_succeeded(self) -> bool:
        return self._has_ended.is_set() and self._error is None

    def _keep_sending(self) -> None:
        while not self._has_ended.is_set():
            has_news = self._run is None or self._settings or self._unsent_points()
            has_failed = has_news and not self._try_to_send()
            self._has_ended.wait(SECONDS_AFTER_FAILURE if has_failed else SECONDS_BETWEEN_POINTS)
        if self._error is not None:
            self._try_to_send()

    def _try_to_send(self) -> bool:
        try:
            with mlflow_client() as client:
                self._send(client)
        except Exception as error:
            log.debug("MLflow was not updated: %s", error)
            if isinstance(error, InputError) and self._run is None:
                self._mistake = error
            return False
        return True

    def _send(self, client: MlflowClient) -> None:
        error = self._error
        run = self._run or self._open_run(client)
        if run is None:
            return
        if settings := self._settings:
            tracking.log_settings(client, run.info.run_id, settings)
            self._settings = {}
        if (points := self._unsent_points()) and not self._has_succeeded:
            tracking.log_new_points(client, run.info.run_id, points)
            self._sent |= points
        if error is not None:
            tracking.end_run(client, run, error)

    def _unsent_points(self) -> set[Point]:
        return {*self._trial_points, *tracking.curve_points(self._curves)} - self._sent

    def _open_run(self, client: MlflowClient) -> Run | None:
        job, plan = self._job, self._plan
        with self._opening:
            if self._has_succeeded:
                return None
            run = tracking.open_run(client, job.name, plan.fingerprint, ui.flow_run_tags())
            self._run = run
            ui.show_mlflow_link(run)
        for_training = dict(flatten(plan.settings.for_training()))
        settled = {key: own for key, own in settled_settings(plan).items() if key in for_training}
        tracking.log_settings(client, run.info.run_id, settled)
        tracking.log_dataset(client, run, IngestReport.of(job.dataset), job.source)
        return run


class PrefectProgress(ProgressBar):
    """Shows the progress of training as an artifact of the flow run, and at last how it ended."""

    def __init__(self, key: str) -> None:
        super().__init__(is_shown=False)
        self._key = key

    def on_train_start(self, plan: TrainingPlan) -> None:
        artifact = create_progress_artifact(0, key=self._key, description="Starting")
        self._artifact = cast(UUID, artifact)
        self._ticker = Ticker(self._send_progress, SECONDS_BETWEEN_UPDATES)

    def on_train_end(self, error: BaseException | None) -> None:
        self._ticker.stop(SECONDS_BETWEEN_UPDATES)
        with suppress(Exception):  # a lost update is no reason to stop
            if error is None:
                summary = self.progress.summary if self.progress else "Done"
                update_progress_artifact(self._artifact, 100, summary)
            else:
                share = self.progress.share_of_stage if self.progress else 0
                update_progress_artifact(self._artifact, 100 * share, "Stopped before its end")

    def _send_progress(self) -> None:
        if own := self.progress:
            update_progress_artifact(self._artifact, 100 * own.share_of_stage, own.summary)

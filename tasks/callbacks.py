"""The callbacks that show a flow run's training in MLflow and in Prefect."""

import contextvars
import threading
from contextlib import suppress
from typing import cast
from uuid import UUID

from mlflow import MlflowClient
from mlflow.entities import Run
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from kgeflow.tasks import ui
from kgeflow.tasks.registry import tracking
from kgeflow.tasks.registry.client import mlflow_client, suppress_outage
from kgeflow.training.callbacks import ProgressBar, TrainerCallback
from kgeflow.training.planning.plan import TrainingPlan

SECONDS_BETWEEN_UPDATES = 2


class MlflowRunStatus(TrainerCallback):
    """Opens the model's MLflow run when training starts, and ends it if training does not finish.

    After a success the run stays open, for `publish`. If MLflow is down, training goes on.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._client: MlflowClient | None = None
        self._run: Run | None = None

    def on_train_start(self, plan: TrainingPlan) -> None:
        with suppress_outage(), mlflow_client() as client:
            self._client = client
            self._run = tracking.open_run(client, self._name, plan.fingerprint, ui.flow_run_tags())
            ui.show_mlflow_link(self._run)

    def on_train_end(self, error: BaseException | None) -> None:
        if error is not None and self._client and self._run:
            tracking.end_run(self._client, self._run, error)


class PrefectProgress(ProgressBar):
    """Shows the progress of training as an artifact of the flow run.

    A thread of its own sends the updates, so that a slow server cannot hold up the training.
    """

    def __init__(self, key: str) -> None:
        super().__init__(is_shown=False)
        self._key = key
        self._has_ended = threading.Event()

    def on_train_start(self, plan: TrainingPlan) -> None:
        artifact = create_progress_artifact(0, key=self._key, description="Starting")
        self._artifact = cast(UUID, artifact)
        context = contextvars.copy_context()  # which tells Prefect's functions the flow run
        self._sender = threading.Thread(target=context.run, args=[self._send_updates], daemon=True)
        self._sender.start()

    def on_train_end(self, error: BaseException | None) -> None:
        self._has_ended.set()
        if error is None:
            self._sender.join(SECONDS_BETWEEN_UPDATES)
            self._send(100, self.progress.summary if self.progress else "Done")

    def _send_updates(self) -> None:
        while not self._has_ended.wait(SECONDS_BETWEEN_UPDATES):
            if progress := self.progress:
                self._send(100 * self.share_of_run, progress.summary)

    def _send(self, percent: float, description: str) -> None:
        with suppress(Exception):  # a lost update is no reason to stop
            update_progress_artifact(self._artifact, percent, description)

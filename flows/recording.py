"""Checking that Prefect and MLflow can record a run, and waiting until Prefect has done so."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import cast
from uuid import UUID

from prefect import State, get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import TaskRun
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings

from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.sources.credentials import strip_credentials, use_credentials
from kgeflow.errors import KgeflowError
from kgeflow.flows.pipeline import pipeline
from kgeflow.flows.result import RunResult
from kgeflow.runtime.progress import log
from kgeflow.settings.overrides import Overrides
from kgeflow.tasks import stages
from kgeflow.tasks.registry.addresses import without_credentials
from kgeflow.tasks.registry.client import MlflowDownError, mlflow_client

RECORDING_TIMEOUT_SECONDS = 15


def run_flow(
    source: str, name: str, overrides: Overrides, shards: int | None, options: IngestOptions
) -> State[RunResult]:
    # Prefect stores a flow's parameters, so a URL's credentials are not passed in them.
    with use_credentials(source, options.entities or ""):
        public = strip_credentials(source)
        if options.entities:
            options = options.model_copy(update={"entities": strip_credentials(options.entities)})
        return pipeline(public, name, overrides, shards, ingestion=options, return_state=True)


def run_and_record(
    source: str, name: str, overrides: Overrides, shards: int | None, options: IngestOptions
) -> RunResult:
    """Run the flow, and wait until Prefect has recorded it."""
    check_prefect()
    try:
        state = run_flow(source, name, overrides, shards, options)
    finally:
        # Send the queued events and logs. At the interpreter's exit, an embedded server is gone.
        for worker in (EventsWorker, APILogWorker):
            _call_synchronously(partial(worker.drain_all, timeout=RECORDING_TIMEOUT_SECONDS))
    if flow_run_id := state.state_details.flow_run_id:
        _wait_until_recorded(flow_run_id)
    return result_of(state)


def result_of(state: State[RunResult]) -> RunResult:
    """Return a flow run's result, or raise its error."""
    return cast(RunResult, _call_synchronously(state.result))


def _call_synchronously(function: Callable[[], object]) -> object:
    """Under an event loop, as in a notebook, Prefect's functions would only return a coroutine."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def check_prefect() -> None:
    """Raise an error if Prefect's server does not answer."""
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            message = f"Prefect at {get_current_settings().api.url} does not answer: {error}."
            raise KgeflowError(
                f"{without_credentials(message)} Start it, or unset PREFECT_API_URL."
            )


def check_mlflow() -> None:
    """Refuse a wrong URI before training. Only warn of a server that is down: it may come back."""
    try:
        with mlflow_client():
            pass
    except MlflowDownError as error:
        log.warning(
            "%s\nTraining goes on. If publishing fails, run this again: it will not retrain.", error
        )


def _wait_until_recorded(flow_run_id: UUID) -> None:
    """Wait for the server to store the task runs. It does so late, and loses them if it stops."""
    deadline = time.monotonic() + RECORDING_TIMEOUT_SECONDS
    this_run = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            if _is_whole_record(client.read_task_runs(flow_run_filter=this_run)):
                return
            time.sleep(0.2)


def _is_whole_record(task_runs: list[TaskRun]) -> bool:
    """Whether all the task runs have ended, and include the last stage or one that failed."""
    if not all(run.state and run.state.is_final() for run in task_runs):
        return False
    has_reported = any(run.task_key == stages.report.task_key for run in task_runs)
    has_failed = any(run.state and not run.state.is_completed() for run in task_runs)
    return has_reported or has_failed

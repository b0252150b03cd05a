"""Checking that Prefect and MLflow can record a run, and waiting until Prefect has done so."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar, cast
from uuid import UUID

from prefect import Flow, State, get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import TaskRun
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings

from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.sources.credentials import strip_credentials, use_credentials
from kgeflow.errors import KgeflowError
from kgeflow.io.folders import Json
from kgeflow.runtime.progress import log
from kgeflow.tasks.registry.addresses import without_credentials
from kgeflow.tasks.registry.client import MlflowDownError, mlflow_client

RECORDING_TIMEOUT_SECONDS = 15

Result = TypeVar("Result")


def run_flow(
    flow: Flow[..., Result], source: str, options: IngestOptions, parameters: Json
) -> State[Result]:
    # Prefect stores a flow's parameters, so a URL's credentials are not passed in them.
    with use_credentials(source, options.entities or ""):
        public = strip_credentials(source)
        if options.entities:
            options = options.model_copy(update={"entities": strip_credentials(options.entities)})
        state = flow(public, **parameters, ingestion=options, return_state=True)
    return cast(State[Result], state)


def run_and_record(
    flow: Flow[..., Result], source: str, options: IngestOptions, parameters: Json
) -> Result:
    """Run the flow, and wait until Prefect has recorded it."""
    check_prefect()
    try:
        state = run_flow(flow, source, options, parameters)
    finally:
        # Send the queued events and logs. At the interpreter's exit, an embedded server is gone.
        for worker in (EventsWorker, APILogWorker):
            _call_synchronously(partial(worker.drain_all, timeout=RECORDING_TIMEOUT_SECONDS))
    if flow_run_id := state.state_details.flow_run_id:
        makes_version = parameters.get("register_winner", True)
        _wait_until_recorded(flow_run_id, last_task="report" if makes_version else "end_search")
    return result_of(state)


def result_of(state: State[Result]) -> Result:
    """Return a flow run's result, or raise its error."""
    return cast(Result, _call_synchronously(state.result))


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


def _wait_until_recorded(flow_run_id: UUID, last_task: str) -> None:
    """Wait for the server to store the task runs. It does so late, and loses them if it stops."""
    deadline = time.monotonic() + RECORDING_TIMEOUT_SECONDS
    this_run = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            if _is_whole_record(client.read_task_runs(flow_run_filter=this_run), last_task):
                return
            time.sleep(0.2)


def _is_whole_record(task_runs: list[TaskRun], last_task: str) -> bool:
    """Whether all the task runs have ended, and include the last stage or one that failed."""
    if not all(run.state and run.state.is_final() for run in task_runs):
        return False
    has_ended = any(run.task_key.partition("-")[0] == last_task for run in task_runs)
    has_failed = any(run.state and not run.state.is_completed() for run in task_runs)
    return has_ended or has_failed

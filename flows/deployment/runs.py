"""What a deployed flow run does beside its stages.

It stops when its parent does, skips its schedule's backlog, and has another work pool train for it.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect import State, get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.context import FlowRunContext
from prefect.deployments import run_deployment
from prefect.runtime import flow_run
from prefect.states import Cancelled, Cancelling

from kgeflow.errors import TrainingError
from kgeflow.flows.deployment.parent import stop_with_parent
from kgeflow.runtime.progress import Progress, log
from kgeflow.settings.overrides import Overrides
from kgeflow.tasks import ui
from kgeflow.tasks.store.jobs import TrainingJob, find_started_job
from kgeflow.tasks.store.leases import Lease
from kgeflow.tasks.store.paths import DeploymentContext

WORKER_TIMEOUT_SECONDS = 12 * 3600
SECONDS_BETWEEN_POLLS = 2
RUNS_PER_PAGE = 200


def set_up_process() -> None:
    """Forward this process's log, tie it to its parent, and check its worker."""
    ui.forward_logs()
    stop_with_parent()
    if context := DeploymentContext.from_environment():
        context.check_worker()


def list_runs(deployment: UUID, *states: StateType) -> list[FlowRun]:
    """List a deployment's flow runs that are in any of the states."""
    wanted = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[deployment]),
        state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(states))),
    )
    runs: list[FlowRun] = []
    with get_client(sync_client=True) as client:
        while page := client.read_flow_runs(
            flow_run_filter=wanted, limit=RUNS_PER_PAGE, offset=len(runs)
        ):
            runs += page
    return runs


def set_state(run: UUID, state: State[Any]) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(run, state, force=True)


def skip_backlog(deployment: UUID, reason: str) -> None:
    """Mark the schedule's overdue runs as skipped. Those that a person asked for stay queued."""
    now = datetime.now(UTC)
    for run in list_runs(deployment, StateType.SCHEDULED):
        if run.auto_scheduled and run.expected_start_time and run.expected_start_time < now:
            set_state(run.id, Cancelled(name="Skipped", message=reason))


def skip_backlog_of_this_run() -> None:
    """If a schedule started this run, skip its overdue ones: they would read the same source."""
    context = FlowRunContext.get()
    run = context.flow_run if context else None
    if run and run.auto_scheduled and run.deployment_id:
        skip_backlog(run.deployment_id, f"The run {run.name} reads the source after this was due.")


def training_deployment() -> str | None:
    """The deployment that trains for this flow run in another work pool, if there is one."""
    context = DeploymentContext.from_environment()
    return context.training_deployment if context else None


def train_in_other_pool(
    deployment: str, job: TrainingJob, overrides: Overrides, lease: Lease
) -> Path:
    """Run the job as a flow run of `deployment`, wait for it, and return its model's folder."""
    parameters = {"assignment": job.to_json(), "given": overrides, "for_flow_run": str(flow_run.id)}
    child = cast(FlowRun, run_deployment(deployment, parameters=parameters, timeout=0))
    log.info("Training is run %s of %s", child.name, deployment)
    try:
        state = _wait_for_end(child.id, deployment)
    except BaseException:
        with suppress(Exception):
            _cancel(child.id)
        raise
    trained = find_started_job(job.name, job.request, lease)  # its note names the folder
    if not (state.is_completed() and trained and trained.model):
        raise TrainingError(
            f"Training, in run {child.name}, ended as {state.name}: {state.message}"
        )
    return trained.model


def _wait_for_end(run: UUID, deployment: str) -> State[Any]:
    deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
    while (state := _read_state(run)).is_scheduled():
        if time.monotonic() > deadline:
            raise TrainingError(f"No worker has taken up {deployment}. Start one in its pool.")
        time.sleep(SECONDS_BETWEEN_POLLS)
    with Progress("train", 1000, "thousandths") as progress:
        while not (state := _read_state(run)).is_final():
            progress.reach(round(10 * _read_percent_trained(run)))
            time.sleep(SECONDS_BETWEEN_POLLS)
    return state


def _read_percent_trained(run: UUID) -> float:
    wanted = filters.ArtifactFilter(
        flow_run_id=filters.ArtifactFilterFlowRunId(any_=[run]),
        key=filters.ArtifactFilterKey(any_=["training"]),
    )
    with get_client(sync_client=True) as client:
        artifacts = client.read_artifacts(artifact_filter=wanted)
    return max((cast(float, artifact.data) for artifact in artifacts), default=0)


def _cancel(run: UUID) -> None:
    state = _read_state(run)
    if not state.is_final():
        set_state(run, Cancelled() if state.is_scheduled() else Cancelling())


def _read_state(run: UUID) -> State[Any]:
    with get_client(sync_client=True) as client:
        return cast(State[Any], client.read_flow_run(run).state)

"""Paused deployments: an operator's pause outlasts a restart, and kgeflow lifts only its own."""

from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound

from kgeflow.flows.pipeline import pipeline
from kgeflow.runtime.progress import log

LEFT_FILE_TAG = "not-in-pipelines-file"  # marks kgeflow's own pause; deploying again removes it


def keep_operators_pause(deployment: RunnerDeployment) -> None:
    """Pause a deployment that is about to be applied, or its schedule, if an operator did."""
    try:
        with get_client(sync_client=True) as client:
            stored = client.read_deployment_by_name(deployment.full_name)
    except ObjectNotFound:
        return
    deployment.paused = stored.paused and LEFT_FILE_TAG not in stored.tags
    if deployment.paused:
        log.warning("%s stays paused. Resume it in Prefect's UI.", deployment.full_name)
    # Left to itself, Prefect would turn a schedule on again when its time is changed.
    if stored.schedules and not any(schedule.active for schedule in stored.schedules):
        for schedule in deployment.schedules or ():
            schedule.active = False
            log.warning("The schedule of %s stays off. Turn it on in Prefect's UI.", stored.name)


def pause_all_but(served: set[UUID]) -> None:
    """Pause the pipelines that have left the file, whose runs nobody would take up."""
    with get_client(sync_client=True) as client:
        flow = client.read_flow_by_name(pipeline.name)
        for other in client.read_deployments():
            has_left = other.flow_id == flow.id and other.id not in served
            if has_left and not (other.work_pool_name or other.paused):
                tags = sorted({*other.tags, LEFT_FILE_TAG})
                client.update_deployment(other.id, DeploymentUpdate(tags=tags))
                client.pause_deployment(other.id)

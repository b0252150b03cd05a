"""Deployments of the flows: for `serve` to run, or for the workers of Prefect's work pools."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from kgeflow.errors import InputError
from kgeflow.flows.deployment.pauses import keep_operators_pause
from kgeflow.flows.deployment.pipelines_file import Pipeline
from kgeflow.flows.pipeline import pipeline, training
from kgeflow.flows.recording import check_prefect
from kgeflow.flows.search import search
from kgeflow.tasks.store.paths import DeploymentContext, create_shared_store

BY_HAND = "by-hand"  # the one deployment's name, when there is no pipelines file


@dataclass(frozen=True)
class DeployReport:
    """What `deploy` made."""

    deployments: list[str]  # Their names in Prefect, as in `kgeflow/NAME`.
    search_deployment: str  # The name of the one that starts a search.
    store: Path  # The folder for datasets and models that every worker must mount.


def deploy(
    entries: Sequence[Pipeline | None], pool: str, training_pool: str | None, store: Path
) -> DeployReport:
    """Deploy the pipelines to a work pool, and training and searches to any other that is named."""
    check_prefect()
    _check_pool(pool)
    if training_pool:
        _check_pool(training_pool)
    context = DeploymentContext(str(store), create_shared_store(store))
    searching = build_search_deployment(training_pool or pool, context)
    deployments = []
    # In one pool, a run would wait for the worker that it occupies itself.
    if training_pool and training_pool != pool:
        deployment = _build_deployment(training, training_pool, training_pool, context)
        deployments.append(deployment)
        context = replace(context, training_deployment=deployment.full_name)
    deployments += [build_pipeline_deployment(entry, pool, context) for entry in entries]
    for deployment in (*deployments, searching):
        deployment.apply()
    return DeployReport([each.full_name for each in deployments], searching.full_name, store)


def build_pipeline_deployment(
    entry: Pipeline | None, pool: str | None = None, context: DeploymentContext | None = None
) -> RunnerDeployment:
    """Describe the deployment of a pipeline. For None, every parameter is left to the run form."""
    if entry is None:
        return _build_deployment(pipeline, BY_HAND, pool, context)
    return _build_deployment(
        pipeline,
        entry.name,
        pool,
        context,
        parameters=entry.parameters,
        schedules=entry.schedules,
        concurrency_limit=1 if pool else None,  # under `serve`, the runner limits it
    )


def build_search_deployment(
    pool: str | None = None, context: DeploymentContext | None = None
) -> RunnerDeployment:
    """Describe the deployment that starts a search from the run form."""
    return _build_deployment(search, "search", pool, context)


def _build_deployment(
    flow: Flow[..., Any],
    name: str,
    pool: str | None,
    context: DeploymentContext | None,
    **options: Any,
) -> RunnerDeployment:
    deployment = RunnerDeployment.from_flow(
        flow,
        name,
        version=version("kgeflow"),
        entrypoint_type=EntrypointType.MODULE_PATH,
        enforce_parameter_schema=False,  # the flow's own checks give better messages
        **options,
    )
    # These are set even to nothing, to clear what an earlier deployment of the name had.
    deployment.work_pool_name = pool
    deployment.work_queue_name = None
    deployment.job_variables = {}
    if context:
        # A worker imports Prefect before kgeflow can turn its telemetry off.
        deployment.job_variables = {"env": context.to_environment() | {"DO_NOT_TRACK": "true"}}
    keep_operators_pause(deployment)
    return deployment


def _check_pool(name: str) -> None:
    try:
        with get_client(sync_client=True) as client:
            client.read_work_pool(name)
    except ObjectNotFound as error:
        raise InputError(
            f"Prefect has no work pool {name!r}. Create it, as with "
            f"`prefect work-pool create --type process NAME`."
        ) from error

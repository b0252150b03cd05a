"""The flow, which calls the stages in order: from ingest and train to publish and the gate.

Stored deployments name this module, the two flows and their parameters, so those names must stay.
"""

from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, cast

from prefect import Flow, State, flow
from prefect.client.schemas.objects import FlowRun
from prefect.states import Completed
from prefect.task_runners import ThreadPoolTaskRunner

from kgeflow import tasks
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.devices.discovery import CPU
from kgeflow.errors import InputError
from kgeflow.flows.deployment import runs
from kgeflow.flows.deployment.form import FormSettings
from kgeflow.flows.result import RunResult
from kgeflow.models.folder import MODEL, SECOND_STAGE
from kgeflow.refining.stage import RefineReport
from kgeflow.runtime.machine import limit_memory, usable_cores, usable_memory
from kgeflow.settings.overrides import Overrides, merge_overrides
from kgeflow.settings.recipes import recipe_settings
from kgeflow.settings.schema import Settings
from kgeflow.tasks.registry import tracking
from kgeflow.tasks.registry.names import model_name
from kgeflow.tasks.retries import retry_options
from kgeflow.tasks.store.datasets import IngestedSource
from kgeflow.tasks.store.jobs import TrainingJob
from kgeflow.tasks.store.leases import Lease

SHARD_RUNNER: Any = ThreadPoolTaskRunner(max_workers=usable_cores())
ORCHESTRATION_BYTES = 600 * 10**6  # Prefect and MLflow in this process, and an embedded server


def end_mlflow_runs(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Mark this flow run's open MLflow runs as finished, failed or killed.

    It may be called in the serving process, after the flow run's own process was killed.
    """
    if state.is_completed():
        status = "FINISHED"
    elif state.is_failed():
        status = "FAILED"
    else:
        status = "KILLED"
    with suppress(InputError):  # a bad name, which has failed the flow already
        name = model_name(flow_run.parameters.get("source", ""), flow_run.parameters.get("name"))
        tracking.end_open_runs(name, str(flow_run.id), status)


@flow(
    name="kgeflow",
    task_runner=SHARD_RUNNER,
    persist_result=False,
    on_completion=[end_mlflow_runs],
    on_failure=[end_mlflow_runs],
    on_cancellation=[end_mlflow_runs],
    on_crashed=[end_mlflow_runs],
)
def pipeline(
    source: str,
    name: str | None = None,
    settings: FormSettings | None = None,
    shards: int | None = None,
    recipe: str | None = None,
    ingestion: IngestOptions | None = None,
    credentials: str | None = None,
) -> RunResult:
    """Turn a graph into a registered model.

    Args:
        source: A file, a folder, an archive, a pattern, a URL, a benchmark's name or "demo".
            Prefect stores it, so leave a URL's credentials out.
        name: The model's name in the registry. By default, the source's.
        settings: What is left empty is derived from the graph.
        shards: How many tasks evaluate, and how many recommend. By default, one for each core.
        recipe: A name from `kgeflow recipes`, whose settings `settings` overrides.
        ingestion: How to read and split the source, where its content does not say.
        credentials: The name of a Secret block that holds the URL with its credentials.
    """
    name = model_name(source, name)
    overrides = merge_overrides(recipe_settings(recipe), settings)
    runs.set_up_process()
    runs.skip_backlog_of_this_run()

    with tasks.take_lease() as lease, limit_memory_of_stages(overrides):
        ingested = tasks.ingest(source, lease, overrides, ingestion, credentials)
        result = make_version(name, ingested, overrides, shards, lease)
    if result.held:  # Prefect gives the run this state, and still gives the caller the result
        return cast(RunResult, Completed(name="Held", message=result.summary, data=result))
    return result


@flow(name="kgeflow-train", persist_result=False)
def training(assignment: dict[str, Any], given: dict[str, Any], for_flow_run: str) -> None:
    """Train for a run of `kgeflow` in another work pool, which starts this itself.

    Args:
        assignment: The training job.
        given: The user's settings.
        for_flow_run: The id of that run, to which the MLflow run links.
    """
    runs.set_up_process()
    job = TrainingJob.from_json(assignment)
    with tasks.take_lease() as lease:
        job.hold_folders(lease)
        plan = tasks.partition(job, given)
        model = tasks.train(job, plan, lease)
        if job.refits:
            tasks.refit(job, model, lease, given)


def limit_memory_of_stages(overrides: Overrides) -> AbstractContextManager[None]:
    memory = usable_memory(overrides.get("train.memory_gb"))
    return limit_memory(max(memory - ORCHESTRATION_BYTES, memory // 2))


def make_version(
    name: str, ingested: IngestedSource, overrides: Overrides, shards: int | None, lease: Lease
) -> RunResult:
    """Call the stages that follow ingestion."""
    # These stages need MLflow, so they wait for it if it is down.
    retries = retry_options(overrides)
    publish = tasks.publish.with_options(**retries)
    gate = tasks.gate.with_options(**retries)
    report = tasks.report.with_options(**retries)

    champion = tasks.find_champion(name, lease)
    changes = tasks.check(name, ingested.dataset, champion, overrides)
    job = tasks.choose_job(name, ingested, champion, changes, lease, overrides)
    job = tasks.align_dataset(job, ingested, lease)

    model, device = _partition_and_train(job, overrides, lease)
    if job.refits and not job.is_registered:
        model = tasks.refit(job, model, lease, overrides)
    if not job.is_registered:
        model = tasks.refine(job, model, lease, overrides)
        tasks.index(model, overrides)
    metrics = tasks.evaluate(model, job.dataset, overrides, None, shards, device)
    target_metrics = None
    if targets := overrides.get("target.relations"):
        target_metrics = tasks.evaluate(model, job.dataset, overrides, targets, shards, device)
    drift = None
    if champion and not job.is_registered:
        drift = tasks.measure_drift(champion, model)

    evaluations = [metrics, target_metrics]
    version = publish(job, model, overrides, evaluations, champion, changes, drift)
    verdict = gate(version, model, job.dataset, lease, overrides, device)
    table = tasks.recommend(version, model, job.dataset, overrides, shards, device)
    page = report(version, model, job.dataset, metrics, verdict.decision, target_metrics)
    manifest = MODEL.read_manifest(model)

    return RunResult(
        metrics=metrics,
        dataset_path=job.dataset,
        model_path=model,
        model_uri=version.uri,
        version=version.number,
        promoted=verdict.promoted,
        run_id=version.run_id,
        gate=verdict.decision,
        warm_start="lineage" in manifest,
        report_path=page,
        champion=verdict.champion,
        held=verdict.is_held,
        summary=verdict.summary,
        changes=changes,
        drift=drift,
        refit="refit" in manifest,
        target_metrics=target_metrics,
        recommendations_path=table,
        second_stage=RefineReport.of(model) if SECOND_STAGE in manifest else None,
    )


def _partition_and_train(job: TrainingJob, overrides: Overrides, lease: Lease) -> tuple[Path, str]:
    """Return the job's model, trained if need be, and the device on which to rank with it."""
    # A GPU that was named for training elsewhere need not be here, but "cpu" holds everywhere.
    own_device = CPU if str(overrides.get("train.device")).startswith(CPU) else "auto"
    if job.model and job.is_registered:
        return job.model, own_device
    if deployment := runs.training_deployment():
        return runs.train_in_other_pool(deployment, job, overrides, lease), own_device
    plan = tasks.partition(job, overrides)
    # It is called and not submitted, since a cancellation reaches only the main thread.
    model = tasks.train(job, plan, lease)
    settings = Settings.model_validate(plan["settings"])
    return model, own_device if settings.cluster.hosts else settings.train.device

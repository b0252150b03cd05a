"""The flow, which calls the stages in order: from ingest and train to publish and the gate.

Stored deployments name this module, the two flows and their parameters, so those names must stay.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from prefect import flow
from prefect.states import Completed
from prefect.task_runners import ThreadPoolTaskRunner

from kgeflow import tasks
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.devices.discovery import CPU
from kgeflow.flows.deployment import runs
from kgeflow.flows.deployment.form import Count, FormSettings, RecipeName
from kgeflow.flows.deployment.parameters import checked_flow
from kgeflow.flows.result import RunResult
from kgeflow.flows.run_page.progress import (
    EVALUATING,
    PUBLISHING,
    READING,
    REFINING,
    TRAINING,
    VERSION_STAGES,
    RunProgress,
    Stage,
    remember_durations,
    show_progress,
)
from kgeflow.flows.run_page.summary import close_run, show_summary
from kgeflow.flows.run_page.title import set_title
from kgeflow.models.folder import MODEL, SECOND_STAGE
from kgeflow.refining.stage import RefineReport
from kgeflow.runtime.machine import limit_memory, usable_cores, usable_memory
from kgeflow.settings.overrides import Overrides, merge_overrides
from kgeflow.settings.recipes import recipe_settings
from kgeflow.settings.schema import Settings
from kgeflow.tasks.registry.names import model_name
from kgeflow.tasks.retries import retry_options
from kgeflow.tasks.store.datasets import IngestedSource
from kgeflow.tasks.store.jobs import TrainingJob
from kgeflow.tasks.store.leases import Lease
from kgeflow.tasks.wording import errors_for_reader, for_reader

SHARD_RUNNER: Any = ThreadPoolTaskRunner(max_workers=usable_cores())
ORCHESTRATION_BYTES = 600 * 10**6  # Prefect and MLflow in this process, and an embedded server
FLOW_OPTIONS: dict[str, Any] = {
    "persist_result": False,
    **{f"on_{end}": [close_run] for end in ("completion", "failure", "cancellation", "crashed")},
}


@checked_flow(name="kgeflow", task_runner=SHARD_RUNNER, **FLOW_OPTIONS)
def pipeline(
    source: str,
    name: str | None = None,
    settings: FormSettings | None = None,
    shards: Count | None = None,
    recipe: RecipeName | None = None,
    ingestion: IngestOptions | None = None,
    credentials: str | None = None,
) -> RunResult:
    """Turn a graph into a registered model.

    Args:
        source: The graph's triples: the path of a file, a folder, an archive or a pattern on the
            server, and not on your own computer. Or a URL, a benchmark's name, or "demo". Prefect
            stores it, so leave a URL's credentials out.
        name: The model's name in the registry. By default, the source's. A name that has a champion
            is retrained from it, and the new version replaces it if it passes the gate. For another
            graph, give a new name.
        settings: What is left empty is derived from the graph.
        shards: How many tasks evaluate, and how many recommend. By default, one for each core.
        recipe: A set of settings that suits a known graph or model. `settings` overrides it.
        ingestion: How to read and split the source, where its content does not say.
        credentials: The name of a Secret block that holds the URL with its credentials.
    """
    name = model_name(source, name)
    overrides = merge_overrides(recipe_settings(recipe), settings)
    runs.set_up_process()
    runs.skip_backlog_of_this_run()

    with running(name, overrides, [READING, *VERSION_STAGES]) as (lease, progress):
        ingested = tasks.ingest(source, lease, overrides, ingestion, credentials)
        result = make_version(name, ingested, overrides, shards, lease, progress)
    show_summary(name, result)
    # Prefect gives the run this state, and still gives the caller the result.
    state = "Held" if result.held else "Completed"
    return cast(RunResult, Completed(name=state, message=for_reader(result.summary), data=result))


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
    with tasks.take_lease() as lease, show_progress(job.name, [TRAINING]):
        job.hold_folders(lease)
        plan = tasks.partition(job, given)
        model = tasks.train(job, plan, lease)
        if job.refits:
            tasks.refit(job, model, lease, given)
    set_title(job.name, f"{job.name}: trained")


@contextmanager
def running(
    name: str, overrides: Overrides, stages: Sequence[Stage]
) -> Iterator[tuple[Lease, RunProgress]]:
    """The block in which a flow's stages run, with a lease, a limit on memory and a progress."""
    memory = usable_memory(overrides.get("train.memory_gb"))
    with (
        errors_for_reader(),
        tasks.take_lease() as lease,
        limit_memory(max(memory - ORCHESTRATION_BYTES, memory // 2)),
        show_progress(name, stages) as progress,
    ):
        yield lease, progress


def make_version(
    name: str,
    ingested: IngestedSource,
    overrides: Overrides,
    shards: int | None,
    lease: Lease,
    progress: RunProgress,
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

    progress.start(TRAINING)
    model, device = _partition_and_train(job, overrides, lease)
    if job.refits and not job.is_registered:
        model = tasks.refit(job, model, lease, overrides)
    progress.start(REFINING)
    if not job.is_registered:
        model = tasks.refine(job, model, lease, overrides)
        tasks.index(model, overrides)
    progress.start(EVALUATING)
    metrics = tasks.evaluate(model, job.dataset, overrides, None, shards, device)
    target_metrics = None
    if targets := overrides.get("target.relations"):
        target_metrics = tasks.evaluate(model, job.dataset, overrides, targets, shards, device)
    drift = None
    if champion and not job.is_registered:
        drift = tasks.measure_drift(champion, model)

    progress.start(PUBLISHING)
    evaluations = [metrics, target_metrics]
    version = publish(job, model, overrides, evaluations, champion, changes, drift)
    gated = gate(version, model, job.dataset, lease, overrides, device)
    table = tasks.recommend(version, model, job.dataset, overrides, shards, device)
    page = report(version, model, job.dataset, metrics, gated.decision, target_metrics)
    if not job.is_registered:
        remember_durations(name, progress)

    manifest = MODEL.read_manifest(model)
    return RunResult(
        metrics=metrics,
        dataset_path=job.dataset,
        model_path=model,
        model_uri=version.uri,
        version=version.number,
        promoted=gated.promoted,
        run_id=version.run_id,
        gate=gated.decision,
        warm_start="lineage" in manifest,
        report_path=page,
        champion=gated.champion,
        held=gated.is_held,
        summary=gated.summary,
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

"""The flow: ingest, check, partition, train, refit, evaluate, publish, gate and report.

Stored deployments name this module, the two flows and their parameters, so those names must stay.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from prefect import Flow, State, flow
from prefect.client.schemas.objects import FlowRun
from prefect.states import Completed
from prefect.task_runners import ThreadPoolTaskRunner

from kgeflow.data.changes import GraphChanges
from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.errors import InputError
from kgeflow.evaluation.drift import Drift
from kgeflow.evaluation.job import EvaluationJob
from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.flows.deployment import runs
from kgeflow.flows.deployment.form import FormSettings
from kgeflow.models.folder import MODEL, before_refit
from kgeflow.runtime.machine import usable_cores
from kgeflow.settings.derived import evaluation_settings_for
from kgeflow.settings.overrides import Overrides, flatten, merge_overrides
from kgeflow.settings.recipes import recipe_settings
from kgeflow.settings.schema import Settings
from kgeflow.tasks import stages
from kgeflow.tasks.registry import tracking
from kgeflow.tasks.registry.decisions import Decision
from kgeflow.tasks.registry.differences import Differences
from kgeflow.tasks.registry.names import model_name
from kgeflow.tasks.store.jobs import TrainingJob
from kgeflow.tasks.store.leases import Lease, take_lease
from kgeflow.training.planning.plan import size_of

SHARD_RUNNER: Any = ThreadPoolTaskRunner(max_workers=usable_cores())


@dataclass(frozen=True)
class RunResult:
    """What a run of the flow made or found. The fields are the keys of `kgeflow run --json`.

    Attributes:
        metrics: The model's metrics on the test split, unless that split is empty.
        dataset_path: The folder of the dataset that the model was trained on.
        model_path: The model's folder.
        model_uri: The registered version, as in `models:/NAME/3`.
        version: That version's number.
        promoted: Whether this very run made the version the champion.
        run_id: The id of the version's MLflow run.
        gate: The gate's decision on the version, which an earlier run may have made. A version
            that is older than the gate has none.
        warm_start: Whether training began from the champion's embeddings.
        report_path: The HTML report.
        champion: The number of the version that is the champion once the run ends.
        held: Whether the gate has refused the version, in this run or an earlier one, and another
            is the champion.
        summary: What this run did and which version is the champion, in sentences.
        changes: How the graph differs from that of the champion at the run's start. Without a
            champion every triple is added. It is null if the champion does not carry its triples.
        drift: How far that champion's entities have moved in the new version. A repeat has none.
        refit: Whether the version has learned the held-out triples too. `metrics` and `gate` are
            then those of its tables from before that.
    """

    metrics: EvaluationReport | None
    dataset_path: Path
    model_path: Path
    model_uri: str
    version: int
    promoted: bool
    run_id: str
    gate: Decision | None
    warm_start: bool
    report_path: Path
    champion: int
    held: bool
    summary: str
    changes: GraphChanges | None
    drift: Drift | None
    refit: bool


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
        shards: How many tasks share the evaluation. By default, one for each core.
        recipe: A name from `kgeflow recipes`, whose settings `settings` overrides.
        ingestion: How to read and split the source, where its content does not say.
        credentials: The name of a Secret block that holds the URL with its credentials.
    """
    name = model_name(source, name)
    overrides = merge_overrides(recipe_settings(recipe), settings)
    options = ingestion or IngestOptions()
    runs.set_up_process()
    runs.skip_backlog_of_this_run()

    # The last three stages need MLflow, so they wait for it if it is down.
    retries = stages.retry_options(overrides)
    publish = stages.publish.with_options(**retries)
    gate = stages.gate.with_options(**retries)
    report = stages.report.with_options(**retries)

    with take_lease() as lease:
        with TemporaryDirectory(prefix="kgeflow-source-") as downloads:
            ingested = stages.ingest(source, options, credentials, Path(downloads), lease)
            champion = stages.find_champion(name, lease)
            changes = stages.check(name, ingested.dataset, champion, overrides)
            job = stages.choose_job(name, ingested, champion, changes, overrides, lease)
            job = stages.align_dataset(job, ingested, lease)
        model, device = _partition_and_train(job, overrides, lease)
        if job.refits and not job.is_registered:
            model = stages.refit(job, model, overrides, lease)
        metrics = _evaluate_in_shards(before_refit(model), job.dataset, overrides, shards, device)
        drift = None
        if champion and not job.is_registered:
            drift = stages.measure_drift(champion, model)

        differences = Differences(champion.number if champion else None, changes, drift)
        version = publish(job, model, metrics, differences, overrides)
        verdict = gate(version, model, job.dataset, overrides, device, lease)
        report_path = report(version, model, job.dataset, metrics, verdict.decision)
        manifest = MODEL.read_manifest(model)

    result = RunResult(
        metrics=metrics,
        dataset_path=job.dataset,
        model_path=model,
        model_uri=version.uri,
        version=version.number,
        promoted=verdict.promoted,
        run_id=version.run_id,
        gate=verdict.decision,
        warm_start="lineage" in manifest,
        report_path=report_path,
        champion=verdict.champion,
        held=verdict.is_held,
        summary=verdict.summary,
        changes=changes,
        drift=drift,
        refit="refit" in manifest,
    )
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
    with take_lease() as lease:
        job.hold_folders(lease)
        plan = stages.partition(job, given)
        model = stages.train(job, plan, lease)
        if job.refits:
            stages.refit(job, model, given, lease)


def _partition_and_train(job: TrainingJob, overrides: Overrides, lease: Lease) -> tuple[Path, str]:
    """Return the job's model, trained if need be, and the device on which to rank with it."""
    if job.model and job.is_registered:
        return job.model, "auto"
    if deployment := runs.training_deployment():
        return runs.train_in_other_pool(deployment, job, overrides, lease), "auto"
    plan = stages.partition(job, overrides)
    # It is called and not submitted, since a cancellation reaches only the main thread.
    model = stages.train(job, plan, lease)
    settings = Settings.model_validate(plan["settings"])
    return model, "auto" if settings.cluster.hosts else settings.train.device


def _evaluate_in_shards(
    model: Path, dataset: Path, overrides: Overrides, shards: int | None, device: str
) -> EvaluationReport | None:
    """Rank the test split, with one task for each shard. Return None if the split is empty."""
    graph = Dataset.open(dataset)
    if not graph.sizes["test"]:
        return None
    trained_with = dict(flatten(MODEL.read_manifest(model)))
    settings = evaluation_settings_for(trained_with, overrides, size_of(graph))
    job = EvaluationJob.create(model, dataset, "test", shards, settings, device)
    with job.running():  # if this is interrupted or cancelled, the shards give up
        futures = [stages.evaluate_shard.submit(job, shard) for shard in range(job.shards)]
        tallies = [future.result() for future in futures]
    return stages.merge_shards(job, tallies)

"""The stages as Prefect tasks, in the order in which the flow calls them.

Each takes and returns only paths and plain data, so it can run in any process that sees the store.
A task that makes or finds a folder adds it to the flow's `lease`, which keeps it from being pruned.

Prefect's cache is off, since it would hash a path and not the files. A stage is skipped, instead,
when its folder has the fingerprint of its inputs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from prefect import State, task
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE

from kgeflow.data.changes import GraphChanges, compare_graphs
from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.sources.credentials import use_credentials
from kgeflow.data.ingest.sources.outages import SourceDownError
from kgeflow.data.removals import find_excess_removal
from kgeflow.errors import DivergedError, InputError, InUseError
from kgeflow.evaluation import drift
from kgeflow.evaluation import job as evaluation
from kgeflow.evaluation.drift import Drift
from kgeflow.evaluation.job import EvaluationJob
from kgeflow.evaluation.metrics import EvaluationReport, Tally
from kgeflow.io.folders import Json
from kgeflow.io.locks import wait_for_turn
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import has_known_triples
from kgeflow.reporting.page import write_report
from kgeflow.runtime.progress import log
from kgeflow.settings.fingerprint import settings_fingerprint
from kgeflow.settings.overrides import Overrides, section
from kgeflow.settings.schema import GateSettings, PublishSettings
from kgeflow.tasks import ui
from kgeflow.tasks.callbacks import MlflowRunStatus, PrefectProgress
from kgeflow.tasks.registry import publishing
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.decisions import Decision
from kgeflow.tasks.registry.differences import Differences, read_differences
from kgeflow.tasks.registry.gate import GateResult, run_gate
from kgeflow.tasks.registry.publishing import RegisteredVersion
from kgeflow.tasks.store import champion as stored_champion
from kgeflow.tasks.store import datasets, jobs
from kgeflow.tasks.store.champion import Champion
from kgeflow.tasks.store.datasets import IngestedSource
from kgeflow.tasks.store.jobs import TrainingJob
from kgeflow.tasks.store.leases import Lease
from kgeflow.tasks.store.paths import model_folder, remember_champion
from kgeflow.training.planning.plan import TrainingPlan
from kgeflow.training.refit import refit as refit_model
from kgeflow.training.refit import refit_fingerprint
from kgeflow.training.stage import train_from_plan

MAX_RETRY_DELAY_SECONDS = 60


def _is_worth_retrying(task: object, task_run: object, state: State[Any]) -> bool:
    return not isinstance(state.data, InputError | DivergedError | InUseError)


task_with_retries = task(
    cache_policy=NO_CACHE,
    retries=2,
    retry_delay_seconds=[2, 10],
    retry_condition_fn=_is_worth_retrying,
)


def retry_options(overrides: Overrides) -> dict[str, Any]:
    """The options with which a task retries for `publish.retry_seconds`. Its delays double."""
    seconds = section(overrides, "publish", PublishSettings).retry_seconds
    longest = max(MAX_RETRY_DELAY_SECONDS, seconds / 30)  # Prefect takes at most 50 delays
    delays: list[float] = []
    while (remaining := seconds - sum(delays)) > 1e-3:
        delays.append(min(remaining, 2 ** (1 + len(delays)), longest))
    return {"retries": len(delays), "retry_delay_seconds": delays or 0}


def _is_source_down(task: object, task_run: object, state: State[Any]) -> bool:
    """Only a download is tried again. Standard input or a pipe would be empty the second time."""
    if not isinstance(state.data, SourceDownError):
        return False
    log.warning("%s\nThe download will be repeated.", state.data)
    return True


@task(
    cache_policy=NO_CACHE,
    retries=5,
    retry_delay_seconds=[2, 10, 30, 60, 200],
    retry_condition_fn=_is_source_down,
)
def ingest(
    source: str, options: IngestOptions, secret_block: str | None, downloads: Path, lease: Lease
) -> IngestedSource:
    """Fetch the source, and read it into a dataset.

    Standard input, and credentials from the command line, exist only in the flow's own process.
    """
    with use_credentials(*_load_private_urls(secret_block)):
        return datasets.ingest_source(source, options, downloads, lease)


@task(cache_policy=NO_CACHE)
def find_champion(name: str, lease: Lease) -> Champion | None:
    """Find the version that has the alias `champion`, and fetch it if the store lacks it."""
    return stored_champion.find_champion(name, lease)


@task(cache_policy=NO_CACHE)
def check(
    name: str, dataset: Path, champion: Champion | None, overrides: Overrides
) -> GraphChanges | None:
    """Compare the graph with the champion's, and warn now of what the gate will object to.

    Return None if the champion does not carry its triples.
    """
    old = StoredModel.open(champion.folder) if champion else None
    changes = compare_graphs(old, Dataset.open(dataset))
    if old is None:
        return changes
    if not changes.entities.kept:
        log.warning(
            "This source shares no entity with the champion of %r. If it is another graph, stop "
            "this run and give it another --name.",
            name,
        )
    if not has_known_triples(old):
        log.info("The champion does not carry its triples, so the graphs cannot be compared")
        return None
    ui.show_changes(changes)
    gate = section(overrides, "gate", GateSettings)
    if gate.enabled and (removal := find_excess_removal(changes, gate.max_removed)):
        log.warning("The gate will hold a new version of this graph. %s", removal.reason)
    return changes


@task(cache_policy=NO_CACHE)
def choose_job(
    name: str,
    source: IngestedSource,
    champion: Champion | None,
    changes: GraphChanges | None,
    overrides: Overrides,
    lease: Lease,
) -> TrainingJob:
    """Return the job of training a challenger.

    If the same triples and settings have a version or a started training, return that job instead.
    """
    job = jobs.new_job(name, source, champion, changes, overrides)
    return jobs.find_earlier_work(job, champion, overrides, lease)


@task(cache_policy=NO_CACHE)
def align_dataset(job: TrainingJob, source: IngestedSource, lease: Lease) -> TrainingJob:
    """Give the job a dataset that keeps the ids and the training triples of the model it found."""
    if job.model and job.is_registered:
        job = replace(job, dataset=datasets.restore_dataset(source, job.model, lease))
    elif job.predecessor and not job.model:  # a started training has its dataset already
        job = replace(job, dataset=datasets.follow_champion(source, job.predecessor, lease))
    ui.show_dataset(job.dataset)
    return job


@task(cache_policy=NO_CACHE)
def partition(job: TrainingJob, overrides: Overrides) -> Json:
    """Plan the training: derive the unset settings, and divide the triples among the workers."""
    return jobs.plan_job(job, overrides).to_json()


@task_with_retries
def train(job: TrainingJob, plan: Json, lease: Lease) -> Path:
    """Train in worker processes, from the last checkpoint, and keep the best model."""
    training_plan = TrainingPlan.from_json(plan, Dataset.open(job.dataset))
    model = jobs.start_job(job, training_plan, lease)
    callbacks = [MlflowRunStatus(job.name), PrefectProgress("training")]
    with wait_for_turn(model):  # a flow run that had to wait finds the model trained
        train_from_plan(training_plan, model, resume=True, callbacks=callbacks)
    return model


@task_with_retries
def refit(job: TrainingJob, model: Path, overrides: Overrides, lease: Lease) -> Path:
    """Let the trained model learn the held-out triples too, and return the folder of the result."""
    trained = StoredModel.open(model)
    target = lease.hold(model_folder(job.name, refit_fingerprint(trained)))
    with wait_for_turn(target):
        refit_model(
            trained, Dataset.open(job.dataset), target, overrides, [PrefectProgress("refit")]
        )
    return target


@task(cache_policy=NO_CACHE, task_run_name="evaluate-shard-{shard}")
def evaluate_shard(job: EvaluationJob, shard: int) -> Tally:
    """Rank one shard of the test triples."""
    return evaluation.rank_shard(job, shard)


@task(cache_policy=NO_CACHE)
def merge_shards(job: EvaluationJob, tallies: list[Tally]) -> EvaluationReport:
    """Add up the shards' ranks into the metrics."""
    metrics = evaluation.merge_shards(job, tallies)
    ui.show_metrics(metrics)
    return metrics


@task(cache_policy=NO_CACHE)
def measure_drift(champion: Champion, model: Path) -> Drift | None:
    """Measure how far the champion's entities have moved in the new model."""
    return drift.measure_drift(StoredModel.open(champion.folder), StoredModel.open(model))


@task_with_retries
def publish(
    job: TrainingJob,
    model: Path,
    metrics: EvaluationReport | None,
    differences: Differences,
    overrides: Overrides,
) -> RegisteredVersion:
    """Log the run to MLflow, and register its model."""
    known_triples = section(overrides, "publish", PublishSettings).known_triples
    with _log_kept_model(model), wait_for_turn(model):  # or two would log to one MLflow run
        version = publishing.publish(
            job.name,
            model,
            job.request,
            job.dataset,
            metrics,
            known_triples,
            run_tags=ui.flow_run_tags(),
            settings=settings_fingerprint(overrides),
            differences=differences,
        )
        with mlflow_client() as client:
            ui.show_mlflow_link(client.get_run(version.run_id))
    return version


@task_with_retries
def gate(
    version: RegisteredVersion,
    model: Path,
    dataset: Path,
    overrides: Overrides,
    device: str,
    lease: Lease,
) -> GateResult:
    """Make the version the champion, if its data is sound and it predicts about as well."""
    settings = section(overrides, "gate", GateSettings)
    with _log_kept_model(model):
        result = run_gate(version, dataset, settings, device, lease)
    if result.promoted:
        remember_champion(version.name, model)
    ui.show_gate(result)
    return result


@task_with_retries
def report(
    version: RegisteredVersion,
    model: Path,
    dataset: Path,
    metrics: EvaluationReport | None,
    decision: Decision | None,
) -> Path:
    """Write the HTML report, and add it to the MLflow run."""
    notes = {}
    if decision:
        notes["Gate"] = f"{'Promoted' if decision.promoted else 'Held'}. {decision.reason}"
    with mlflow_client() as client:
        # Those on record, since for a repeat the champion is another than when it was made.
        differences = read_differences(client, version.run_id) or Differences(None, None, None)
        if differences.drift:
            notes["Drift"] = differences.drift.summary
        page = write_report(version.uri, model, dataset, metrics, notes, differences.changes)
        client.log_artifact(version.run_id, str(page))
    return page


def _load_private_urls(secret_block: str | None) -> list[str]:
    """Load the URLs, with their credentials, that a Secret block holds."""
    if not secret_block:
        return []
    try:
        return str(cast(Secret[str], Secret.load(secret_block)).get()).split()
    except ValueError as error:
        raise InputError(
            f"Prefect has no Secret block {secret_block!r}. Create it, or name another."
        ) from error


@contextmanager
def _log_kept_model(model: Path) -> Iterator[None]:
    """If the block fails, tell the user that the training is not lost."""
    try:
        yield
    except Exception:
        log.warning("Publishing failed. The model is kept in %s: a repeat will not retrain.", model)
        raise

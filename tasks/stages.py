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

from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.sources.credentials import use_credentials
from kgeflow.data.ingest.sources.outages import SourceDownError
from kgeflow.errors import DivergedError, InputError, InUseError
from kgeflow.evaluation import job as evaluation
from kgeflow.evaluation.job import EvaluationJob
from kgeflow.evaluation.metrics import EvaluationReport, Tally
from kgeflow.io.folders import Json
from kgeflow.io.locks import wait_for_turn
from kgeflow.reporting.page import write_report
from kgeflow.runtime.progress import log
from kgeflow.settings.fingerprint import request_fingerprint
from kgeflow.settings.overrides import Overrides, section
from kgeflow.settings.schema import GateSettings, PublishSettings
from kgeflow.tasks import ui
from kgeflow.tasks.callbacks import MlflowRunStatus, PrefectProgress
from kgeflow.tasks.registry import publishing
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.gate import Decision, run_gate
from kgeflow.tasks.registry.publishing import RegisteredVersion
from kgeflow.tasks.store import datasets, jobs
from kgeflow.tasks.store.datasets import IngestedSource
from kgeflow.tasks.store.jobs import TrainingJob
from kgeflow.tasks.store.leases import Lease
from kgeflow.tasks.store.paths import remember_champion
from kgeflow.training.planning.plan import TrainingPlan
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
def find_champion(
    name: str, source: IngestedSource, overrides: Overrides, lease: Lease
) -> TrainingJob:
    """Find the champion to start from, and return the job of training its challenger.

    If the same triples and settings have a version or a started training, return that job instead.
    """
    job = TrainingJob(name, request_fingerprint(source.digest, overrides), source.dataset)
    return jobs.find_earlier_work(job, overrides, lease)


@task(cache_policy=NO_CACHE)
def align_dataset(job: TrainingJob, source: IngestedSource, lease: Lease) -> TrainingJob:
    """Give the job a dataset that keeps the ids and the training triples of the model it found."""
    if job.model and job.is_registered:
        job = replace(job, dataset=datasets.restore_dataset(source, job.model, lease))
    elif job.champion and not job.model:  # a started training has its dataset already
        job = replace(job, dataset=datasets.follow_champion(source, job.champion, lease))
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
    callbacks = [MlflowRunStatus(job.name), PrefectProgress()]
    with wait_for_turn(model):  # a flow run that had to wait finds the model trained
        train_from_plan(training_plan, model, resume=True, callbacks=callbacks)
    return model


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


@task_with_retries
def publish(
    job: TrainingJob, model: Path, metrics: EvaluationReport | None, overrides: Overrides
) -> RegisteredVersion:
    """Log the run to MLflow, and register its model."""
    known_triples = section(overrides, "publish", PublishSettings).known_triples
    with _log_kept_model(model), wait_for_turn(model):  # or two would log to one MLflow run
        version = publishing.publish(
            job.name, model, job.request, job.dataset, metrics, known_triples, ui.flow_run_tags()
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
) -> tuple[Decision | None, bool]:
    """Make the version the champion, if it is no worse than the present one.

    Return the decision on record, and whether this run promoted the version.
    """
    settings = section(overrides, "gate", GateSettings)
    with _log_kept_model(model):
        decision, promoted = run_gate(version, dataset, settings, device, lease)
    if promoted:
        remember_champion(version.name, model)
    if decision:
        outcome = "was made champion" if decision.promoted else "did not replace the champion"
        ui.show_text("gate", f"{version.uri} {outcome}. {decision.reason}")
    return decision, promoted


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
        notes["Gate"] = f"{'Promoted' if decision.promoted else 'Refused'}. {decision.reason}"
    page = write_report(version.uri, model, dataset, metrics, notes)
    with mlflow_client() as client:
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

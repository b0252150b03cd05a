"""The stages as Prefect tasks, in the order in which the flow calls them. `sharded` has two more.

Each takes and returns only paths and plain data, so it can run in any process that sees the store.
A task that makes or finds a folder adds it to the flow's `lease`, which keeps it from being pruned.

Prefect's cache is off, since it would hash a path and not the files. A stage is skipped, instead,
when its folder has the fingerprint of its inputs.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

from prefect import get_run_logger, task
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE

from kgeflow.data.changes import GraphChanges, compare_graphs
from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.sources.credentials import use_credentials
from kgeflow.data.removals import find_excess_removal
from kgeflow.encoding import check_installed
from kgeflow.errors import InputError
from kgeflow.evaluation import drift as drifting
from kgeflow.evaluation.drift import Drift
from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.indexing.stage import index_if_wanted
from kgeflow.io.folders import Json
from kgeflow.io.locks import wait_for_turn
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import has_known_triples
from kgeflow.refining.choosing import should_refine
from kgeflow.refining.fitting import NothingToFitError
from kgeflow.refining.stage import RefineReport, refined_fingerprint, write_refined
from kgeflow.runtime.endings import describe_ending
from kgeflow.runtime.linux import release_free_memory
from kgeflow.runtime.progress import log
from kgeflow.settings.fingerprint import settings_fingerprint
from kgeflow.settings.overrides import GivenSettings, merge_overrides, section
from kgeflow.settings.schema import GateSettings, PublishSettings
from kgeflow.tasks import ui
from kgeflow.tasks.callbacks import MlflowTracking, PrefectProgress
from kgeflow.tasks.registry import publishing
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.decisions import Decision
from kgeflow.tasks.registry.differences import Differences
from kgeflow.tasks.registry.gate import GateResult, run_gate
from kgeflow.tasks.registry.names import model_name
from kgeflow.tasks.registry.publishing import RegisteredVersion
from kgeflow.tasks.registry.reports import ensure_report
from kgeflow.tasks.retries import task_that_downloads, task_with_retries
from kgeflow.tasks.runners import check_runner
from kgeflow.tasks.store import champion as stored_champion
from kgeflow.tasks.store import datasets, jobs
from kgeflow.tasks.store.champion import Champion
from kgeflow.tasks.store.datasets import IngestedSource
from kgeflow.tasks.store.jobs import TrainingJob
from kgeflow.tasks.store.leases import Lease
from kgeflow.tasks.store.paths import model_folder, remember_champion
from kgeflow.tasks.wording import errors_for_reader
from kgeflow.training.planning.plan import TrainingPlan
from kgeflow.training.refit import refit as refit_model
from kgeflow.training.refit import refit_fingerprint
from kgeflow.training.stage import train_from_plan


@task_that_downloads
def ingest(
    source: str,
    lease: Lease,
    settings: GivenSettings = None,
    options: IngestOptions | None = None,
    credentials: str | None = None,
) -> IngestedSource:
    """Fetch the source, and read it into a dataset, whose folder is the result's `dataset`.

    `options` and `credentials` are the flow's `ingestion` and `credentials`. Standard input, and
    credentials from the command line, exist only in the flow's own process.
    """
    overrides = merge_overrides(settings)
    if overrides.get("text.encoder"):
        check_installed()
    check_runner(overrides)
    options = IngestOptions.model_validate(options or {})
    if not options.target_relations:
        options = options.model_copy(update={"target_relations": overrides.get("target.relations")})
    with errors_for_reader(), use_credentials(*_load_private_urls(credentials)):
        ingested = datasets.ingest_source(source, options, lease)
    if relations := overrides.get("recommend.relations"):  # a typo must not wait for the training
        Dataset.open(ingested.dataset).relation_ids(relations)
    return ingested


@task(cache_policy=NO_CACHE)
def find_champion(name: str, lease: Lease) -> Champion | None:
    """Find the version that has the alias `champion`, and fetch it if the store lacks it."""
    return stored_champion.find_champion(name, lease)


@task(cache_policy=NO_CACHE)
def check(
    name: str, dataset: Path, champion: Champion | None, settings: GivenSettings = None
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
    gate = section(merge_overrides(settings), "gate", GateSettings)
    if gate.enabled and (removal := find_excess_removal(changes, gate.max_removed)):
        log.warning("The gate will hold a new version of this graph. %s", removal.reason)
    return changes


@task(cache_policy=NO_CACHE)
def choose_job(
    name: str,
    source: IngestedSource,
    champion: Champion | None,
    changes: GraphChanges | None,
    lease: Lease,
    settings: GivenSettings = None,
) -> TrainingJob:
    """Return the job of training a challenger.

    If the same triples and settings have a version or a started training, return that job instead.
    If its `is_registered` is true, there is nothing to train, and its `model` is the folder.
    """
    overrides = merge_overrides(settings)
    job = jobs.new_job(model_name("", name), source, champion, changes, overrides)
    return jobs.find_earlier_work(job, champion, overrides, lease)


@task(cache_policy=NO_CACHE)
def align_dataset(job: TrainingJob, source: IngestedSource, lease: Lease) -> TrainingJob:
    """Give the job a dataset that keeps the ids and the training triples of the model it found.

    That folder is the result's `dataset`. No later task reads the source.
    """
    if job.model and job.is_registered:
        job = replace(job, dataset=datasets.restore_dataset(source, job.model, lease))
    elif job.predecessor and not job.model:  # a started training has its dataset already
        job = replace(job, dataset=datasets.follow_champion(source, job.predecessor, lease))
    lease.discard_downloads()
    ui.show_dataset(job.dataset)
    return job


@task(cache_policy=NO_CACHE)
def partition(job: TrainingJob, settings: GivenSettings = None) -> Json:
    """Plan the training: derive the unset settings, and divide the triples among the workers."""
    return jobs.plan_job(job, merge_overrides(settings)).to_json()


@task_with_retries
def train(job: TrainingJob, plan: Json, lease: Lease) -> Path:
    """Train in worker processes, from the last checkpoint, and return the best model's folder."""
    training_plan = TrainingPlan.from_json(plan, Dataset.open(job.dataset))
    model = jobs.start_job(job, training_plan, lease)
    callbacks = [MlflowTracking(job), PrefectProgress("training")]
    with wait_for_turn(model):  # a flow run that had to wait finds the model trained
        done = train_from_plan(training_plan, model, resume=True, callbacks=callbacks)
    ending = describe_ending(done.stopped_by, done.best_step, done.validation_mrr)
    get_run_logger().info("After %s steps, training %s", f"{done.steps:,}", ending)
    return model


@task_with_retries
def refit(job: TrainingJob, model: Path, lease: Lease, settings: GivenSettings = None) -> Path:
    """Let the trained model learn the held-out triples too, and return the folder of the result."""
    overrides = merge_overrides(settings)
    trained = StoredModel.open(model)
    target = lease.hold(model_folder(job.name, refit_fingerprint(trained)))
    with wait_for_turn(target):
        refit_model(
            trained, Dataset.open(job.dataset), target, overrides, [PrefectProgress("refit")]
        )
    return target


@task_with_retries
def refine(job: TrainingJob, model: Path, lease: Lease, settings: GivenSettings = None) -> Path:
    """Add a second stage, and return the folder of the result.

    That is `model` itself if `ranker.enabled` or the graph rules a second stage out.
    """
    trained = StoredModel.open(model)
    dataset = Dataset.open(job.dataset)
    if not should_refine(trained, dataset, merge_overrides(settings)):
        return model
    seed = trained.manifest["train"]["seed"]
    target = lease.hold(model_folder(job.name, refined_fingerprint(trained, dataset, seed=seed)))
    try:
        with wait_for_turn(target):
            write_refined(trained, dataset, target, seed=seed)
    except NothingToFitError:
        log.info("The model gets no second stage: it has trained on every validation triple.")
        return model
    ui.show_text("second-stage", RefineReport.of(target).reason)
    return target


@task_with_retries
def index(model: Path, settings: GivenSettings = None) -> None:
    """Add an approximate index to the model's folder, if `index.enabled` calls for one."""
    with wait_for_turn(model):
        report = index_if_wanted(model, merge_overrides(settings))
    if report:
        ui.show_text("index", report.summary)


@task(cache_policy=NO_CACHE)
def measure_drift(champion: Champion, model: Path) -> Drift | None:
    """Measure how far the champion's entities have moved in the new model."""
    return drifting.measure_drift(StoredModel.open(champion.folder), StoredModel.open(model))


@task_with_retries
def publish(
    job: TrainingJob,
    model: Path,
    settings: GivenSettings = None,
    metrics: Sequence[EvaluationReport | None] = (),
    champion: Champion | None = None,
    changes: GraphChanges | None = None,
    drift: Drift | None = None,
) -> RegisteredVersion:
    """Log the run to MLflow, and register its model. The result has a `uri` and a `number`.

    The last four arguments are what `evaluate`, `find_champion`, `check` and `measure_drift` gave.
    """
    overrides = merge_overrides(settings)
    differences = Differences(champion.number if champion else None, changes, drift)
    log.info("Publishing to MLflow")
    known_triples = section(overrides, "publish", PublishSettings).known_triples
    with _log_kept_model(model), wait_for_turn(model):  # or two would log to one MLflow run
        version = publishing.publish(
            job.name,
            model,
            job.request,
            job.dataset,
            [each for each in metrics if each],
            known_triples,
            run_tags=ui.flow_run_tags(),
            settings=settings_fingerprint(overrides),
            differences=differences,
            source=job.source,
        )
        with mlflow_client() as client:
            ui.show_mlflow_link(client.get_run(version.run_id))
    return version


@task_with_retries
def gate(
    version: RegisteredVersion,
    model: Path,
    dataset: Path,
    lease: Lease,
    settings: GivenSettings = None,
    device: str = "auto",
) -> GateResult:
    """Make the version the champion, if its data is sound and it predicts about as well.

    The result has `promoted`, `is_held`, `champion`, `summary` and `decision`.
    """
    chosen = section(merge_overrides(settings), "gate", GateSettings)
    with _log_kept_model(model):
        result = run_gate(version, dataset, chosen, device, lease)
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
    decision: Decision | None = None,
    target_metrics: EvaluationReport | None = None,
) -> Path:
    """Write the HTML report, and add it to the MLflow run. A version that has one keeps it."""
    release_free_memory()  # of the gate, on a large graph
    return ensure_report(version, model, dataset, decision, metrics, target_metrics)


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

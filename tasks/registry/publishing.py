"""The publish stage: a model is logged to its MLflow run, and registered as one version."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from kgeflow.data.ingest.report import IngestReport
from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.io.home import home
from kgeflow.models.folder import (
    BEFORE_REFIT,
    MODEL,
    StoredModel,
    before_refit,
    unrefined_fingerprint,
)
from kgeflow.reporting.overview import Overview
from kgeflow.tasks.registry import tracking
from kgeflow.tasks.registry.addresses import artifact_address
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.descriptions import OVERVIEW, update_descriptions
from kgeflow.tasks.registry.differences import Differences, log_differences
from kgeflow.tasks.registry.lock import registry_lock
from kgeflow.tasks.registry.names import run_name
from kgeflow.tasks.registry.packaging import link_published_files, package
from kgeflow.tasks.registry.tracking import FINGERPRINT_TAG, REFINED_TAG, REFIT_TAG
from kgeflow.tasks.registry.versions import (
    ARTIFACT_PATH,
    BEFORE_REFIT_TAG,
    RECOMMENDATIONS_TAG,
    RECOMMENDED_TAG,
    REQUEST_TAG,
    SETTINGS_TAG,
    UNREFINED_TAG,
    find_version,
    version_fingerprints,
)


@dataclass(frozen=True)
class RegisteredVersion:
    """A version in the registry, and the MLflow run that holds its model."""

    name: str
    number: int
    run_id: str

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"


def publish(
    name: str,
    model: Path,
    request: str,
    dataset: Path | None = None,
    evaluations: Sequence[EvaluationReport] = (),
    known_triples: bool = True,
    run_tags: dict[str, str] | None = None,
    settings: str | None = None,
    differences: Differences | None = None,
    source: str | None = None,
) -> RegisteredVersion:
    """Log one run and register its model. Repeating this makes no second version.

    `request` is the fingerprint of the triples and the user's settings, and `settings` that of the
    settings alone. An imported model has no `dataset`, and no name of its `source`. Without
    `known_triples`, the version leaves the graph's triples out.
    """
    stored = StoredModel.open(model)
    fingerprint = version_fingerprints(stored)[known_triples]
    tags = {REQUEST_TAG: request, FINGERPRINT_TAG: fingerprint}
    with mlflow_client() as client:
        _ensure_registered_model(client, name)
        version = find_version(client, name, tags)
        if version is None:
            with _open_run(client, name, stored, (run_tags or {}) | tags) as run:
                if dataset:
                    tracking.log_dataset(client, run, IngestReport.of(dataset), source)
                _log_model(client, run.info.run_id, stored, evaluations, known_triples)
                if differences:
                    log_differences(client, run.info.run_id, differences)
            facts = _further_tags(stored, known_triples, settings, differences)
            version = _create_version(client, name, run, tags, facts)
        elif version.tags[FINGERPRINT_TAG] == fingerprint:
            _fill_gaps(client, str(version.run_id), stored, evaluations, known_triples)
        update_descriptions(client, name, int(version.version))
    return RegisteredVersion(name, int(version.version), str(version.run_id))


def publish_recommendations(version: RegisteredVersion, table: Path, fingerprint: str) -> str:
    """Add a table to the version's run, unless it has that one. Return the table's address.

    It lies beside the packaged model, so that the model's users do not download it too.
    """
    with mlflow_client() as client:
        artifacts = client.get_run(version.run_id).info.artifact_uri
        address = artifact_address(version.run_id, artifacts, table.name)
        number = str(version.number)
        if client.get_model_version(version.name, number).tags.get(RECOMMENDED_TAG) != fingerprint:
            client.log_artifact(version.run_id, str(table))
            client.set_model_version_tag(version.name, number, RECOMMENDATIONS_TAG, address)
            client.set_model_version_tag(version.name, number, RECOMMENDED_TAG, fingerprint)
    return address


@contextmanager
def _open_run(
    client: MlflowClient, name: str, model: StoredModel, tags: dict[str, str]
) -> Iterator[Run]:
    """Open the model's MLflow run, and end it as the block ends."""
    training = str(unrefined_fingerprint(MODEL.read_manifest(before_refit(model.path))))
    if model.is_refit:
        tags = tags | {REFIT_TAG: str(unrefined_fingerprint(model.manifest))}
    if model.is_refined:
        tags = tags | {REFINED_TAG: model.manifest["fingerprint"]}
    with registry_lock(client, name):  # so that two models of one training do not share a run
        run = tracking.open_run(client, name, training, tags)
    try:
        yield run
    except BaseException as error:
        tracking.end_run(client, run, error)
        raise
    tracking.end_run(client, run)


def _log_model(
    client: MlflowClient,
    run_id: str,
    model: StoredModel,
    evaluations: Sequence[EvaluationReport],
    known_triples: bool,
) -> None:
    """Log the training, the evaluation and an overview, and upload the packaged model."""
    tracking.log_training(client, run_id, model)
    for evaluation in evaluations:
        tracking.log_evaluation(client, run_id, evaluation)
    overview = Overview.of(model, known_triples)
    client.log_dict(run_id, asdict(overview), OVERVIEW)
    with TemporaryDirectory(dir=home(), prefix=".publish-") as scratch:
        package(model.path, Path(scratch, ARTIFACT_PATH), known_triples, overview.example)
        if model.is_refit:  # beside the package, so that its users do not download both
            link_published_files(
                before_refit(model.path), Path(scratch, BEFORE_REFIT), known_triples
            )
        client.log_artifacts(run_id, scratch)


def _fill_gaps(
    client: MlflowClient,
    run_id: str,
    model: StoredModel,
    evaluations: Sequence[EvaluationReport],
    known_triples: bool,
) -> None:
    """Give a version's run a full evaluation or an overview, if it has none. The rest stays."""
    for evaluation in evaluations:
        if not evaluation.caveats:
            tracking.log_evaluation(client, run_id, evaluation)
    if OVERVIEW not in tracking.list_files(client, run_id):
        client.log_dict(run_id, asdict(Overview.of(model, known_triples)), OVERVIEW)


def _further_tags(
    model: StoredModel, known_triples: bool, settings: str | None, differences: Differences | None
) -> dict[str, str]:
    """The version's further tags, by which it is never searched."""
    tags = differences.version_tags if differences else {}
    if settings:
        tags[SETTINGS_TAG] = settings
    if model.is_refit:
        before = StoredModel.open(before_refit(model.path))
        tags[BEFORE_REFIT_TAG] = version_fingerprints(before, unrefined=True)[known_triples]
    if model.is_refined:
        tags[UNREFINED_TAG] = version_fingerprints(model, unrefined=True)[known_triples]
    return tags


def _create_version(
    client: MlflowClient, name: str, run: Run, tags: dict[str, str], facts: dict[str, str]
) -> ModelVersion:
    with registry_lock(client, name) as lock:
        if version := find_version(client, name, tags):  # another machine was quicker
            return version
        lock.check_held()
        source = f"{run.info.artifact_uri}/{ARTIFACT_PATH}"
        version = client.create_model_version(name, source, run.info.run_id, tags=tags | facts)
    client.update_run(run.info.run_id, name=run_name(name, version.version))
    return version


def _ensure_registered_model(client: MlflowClient, name: str) -> None:
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise

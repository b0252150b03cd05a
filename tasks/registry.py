"""The publish stage, and finding what it registered."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from kgeflow.data.report import IngestReport
from kgeflow.errors import InputError
from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.home import home
from kgeflow.models.folder import StoredModel
from kgeflow.settings.schema import PublishSettings
from kgeflow.storage import file_digest, fingerprint_of
from kgeflow.tasks import tracking
from kgeflow.tasks.attempts import FINGERPRINT_TAG, attempt
from kgeflow.tasks.packaging import FOLDER_IN_PACKAGE, package
from kgeflow.tasks.store import mlflow_client

CHAMPION = "champion"
ARTIFACT_PATH = "model"
MODEL_URI = re.compile(r"models:/(?P<name>[^/@]+)(/(?P<number>\d+)|/latest|@(?P<alias>[\w-]+))")


@dataclass(frozen=True)
class Publication:
    model_uri: str
    version: int
    promoted: bool
    run_id: str


@dataclass(frozen=True)
class Release:
    """Everything that goes into one version."""

    name: str
    dataset: IngestReport
    model_path: Path
    evaluation: EvaluationReport | None
    settings: PublishSettings


def publish(release: Release, tags: dict[str, str]) -> Publication:
    """Log one run and register its model. Repeating this makes no second version.

    The version becomes champion if the name has none.
    """
    model, name = StoredModel.open(release.model_path), release.name
    # With the tables, since several workers give other tables each time from the same inputs.
    tables = [file_digest(model.path / f"{table}.npy") for table in model.tables]
    fingerprint = fingerprint_of(
        [model.manifest["fingerprint"], tables, release.settings.model_dump()]
    )
    with mlflow_client() as client:
        _ensure_registered(client, name)
        version = _version_with(client, name, fingerprint)
        if version is None:
            own = {FINGERPRINT_TAG: fingerprint}
            with attempt(client, name, model.manifest["fingerprint"], tags | own) as run:
                source = _log_run(client, run, release, model)
            version = client.create_model_version(name, source, run.info.run_id, tags=own)
        elif release.evaluation:
            tracking.log_evaluation(client, str(version.run_id), release.evaluation)
        promoted = CHAMPION not in client.get_registered_model(name).aliases
        if promoted:
            client.set_registered_model_alias(name, CHAMPION, version.version)
    number = int(version.version)
    return Publication(f"models:/{name}/{number}", number, promoted, str(version.run_id))


@contextmanager
def fetched_model(uri: str) -> Iterator[Path]:
    """The model folder of a registered version, for as long as the block lasts."""
    parts = MODEL_URI.fullmatch(uri)
    if not parts:
        raise InputError(f"{uri} names no version. Write models:/NAME/3 or models:/NAME@champion.")
    with TemporaryDirectory(dir=home(), prefix=".fetch-") as scratch:
        with mlflow_client() as client:
            version = _find_version(client, parts)
            inside = f"{ARTIFACT_PATH}/{FOLDER_IN_PACKAGE}"
            folder = client.download_artifacts(str(version.run_id), inside, scratch)
        yield Path(folder)


def _find_version(client: MlflowClient, uri: re.Match[str]) -> ModelVersion:
    if uri["number"]:
        return client.get_model_version(uri["name"], uri["number"])
    return client.get_model_version_by_alias(uri["name"], uri["alias"] or "latest")


def _ensure_registered(client: MlflowClient, name: str) -> None:
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def _version_with(client: MlflowClient, name: str, fingerprint: str) -> ModelVersion | None:
    # The filter holds only our own hash; the name is the user's text, so it is compared here.
    versions = client.search_model_versions(f"tags.{FINGERPRINT_TAG} = '{fingerprint}'")
    return next((version for version in versions if version.name == name), None)


def _log_run(client: MlflowClient, run: Run, release: Release, model: StoredModel) -> str:
    """Returns the URI of the model among the run's artifacts."""
    run_id = run.info.run_id
    if not run.data.params:  # or an earlier attempt has come this far
        tracking.log_dataset(client, run_id, release.dataset)
        tracking.log_training(client, run_id, model)
    if release.evaluation:
        tracking.log_evaluation(client, run_id, release.evaluation)
    with TemporaryDirectory(dir=home(), prefix=".publish-") as scratch:
        package(model.path, Path(scratch, ARTIFACT_PATH), release.settings.known_triples)
        client.log_artifact(run_id, str(Path(scratch, ARTIFACT_PATH)))
    return f"{run.info.artifact_uri}/{ARTIFACT_PATH}"

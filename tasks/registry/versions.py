"""Finding registered versions, and getting their model folders."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from kgeflow.errors import InputError
from kgeflow.io.folders import fingerprint_of
from kgeflow.io.home import home
from kgeflow.models.folder import BEFORE_REFIT, StoredModel
from kgeflow.tasks.registry.client import is_not_found, mlflow_client
from kgeflow.tasks.registry.packaging import FOLDER_IN_PACKAGE
from kgeflow.tasks.registry.tracking import FINGERPRINT_TAG, REFIT_TAG, TRAINING_TAG
from kgeflow.tasks.store.leases import Lease
from kgeflow.tasks.store.paths import download_folder, model_folder

CHAMPION = "champion"
REQUEST_TAG = "request"  # the fingerprint of the triples and the user's settings
SETTINGS_TAG = "given_settings"  # the fingerprint of those settings alone
BEFORE_REFIT_TAG = "before_refit_fingerprint"
ARTIFACT_PATH = "model"
MODEL_URI = re.compile(r"models:/(?P<name>[^/@]+)(/(?P<number>\d+)|/latest|@(?P<alias>[\w-]+))")


def version_at(client: MlflowClient, uri: str) -> ModelVersion:
    """The version that a URI such as models:/NAME/3 or models:/NAME@champion names."""
    parts = MODEL_URI.fullmatch(uri)
    if not parts:
        raise InputError(f"{uri} names no version. Write models:/NAME/3 or models:/NAME@champion.")
    if parts["number"]:
        return client.get_model_version(parts["name"], parts["number"])
    return client.get_model_version_by_alias(parts["name"], parts["alias"] or "latest")


def uri_of(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


def number_of(version: ModelVersion | None) -> int | None:
    """A version's number, which some of MLflow's stores give as text."""
    return int(version.version) if version else None


def get_champion(client: MlflowClient, name: str) -> ModelVersion | None:
    try:
        return client.get_model_version_by_alias(name, CHAMPION)
    except MlflowException as error:
        if is_not_found(error):
            return None
        raise


def find_version(client: MlflowClient, name: str, tags: dict[str, str]) -> ModelVersion | None:
    """Find a version of `name` that has any of the tags, trying them in order."""
    for tag, digest in tags.items():
        # The filter holds only our own hash; the name is the user's text, so it is compared here.
        for version in client.search_model_versions(f"tags.{tag} = '{digest}'"):
            if version.name == name:
                return version
    return None


def version_fingerprints(model: StoredModel) -> dict[bool, str]:
    """The two fingerprints that a model's version can have, by whether it has the known triples.

    They cover the tables, since several workers give other tables each time from the same inputs.
    """
    parts = [model.manifest["fingerprint"], model.table_digests()]
    return {known: fingerprint_of([*parts, {"known_triples": known}]) for known in (True, False)}


def ensure_local_model(client: MlflowClient, version: ModelVersion, lease: Lease) -> Path:
    """Return a version's folder in the store, which `lease` then holds.

    That is the folder that it was trained into, or else a copy that is downloaded once.
    """
    if not version.run_id:
        raise InputError(f"{uri_of(version)} was not registered by kgeflow. Choose another.")
    tags = client.get_run(version.run_id).data.tags
    if fingerprint := tags.get(REFIT_TAG) or tags.get(TRAINING_TAG):
        original = lease.hold(model_folder(version.name, fingerprint))
        with suppress(InputError):  # it was pruned, or trained on another machine
            fingerprints = version_fingerprints(StoredModel.open(original))
            if version.tags.get(FINGERPRINT_TAG) in fingerprints.values():
                return original
    copy = lease.hold(download_folder(version.name, version.run_id))
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=copy.parent, prefix=".fetch-") as scratch:
            checked = StoredModel.open(_download(client, version, scratch))
            if checked.is_refit:
                client.download_artifacts(version.run_id, BEFORE_REFIT, str(checked.path))
            with suppress(OSError):  # another run was quicker
                checked.path.rename(copy)
    return copy


@contextmanager
def download_model(uri: str) -> Iterator[Path]:
    """Download a version's model folder, as it is registered, for the length of the block."""
    with TemporaryDirectory(dir=home(), prefix=".fetch-") as scratch:
        with mlflow_client() as client:
            folder = _download(client, version_at(client, uri), scratch)
        yield folder


def _download(client: MlflowClient, version: ModelVersion, scratch: str) -> Path:
    artifact = f"{ARTIFACT_PATH}/{FOLDER_IN_PACKAGE}"
    return Path(client.download_artifacts(str(version.run_id), artifact, scratch))

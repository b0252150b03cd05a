"""Finding registered versions, and getting their model folders."""

import re
from contextlib import suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from kgeflow.errors import InputError, did_you_mean, list_if_few
from kgeflow.io.atomic import scratch_dir
from kgeflow.io.folders import fingerprint_of
from kgeflow.models.folder import BEFORE_REFIT, MODEL, StoredModel, unrefined_fingerprint
from kgeflow.runtime.progress import log
from kgeflow.tasks.registry.addresses import registry_uri, without_credentials
from kgeflow.tasks.registry.client import is_not_found, mlflow_client
from kgeflow.tasks.registry.names import VALID_NAME
from kgeflow.tasks.registry.packaging import FOLDER_IN_PACKAGE
from kgeflow.tasks.registry.tracking import FINGERPRINT_TAG, FOLDER_TAGS
from kgeflow.tasks.store.leases import Lease, process_lease
from kgeflow.tasks.store.paths import download_folder, model_folder

CHAMPION = "champion"
REQUEST_TAG = "request"  # the fingerprint of the triples and the user's settings
SETTINGS_TAG = "given_settings"  # the fingerprint of those settings alone
BEFORE_REFIT_TAG = "before_refit_fingerprint"
UNREFINED_TAG = "unrefined_fingerprint"  # what its fingerprint would be without a second stage
RECOMMENDATIONS_TAG = "recommendations"  # where the table is
RECOMMENDED_TAG = "recommendations_request"  # the fingerprint of what it was made for
SHORTFALL_TAG = "gate_shortfall"  # how far a champion's MRR is below the best one's before it
OVERRIDE_TAG = "gate_override"  # who made it the champion by hand, and when
ROLLBACK_TAG = "rolled_back"  # who took that back, and when
ARTIFACT_PATH = "model"
MODEL_URI = re.compile(r"models:/(?P<name>[^/@]+)(/(?P<number>\d+)|/latest|@(?P<alias>[\w-]+))")


def version_at(client: MlflowClient, uri: str) -> ModelVersion:
    """The version that a URI such as models:/NAME/3 or models:/NAME@champion names."""
    parts = MODEL_URI.fullmatch(uri)
    if not parts:
        name = re.split("[/@]", re.sub("^models?[:/]+", "", uri))[0] or "NAME"
        raise InputError(
            f"{uri} names no version. Write models:/{name}@champion, or models:/{name}/3 for "
            "version 3."
        )
    try:
        if parts["number"]:
            return client.get_model_version(parts["name"], parts["number"])
        return client.get_model_version_by_alias(parts["name"], parts["alias"] or "latest")
    except MlflowException as error:
        if is_not_found(error):
            raise _explain_missing(client, uri, parts["name"]) from error
        raise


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


def version_fingerprints(model: StoredModel, unrefined: bool = False) -> dict[bool, str]:
    """The two fingerprints that a model's version can have, by whether it has the known triples.

    They cover the tables, since several workers give other tables each time from the same inputs.
    With `unrefined`, they are those of the model from before it got a second stage.
    """
    own = unrefined_fingerprint(model.manifest) if unrefined else model.manifest["fingerprint"]
    parts = [own, model.table_digests()]
    return {known: fingerprint_of([*parts, {"known_triples": known}]) for known in (True, False)}


def ensure_local_model(client: MlflowClient, version: ModelVersion, lease: Lease) -> Path:
    """Return a version's folder in the store, which `lease` then holds.

    That is the folder that it was trained into, or else a copy that is downloaded once.
    """
    tags = client.get_run(_run_id_of(version)).data.tags
    if fingerprint := next(filter(None, map(tags.get, FOLDER_TAGS)), None):
        original = lease.hold(model_folder(version.name, fingerprint))
        with suppress(InputError):  # it was pruned, or trained on another machine
            fingerprints = version_fingerprints(StoredModel.open(original))
            if version.tags.get(FINGERPRINT_TAG) in fingerprints.values():
                return original
    copy = _ensure_download(client, version, lease)
    if "refit" in MODEL.read_manifest(copy):
        _download_once(client, version, BEFORE_REFIT, copy / BEFORE_REFIT)
    return copy


def fetch_model(uri: str, prefer_original: bool = False) -> Path:
    """Return the folder of a version as it is registered. It is downloaded into the store once.

    The folder that it was trained into has the known triples even if the version lacks them.
    """
    find = ensure_local_model if prefer_original else _ensure_download
    with mlflow_client() as client:
        return find(client, version_at(client, uri), process_lease())


def _ensure_download(client: MlflowClient, version: ModelVersion, lease: Lease) -> Path:
    copy = lease.hold(download_folder(version.name, _run_id_of(version)))
    _download_once(client, version, f"{ARTIFACT_PATH}/{FOLDER_IN_PACKAGE}", copy)
    return copy


def _download_once(client: MlflowClient, version: ModelVersion, artifact: str, copy: Path) -> None:
    """Download a model folder of the version's run, and check it before it takes its place."""
    if (copy / MODEL.manifest).exists():
        return
    log.info("Fetching %s", uri_of(version))
    with scratch_dir(download_folder(version.name, _run_id_of(version))) as scratch:
        downloaded = client.download_artifacts(_run_id_of(version), artifact, str(scratch))
        checked = StoredModel.open(downloaded)
        with suppress(OSError):  # another process was quicker
            checked.path.rename(copy)


def _run_id_of(version: ModelVersion) -> str:
    if not (version.run_id and VALID_NAME.fullmatch(version.name)):
        raise InputError(f"{uri_of(version)} was not registered by kgeflow. Choose another.")
    return str(version.run_id)


def _explain_missing(client: MlflowClient, uri: str, name: str) -> InputError:
    """Say what the registry has, in place of the name or the version that it lacks."""
    models = {model.name: model for model in client.search_registered_models(max_results=1000)}
    if name not in models:
        advice = did_you_mean(name, models) + list_if_few("registered models", models)
        return InputError(
            f"The registry at {without_credentials(registry_uri())} has no model {name!r}.{advice} "
            "To look in another, set MLFLOW_TRACKING_URI."
        )
    latest = max((int(each.version) for each in models[name].latest_versions or ()), default=0)
    choices = [f"models:/{name}@{alias}" for alias in client.get_registered_model(name).aliases]
    choices += [f"models:/{name}/{latest}"] * bool(latest)
    return InputError(f"There is no version {uri}. Try {' or '.join(choices) or 'another name'}.")

"""Moving the alias `champion`: for the gate, by hand, or back to an earlier champion."""

import getpass
import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from kgeflow.errors import InputError
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.descriptions import update_descriptions
from kgeflow.tasks.registry.lock import RegistryLock, registry_lock
from kgeflow.tasks.registry.versions import (
    CHAMPION,
    OVERRIDE_TAG,
    ROLLBACK_TAG,
    SHORTFALL_TAG,
    ensure_local_model,
    get_champion,
    number_of,
    uri_of,
    version_at,
)
from kgeflow.tasks.store.leases import take_lease
from kgeflow.tasks.store.paths import has_had_a_champion, remember_champion

HISTORY_TAG = "earlier_champions"
MAX_HISTORY = 200  # a tag's length is limited


@dataclass(frozen=True)
class ChampionChange:
    """What `promote` or `rollback` did."""

    model_uri: str  # The version that is now the champion, as in `models:/NAME/3`.
    version: int  # That version's number.
    previous_version: int | None  # The number of the champion before it, if there was one.


def promote(uri: str) -> ChampionChange:
    """Make a version the champion, whatever the gate decided.

    Its loss of MRR is thereby accepted, so later versions are measured from it.
    """
    with mlflow_client() as client:
        version = version_at(client, uri)
        with registry_lock(client, version.name) as lock:
            previous = get_champion(client, version.name)
            set_champion(client, lock, version, previous, shortfall=0.0)
        _record_override(client, version, "promoted")
    return ChampionChange(uri_of(version), int(version.version), number_of(previous))


def rollback(name: str) -> ChampionChange:
    """Give the alias back to the champion before this one. Each rollback goes one further back."""
    with mlflow_client() as client:
        with registry_lock(client, name) as lock:
            previous = get_champion(client, name)
            history = _read_history(previous) if previous else []
            if not (previous and history):
                raise InputError(
                    f"{name} has no earlier champion on record. Choose a version with "
                    f"`kgeflow promote models:/{name}/VERSION`."
                )
            version = client.get_model_version(name, history[-1])
            _write_history(client, version, history[:-1])
            lock.check_held()
            client.set_registered_model_alias(name, CHAMPION, version.version)
        client.set_model_version_tag(name, previous.version, ROLLBACK_TAG, _by_whom_and_when())
        _record_override(client, version, "restored")
    return ChampionChange(uri_of(version), int(version.version), number_of(previous))


def set_champion_if_none(uri: str) -> bool:
    """Make a version the champion unless there is one. Return whether it is the champion then."""
    with mlflow_client() as client:
        version = version_at(client, uri)
        with registry_lock(client, version.name) as lock:
            if champion := get_champion(client, version.name):
                return number_of(champion) == number_of(version)
            set_champion(client, lock, version, previous=None, shortfall=0.0)
        update_descriptions(client, version.name)
    return True


def set_champion(
    client: MlflowClient,
    lock: RegistryLock,
    version: ModelVersion,
    previous: ModelVersion | None,
    shortfall: float,
) -> None:
    """Move the alias from `previous` to `version`, and record what a rollback needs."""
    client.set_model_version_tag(version.name, version.version, SHORTFALL_TAG, shortfall)
    if previous and number_of(previous) != number_of(version):
        _write_history(client, version, [*_read_history(previous), str(previous.version)])
    lock.check_held()
    client.set_registered_model_alias(version.name, CHAMPION, version.version)


def _read_history(champion: ModelVersion) -> list[str]:
    """The numbers of the champions before this one, the latest last. One may occur twice."""
    return list(json.loads(champion.tags.get(HISTORY_TAG, "[]")))


def _write_history(client: MlflowClient, version: ModelVersion, history: list[str]) -> None:
    text = json.dumps(history[-MAX_HISTORY:])
    client.set_model_version_tag(version.name, version.version, HISTORY_TAG, text)


def _by_whom_and_when() -> str:
    user = "a user"
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    return f"by {user} at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"


def _record_override(client: MlflowClient, champion: ModelVersion, action: str) -> None:
    """Tag the new champion with who chose it and when, and tell the pages and the store."""
    note = f"{action} {_by_whom_and_when()}"
    client.set_model_version_tag(champion.name, champion.version, OVERRIDE_TAG, note)
    update_descriptions(client, champion.name)
    # Only a store in which flows run needs the champion's folder, for when MLflow is down.
    if has_had_a_champion(champion.name):
        with suppress(InputError), take_lease() as lease:
            remember_champion(champion.name, ensure_local_model(client, champion, lease))

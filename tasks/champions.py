"""Moving the alias `champion`: by the gate, by hand, or back."""

import getpass
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from kgeflow.errors import InputError
from kgeflow.tasks.store import mlflow_client
from kgeflow.tasks.turns import Turn, turn_at
from kgeflow.tasks.versions import CHAMPION, champion_of, uri_of, version_at

SHORTFALL_TAG, REPLACED_TAG, OVERRIDE_TAG = "gate_shortfall", "replaced_version", "gate_override"


@dataclass(frozen=True)
class Succession:
    model_uri: str
    version: int
    previous_version: int | None


def promote(uri: str) -> Succession:
    """Its losses are accepted, so later versions are measured from it."""
    with mlflow_client() as client:
        version = version_at(client, uri)
        with turn_at(client, version.name) as turn:
            champion = champion_of(client, version.name)
            crown(client, turn, version, champion, shortfall=0.0)
        return _overridden(client, version, champion, "promoted")


def crown_if_vacant(uri: str) -> bool:
    """Whether it is the champion afterwards."""
    with mlflow_client() as client:
        version = version_at(client, uri)
        with turn_at(client, version.name) as turn:
            if champion := champion_of(client, version.name):
                return number_of(champion) == number_of(version)
            crown(client, turn, version, None, shortfall=0.0)
    return True


def rollback(name: str) -> Succession:
    """Each further rollback goes one champion further back."""
    with mlflow_client() as client:
        with turn_at(client, name) as turn:
            champion = champion_of(client, name)
            if not champion or REPLACED_TAG not in champion.tags:
                raise InputError(
                    f"{name} has no earlier champion on record. Choose a version with "
                    f"`kgeflow promote models:/{name}/VERSION`."
                )
            earlier = client.get_model_version(name, champion.tags[REPLACED_TAG])
            turn.confirm()
            client.set_registered_model_alias(name, CHAMPION, earlier.version)
        return _overridden(client, earlier, champion, "restored")


def crown(
    client: MlflowClient,
    turn: Turn,
    version: ModelVersion,
    champion: ModelVersion | None,
    shortfall: float,
) -> None:
    client.set_model_version_tag(version.name, version.version, SHORTFALL_TAG, shortfall)
    if champion and number_of(champion) != number_of(version):
        client.set_model_version_tag(version.name, version.version, REPLACED_TAG, champion.version)
    turn.confirm()
    client.set_registered_model_alias(version.name, CHAMPION, version.version)


def number_of(version: ModelVersion | None) -> int | None:
    return int(version.version) if version else None


def _overridden(
    client: MlflowClient, version: ModelVersion, earlier: ModelVersion | None, how: str
) -> Succession:
    user = "a user"
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    note = f"{how} by {user} at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    client.set_model_version_tag(version.name, version.version, OVERRIDE_TAG, note)
    return Succession(uri_of(version), int(version.version), number_of(earlier))

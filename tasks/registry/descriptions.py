"""Keeping the descriptions of a registered model and of its versions up to date.

They are made from what MLflow holds, so no model is downloaded. One that a person has written or
edited is left alone.
"""

from collections.abc import Iterable

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from pydantic import ValidationError

from kgeflow.models.folder import REPORT
from kgeflow.reporting.overview import Overview
from kgeflow.runtime.progress import log
from kgeflow.tasks.markdown import is_unedited, signed
from kgeflow.tasks.registry import tracking
from kgeflow.tasks.registry.model_page import describe_model
from kgeflow.tasks.registry.version_page import CHAMPION_LEAD, describe_version
from kgeflow.tasks.registry.versions import get_champion, number_of

OVERVIEW = "overview.json"
MAX_LENGTH = 4900  # with the signature, MLflow's 5,000 characters
MAX_CAUGHT_UP = 20  # versions from before there were descriptions, at a time


def update_descriptions(client: MlflowClient, name: str, number: int | None = None) -> None:
    """Describe a model, its champion, the one before that, and its version `number`.

    A failure only gives a warning, since the next update makes up for it.
    """
    try:
        _update(client, name, number)
    except (MlflowException, ValidationError, OSError) as error:
        log.warning("The descriptions of %s in the registry were not updated: %s", name, error)


def _update(client: MlflowClient, name: str, number: int | None) -> None:
    champion = number_of(get_champion(client, name))
    found = client.search_model_versions(f"name = '{name}'", order_by=["version_number DESC"])
    versions = [own for own in found if own.run_id and tracking.FINGERPRINT_TAG in own.tags]
    blank = [own for own in versions if not own.description][:MAX_CAUGHT_UP]
    for version in versions:
        was_champion = (version.description or "").startswith(CHAMPION_LEAD)
        if was_champion or version in blank or number_of(version) in (number, champion):
            _update_version(client, version, number_of(version) == champion)
        if number_of(version) == (champion or number):
            _update_model(client, version, champion is not None)


def _update_version(client: MlflowClient, version: ModelVersion, is_champion: bool) -> None:
    run_id = str(version.run_id)
    evaluation = tracking.read_evaluation(client, run_id)
    has_report = REPORT in tracking.list_files(client, run_id)
    text = _join(
        describe_version(version, client.get_run(run_id), evaluation, is_champion, has_report)
    )
    now = client.get_model_version(version.name, version.version).description
    if is_unedited(now) and text != now:
        client.update_model_version(version.name, version.version, text)


def _update_model(client: MlflowClient, version: ModelVersion, is_champion: bool) -> None:
    run = client.get_run(str(version.run_id))
    overview = tracking.read_json(client, run.info.run_id, OVERVIEW, Overview)
    text = _join(describe_model(version, run, overview, is_champion))
    now = client.get_registered_model(version.name).description
    if is_unedited(now) and text != now:
        client.update_registered_model(version.name, text)


def _join(paragraphs: Iterable[str]) -> str:
    """Make one description of the paragraphs. One that there is no room for is left out."""
    kept: list[str] = []
    for paragraph in paragraphs:
        if len("\n\n".join([*kept, paragraph])) <= MAX_LENGTH:
            kept.append(paragraph)
    return signed("\n\n".join(kept))

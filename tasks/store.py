"""The MLflow store: embedded SQLite under KGEFLOW_HOME, unless MLFLOW_TRACKING_URI names one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from logging import DEBUG, WARNING
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from kgeflow.errors import InputError, KgeflowError
from kgeflow.home import home
from kgeflow.progress import log

SECONDS_TO_WAIT_FOR_LOCK = 600


class MlflowDownError(KgeflowError):
    """The store did not answer, or failed. It may come back."""


def is_embedded() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri() -> str:
    if is_embedded():
        return f"sqlite:///{quote(str(home() / 'mlflow.db'))}"
    return os.environ["MLFLOW_TRACKING_URI"]


def is_bare_database() -> bool:
    """With no server in front of it, it has no place of its own for artifacts."""
    return tracking_uri().startswith(("sqlite", "postgresql", "mysql", "mssql"))


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


@contextmanager
def mlflow_client() -> Iterator[MlflowClient]:
    """A client of its own, since MLflow's fluent API keeps its state in the whole process."""
    uri = tracking_uri()
    with (
        _explained(uri, advice="Check MLFLOW_TRACKING_URI, and that the store is up"),
        # MLflow creates its tables on first use, without a lock.
        FileLock(home() / "mlflow.lock", timeout=SECONDS_TO_WAIT_FOR_LOCK),
    ):
        client = MlflowClient(uri, registry_uri=os.environ.get("MLFLOW_REGISTRY_URI") or uri)
        client.search_registered_models(max_results=1)
    with _explained(uri, advice="Check the model's name and version, and that the store is up"):
        yield client


@contextmanager
def unless_down(warning: str | None = None) -> Iterator[None]:
    """For work that can go on without MLflow. A mistake is still an error."""
    try:
        yield
    except MlflowDownError as error:
        log.log(WARNING if warning else DEBUG, "%s %s", error, warning or "Going on without it.")


def is_absent(error: MlflowException) -> bool:
    """A missing alias counts as an invalid parameter."""
    return error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")


def server_app() -> object:
    """MLflow's server and UI, on the embedded store. `mlflow server` cannot be given a socket."""
    from mlflow.server import constants

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = tracking_uri()
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = (home() / "artifacts").as_uri()
    with mlflow_client():  # creates the tables
        from mlflow.server.fastapi_app import app
    return app


@contextmanager
def _explained(uri: str, advice: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        message = f"MLflow at {uri} failed: {error.message.rstrip('.')}. {advice}."
        kind = InputError if is_absent(error) else MlflowDownError
        raise kind(without_credentials(message)) from error

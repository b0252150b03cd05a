"""The MLflow store: embedded SQLite under KGEFLOW_HOME, unless MLFLOW_TRACKING_URI names one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from kgeflow.errors import InputError, KgeflowError
from kgeflow.home import home

SECONDS_TO_WAIT_FOR_LOCK = 600


def is_embedded() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri() -> str:
    if is_embedded():
        return f"sqlite:///{quote(str(home() / 'mlflow.db'))}"
    return os.environ["MLFLOW_TRACKING_URI"]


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
def _explained(uri: str, advice: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        mistaken = error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
        message = f"MLflow at {uri} failed: {error.message.rstrip('.')}. {advice}."
        raise (InputError if mistaken else KgeflowError)(without_credentials(message)) from error

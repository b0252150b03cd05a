"""Connecting to MLflow, and turning its failures into kgeflow's errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from kgeflow.errors import InputError, KgeflowError
from kgeflow.io.home import home
from kgeflow.runtime.progress import log
from kgeflow.tasks.registry import addresses, schema
from kgeflow.tasks.registry.addresses import tracking_uri, without_credentials
from kgeflow.tasks.registry.refusals import REMEDIES, find_refusal

LOCK_TIMEOUT_SECONDS = 600
SEARCH_MODELS = "/api/2.0/mlflow/registered-models/search"
SEARCH_EXPERIMENTS = "/api/2.0/mlflow/experiments/search"


class MlflowDownError(KgeflowError):
    """MLflow did not answer, or failed. It may come back."""


@contextmanager
def mlflow_client() -> Iterator[MlflowClient]:
    """Connect to MLflow. In the block, its errors become `InputError` or `MlflowDownError`.

    kgeflow avoids MLflow's fluent API, which keeps its state in the whole process.
    """
    addresses.check_supported()
    # MLflow creates its tables on first use, without a lock.
    with FileLock(home() / "mlflow.lock", timeout=LOCK_TIMEOUT_SECONDS):
        client = _connect()
    advice = "Check the model's name and version, and that the store is up"
    with _translate_errors(tracking_uri(), advice):
        yield client


@contextmanager
def suppress_outage(warning: str | None = None) -> Iterator[None]:
    """Skip the rest of the block if MLflow is down. A user's mistake is still an error."""
    try:
        yield
    except MlflowDownError as error:
        if warning:
            log.warning("%s %s", error, warning)
        else:
            log.debug("%s Going on without it.", error)


def is_not_found(error: MlflowException) -> bool:
    """Whether what was asked for does not exist. A missing alias is an invalid parameter."""
    return error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")


def create_server_app() -> object:
    """Create the ASGI application of MLflow's server and UI, on the embedded store.

    The command `mlflow server` will not do, since it cannot be given an open socket.
    """
    from mlflow.server import constants

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = tracking_uri()
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = (home() / "artifacts").as_uri()
    with mlflow_client():  # creates the tables
        from mlflow.server.fastapi_app import app
    return app


def _connect() -> MlflowClient:
    """Return a client, once the tracking store and the registry have both answered it."""
    tracking = tracking_uri()
    registry = addresses.registry_uri()
    is_separate = registry != tracking
    endpoint = SEARCH_EXPERIMENTS if is_separate else SEARCH_MODELS
    with _explain_connecting(tracking, addresses.TRACKING_URI_VARIABLE, endpoint):
        if addresses.is_mlflow_embedded():
            schema.migrate_embedded(addresses.embedded_database())
        elif addresses.is_database(tracking):
            schema.check_schema(tracking)
        client = MlflowClient(tracking, registry_uri=registry)
        if not is_separate:
            client.search_registered_models(max_results=1)
            return client
        client.search_experiments(max_results=1)
    with _explain_connecting(registry, addresses.REGISTRY_URI_VARIABLE, SEARCH_MODELS):
        if addresses.is_database(registry):
            schema.check_schema(registry)
        client.search_registered_models(max_results=1)
    return client


@contextmanager
def _explain_connecting(uri: str, variable: str, endpoint: str) -> Iterator[None]:
    """Translate the errors of a first request, which goes to `endpoint` if `uri` is a server."""
    with _translate_errors(uri, advice=f"Check {variable}, and that the store is up"):
        try:
            yield
        except MlflowException as error:
            if uri.startswith("http") and (refusal := find_refusal(uri, variable, endpoint)):
                raise InputError(without_credentials(refusal)) from error
            raise


@contextmanager
def _translate_errors(uri: str, advice: str) -> Iterator[None]:
    def explain(cause: str, remedy: str) -> str:
        return without_credentials(f"MLflow at {uri} failed: {cause.rstrip('.')}. {remedy}.")

    try:
        yield
    except MlflowException as error:
        status = error.get_http_status_code()
        if status in REMEDIES:  # as for a user who may read but not write
            raise InputError(explain(f"it answers {status}", REMEDIES[status])) from error
        kind = InputError if is_not_found(error) else MlflowDownError
        raise kind(explain(error.message, advice)) from error
    except SQLAlchemyError as error:  # MLflow lets these through as it connects
        raise MlflowDownError(explain(str(error).partition("\n")[0], advice)) from error

"""One MLflow run for a model, however many attempts it takes to train and to publish it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from kgeflow.errors import InputError, KgeflowError
from kgeflow.progress import log
from kgeflow.tasks.store import mlflow_client
from kgeflow.tasks.tracking import experiment_id

TRAINING_TAG = "training_fingerprint"  # of the triples and the settings
FINGERPRINT_TAG = "fingerprint"  # of the version, once the run holds one


@contextmanager
def attempt(client: MlflowClient, name: str, training: str, tags: dict[str, str]) -> Iterator[Run]:
    """The run of earlier attempts at the same training, or a new one. It ends as the block does."""
    run, status = _reopened(client, name, training, tags), "KILLED"
    try:
        yield run
        status = "FINISHED"
    except Exception:
        status = "FAILED"
        raise
    finally:
        with suppress(MlflowException):  # which must not cost the work, or hide its failure
            client.set_terminated(run.info.run_id, status)


@contextmanager
def training(name: str, fingerprint: str, tags: dict[str, str]) -> Iterator[None]:
    """An attempt that goes on without MLflow, if that is down."""
    with ExitStack() as tracked:
        try:
            with mlflow_client() as client:
                tracked.enter_context(attempt(client, name, fingerprint, tags))
        except InputError:
            raise
        except KgeflowError as error:
            log.debug("Training without an MLflow run: %s", error)
        yield


def _reopened(client: MlflowClient, name: str, training: str, tags: dict[str, str]) -> Run:
    experiment = experiment_id(client, name)
    for run in client.search_runs([experiment], f"tags.{TRAINING_TAG} = '{training}'"):
        if run.data.tags.get(FINGERPRINT_TAG) in (None, tags.get(FINGERPRINT_TAG)):
            client.update_run(run.info.run_id, "RUNNING")
            for key, value in tags.items():
                client.set_tag(run.info.run_id, key, value)
            return client.get_run(run.info.run_id)
    return client.create_run(experiment, tags=tags | {TRAINING_TAG: training})

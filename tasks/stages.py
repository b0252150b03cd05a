"""The stages as Prefect tasks. Each adds a name, a place under KGEFLOW_HOME, and retries.

Prefect's cache is off: it would hash a path and not the file. A stage is skipped, instead, when
its folder has the fingerprint of its inputs.
"""

from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from filelock import FileLock, Timeout
from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from kgeflow.data import ingestion
from kgeflow.data.dataset import Dataset
from kgeflow.errors import DivergedError, InputError, InUseError
from kgeflow.evaluation.metrics import EvaluationReport, Tally
from kgeflow.evaluation.shards import Evaluation
from kgeflow.settings.given import Given
from kgeflow.tasks import attempts, registry
from kgeflow.tasks.home import dataset_folder, model_folder
from kgeflow.training.plan import Plan, plan_training
from kgeflow.training.report import TrainReport
from kgeflow.training.trainer import carry_out

SECONDS_TO_WAIT_FOR_INGESTION = 6 * 3600


def _worth_retrying(task: object, task_run: object, state: State[Any]) -> bool:
    return not isinstance(state.data, InputError | DivergedError | InUseError)


retried = task(
    cache_policy=NO_CACHE,
    retries=2,
    retry_delay_seconds=[2, 10],
    retry_condition_fn=_worth_retrying,
)


@task(cache_policy=NO_CACHE)
def ingest(source: str) -> ingestion.IngestReport:
    """Read the source into a dataset."""
    folder = dataset_folder(ingestion.source_fingerprint(source))
    with ExitStack() as turn:
        # Pipelines share a source's dataset. One that waits in vain is told who is writing it.
        with suppress(Timeout):
            turn.enter_context(FileLock(f"{folder}.turn", timeout=SECONDS_TO_WAIT_FOR_INGESTION))
        return ingestion.ingest(source, folder)


@task(cache_policy=NO_CACHE)
def partition(dataset: ingestion.IngestReport, given: Given) -> Plan:
    """Derive the unset settings, and deal the training triples to the workers."""
    return plan_training(Dataset.open(dataset.path), given)


@retried
def train(plan: Plan, name: str) -> TrainReport:
    """Train in worker processes, from the last checkpoint, and keep the best model."""
    tracked = partial(attempts.training, name, plan.fingerprint, _tags())
    return carry_out(plan, model_folder(name, plan.fingerprint), resume=True, around=tracked)


@task(cache_policy=NO_CACHE, task_run_name="evaluate-shard-{shard}")
def evaluate_shard(evaluation: Evaluation, shard: int) -> Tally:
    """Rank one shard of the test triples."""
    return evaluation.rank_shard(shard)


@task(cache_policy=NO_CACHE)
def merge_shards(evaluation: Evaluation, tallies: list[Tally]) -> EvaluationReport:
    """Add up the shards, exactly."""
    return evaluation.merge(tallies)


@retried
def publish(release: registry.Release) -> registry.Publication:
    """Log the run to MLflow and register its model."""
    return registry.publish(release, _tags())


def _tags() -> dict[str, str]:
    return {"prefect_flow_run_id": str(flow_run.id)}

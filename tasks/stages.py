"""The stages as Prefect tasks. Each adds a name, a place under KGEFLOW_HOME, and retries.

Prefect's cache is off: it would hash a path and not the file. A stage is skipped, instead, when
its folder has the fingerprint of its inputs.
"""

from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from kgeflow.data import ingestion
from kgeflow.errors import InputError
from kgeflow.evaluation.metrics import EvaluationReport, Tally
from kgeflow.evaluation.shards import Evaluation
from kgeflow.settings.given import Given
from kgeflow.tasks import registry
from kgeflow.tasks.home import dataset_folder, model_folder
from kgeflow.training.plan import Plan, plan_training
from kgeflow.training.report import TrainReport
from kgeflow.training.trainer import carry_out


def _worth_retrying(task: object, task_run: object, state: State[Any]) -> bool:
    return not isinstance(state.data, InputError)


@task(cache_policy=NO_CACHE)
def ingest(source: str) -> ingestion.IngestReport:
    """Read the source into a dataset."""
    return ingestion.ingest(source, dataset_folder(ingestion.source_fingerprint(source)))


@task(cache_policy=NO_CACHE)
def partition(dataset: ingestion.IngestReport, given: Given) -> Plan:
    """Derive the unset settings, and deal the training triples to the workers."""
    return plan_training(dataset.path, given)


@task(cache_policy=NO_CACHE)
def train(plan: Plan, name: str) -> TrainReport:
    """Train in worker processes, and keep the best model."""
    return carry_out(plan, model_folder(name, plan.fingerprint))


@task(cache_policy=NO_CACHE, task_run_name="evaluate-shard-{shard}")
def evaluate_shard(evaluation: Evaluation, shard: int) -> Tally:
    """Rank one shard of the test triples."""
    return evaluation.rank_shard(shard)


@task(cache_policy=NO_CACHE)
def merge_shards(evaluation: Evaluation, tallies: list[Tally]) -> EvaluationReport:
    """Add up the shards, exactly."""
    return evaluation.merge(tallies)


@task(
    cache_policy=NO_CACHE,
    retries=2,
    retry_delay_seconds=[2, 10],
    retry_condition_fn=_worth_retrying,
)
def publish(release: registry.Release) -> registry.Publication:
    """Log the run to MLflow and register its model."""
    return registry.publish(release, tags={"prefect_flow_run_id": str(flow_run.id)})

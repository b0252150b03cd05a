"""The stages as Prefect tasks. Each adds a name, a place under KGEFLOW_HOME, and retries.

Prefect's cache is off: it would hash a path and not the file. A stage is skipped, instead, when
its folder has the fingerprint of its inputs.
"""

import re
from functools import partial
from typing import Any, cast

from prefect import State, task
from prefect.artifacts import create_markdown_artifact
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from kgeflow.data.dataset import Dataset
from kgeflow.data.ingestion import ingestion_of
from kgeflow.data.options import IngestOptions
from kgeflow.data.report import IngestReport, describe, flaws
from kgeflow.data.sources.credentials import holding
from kgeflow.errors import DivergedError, InputError, InUseError
from kgeflow.evaluation.metrics import EvaluationReport, Tally
from kgeflow.evaluation.shards import Evaluation
from kgeflow.progress import log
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
def ingest(source: str, options: IngestOptions, credentials: str | None) -> IngestReport:
    """Read the source into a dataset."""
    with holding(*_secret(credentials)), ingestion_of(source, options) as ingestion:
        # Pipelines share a source's dataset, so one waits for another that is writing it.
        report = ingestion.into(
            dataset_folder(ingestion.fingerprint), SECONDS_TO_WAIT_FOR_INGESTION
        )
    text = "\n".join([describe(report), *flaws(report)])
    log.info("%s", text)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))  # labels stay text
    create_markdown_artifact(f"{fence}\n{text}\n{fence}", key="ingestion-report")
    return report


def _secret(block: str | None) -> list[str]:
    try:
        return str(cast(Secret[str], Secret.load(block)).get()).split() if block else []
    except ValueError as error:
        raise InputError(
            f"Prefect has no Secret block {block!r}. Create it, or name another."
        ) from error


@task(cache_policy=NO_CACHE)
def partition(dataset: IngestReport, given: Given) -> Plan:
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

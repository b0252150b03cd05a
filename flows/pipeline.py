"""The flow: ingest, partition, train, evaluate in shards, publish."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.task_runners import ThreadPoolTaskRunner

from kgeflow.data.options import IngestOptions
from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.evaluation.shards import Evaluation
from kgeflow.machine import usable_cores
from kgeflow.settings.given import layered
from kgeflow.settings.recipes import recipe_settings
from kgeflow.tasks import stages
from kgeflow.tasks.home import model_name
from kgeflow.tasks.registry import Release
from kgeflow.training.plan import Plan

SHARD_RUNNER: Any = ThreadPoolTaskRunner(max_workers=usable_cores())


@dataclass(frozen=True)
class RunResult:
    metrics: EvaluationReport | None  # on test; absent when that split is empty
    dataset_path: Path
    model_path: Path
    model_uri: str
    version: int
    promoted: bool
    run_id: str  # in MLflow


@flow(name="kgeflow", task_runner=SHARD_RUNNER, persist_result=False)
def pipeline(
    source: str,
    name: str | None = None,
    settings: dict[str, Any] | None = None,
    shards: int | None = None,
    recipe: str | None = None,
    ingestion: IngestOptions | None = None,
    credentials: str | None = None,
) -> RunResult:
    """Turn a graph into a registered model.

    Args:
        source: A file, a folder, an archive, a pattern, a URL, a benchmark's name or "demo".
            Prefect stores it, so leave a URL's credentials out.
        name: The model's name in the registry. By default, the source's.
        settings: Dotted or nested keys, as in {"model.name": "RotatE"}.
        shards: How many tasks share the evaluation. By default, one for each core.
        recipe: A name from `kgeflow recipes`, whose settings `settings` overrides.
        ingestion: How to read and split the source, where its content does not say.
        credentials: The name of a Secret block that holds the URL with its credentials.
    """
    name, given = model_name(source, name), layered(recipe_settings(recipe), settings)
    dataset = stages.ingest(source, ingestion or IngestOptions(), credentials)
    plan = stages.partition(dataset, given)
    # Called, not submitted: a cancellation reaches only the main thread, and must stop the workers.
    model = stages.train(plan, name)
    metrics = _evaluate(model.path, plan, shards) if dataset.triples["test"] else None
    published = stages.publish(Release(name, dataset, model.path, metrics, plan.settings.publish))
    return RunResult(metrics, dataset.path, model.path, **vars(published))


def _evaluate(model: Path, plan: Plan, shards: int | None) -> EvaluationReport:
    protocol, device = plan.settings.evaluation, plan.settings.train.device
    with Evaluation(model, plan.dataset.path, "test", shards, protocol, device) as evaluation:
        running = [stages.evaluate_shard.submit(evaluation, i) for i in range(evaluation.shards)]
        tallies = [shard.result() for shard in running]
    return stages.merge_shards(evaluation, tallies)

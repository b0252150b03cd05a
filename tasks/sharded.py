"""The stages that a flow spreads over several tasks: evaluate and recommend.

`evaluate` and `recommend` are plain functions, which give the shards to a `ShardRunner`.
"""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from kgeflow.data.dataset import Dataset
from kgeflow.evaluation import job as evaluation
from kgeflow.evaluation.evaluator import Scope
from kgeflow.evaluation.job import EvaluationJob
from kgeflow.evaluation.metrics import EvaluationReport, Tally
from kgeflow.io.atomic import scratch_dir
from kgeflow.models.folder import MODEL, before_refit
from kgeflow.recommending import job as recommending
from kgeflow.recommending.job import RecommendationJob
from kgeflow.recommending.recommender import Request
from kgeflow.settings.derived import evaluation_settings_for
from kgeflow.settings.overrides import GivenSettings, flatten, merge_overrides, section
from kgeflow.settings.schema import RecommendSettings
from kgeflow.tasks import ui
from kgeflow.tasks.registry import publishing
from kgeflow.tasks.registry.publishing import RegisteredVersion
from kgeflow.tasks.retries import retry_options, task_with_retries
from kgeflow.tasks.runners import shard_runner
from kgeflow.training.planning.plan import size_of


def evaluate(
    model: Path,
    dataset: Path,
    settings: GivenSettings = None,
    relations: list[str] | None = None,
    shards: int | None = None,
    device: str = "auto",
) -> EvaluationReport | None:
    """Rank the test split beside the baseline, with one task for each shard.

    With `relations`, only their triples are ranked. It returns None if there is none to rank. A
    refit model is ranked as it was before the refit.
    """
    model = before_refit(model)
    size = size_of(Dataset.open(dataset), relations)
    if not size.test_triples:
        return None
    trained_with = dict(flatten(MODEL.read_manifest(model)))
    overrides = merge_overrides(settings)
    chosen = evaluation_settings_for(trained_with, overrides, size)
    scope = Scope(tuple(relations) if relations else None, baseline=True)
    with shard_runner(overrides) as runner:
        shards = runner.cores if shards is None else shards
        device = runner.device_for(device)
        job = EvaluationJob.create(model, dataset, "test", shards, chosen, device, scope)
        tallies = runner.run(evaluate_shard, job)
    return merge_shards(job, tallies)


@task(cache_policy=NO_CACHE, task_run_name="evaluate-shard-{shard}")
def evaluate_shard(job: EvaluationJob, shard: int) -> Tally:
    """Rank one shard of the test triples."""
    return evaluation.rank_shard(job, shard)


@task(cache_policy=NO_CACHE)
def merge_shards(job: EvaluationJob, tallies: list[Tally]) -> EvaluationReport:
    """Add up the shards' ranks into the metrics."""
    metrics = evaluation.merge_shards(job, tallies)
    ui.show_metrics(metrics)
    return metrics


def recommend(
    version: RegisteredVersion,
    model: Path,
    dataset: Path,
    settings: GivenSettings,
    shards: int | None = None,
    device: str = "auto",
) -> Path | None:
    """Make the table that the `recommend` settings ask for, and add it to a version.

    There is one task for each shard. It returns the table's file in the model's folder, or None if
    `recommend.relations` is unset. A table that an earlier run made is not made again.
    """
    overrides = merge_overrides(settings)
    wanted = section(overrides, "recommend", RecommendSettings)
    if not wanted.relations:
        return None
    request = Request(
        tuple(wanted.relations),
        wanted.side,
        wanted.top,
        min_probability=wanted.min_probability,
        exact=wanted.exact,
    )
    table = recommending.find_table(model, request)
    if table is None:
        with scratch_dir(model) as scratch, shard_runner(overrides) as runner:
            job = RecommendationJob(
                model, dataset, request, shards or runner.cores, runner.device_for(device), scratch
            )
            job.check()
            table = join_shards(job, runner.run(recommend_shard, job))
    publish = publish_recommendations.with_options(**retry_options(overrides))
    publish(version, table, recommending.request_fingerprint(request))
    return table


@task(cache_policy=NO_CACHE, task_run_name="recommend-shard-{shard}")
def recommend_shard(job: RecommendationJob, shard: int) -> Path:
    """Write the recommendations for one shard of the entities."""
    return recommending.write_shard(job, shard)


@task(cache_policy=NO_CACHE)
def join_shards(job: RecommendationJob, parts: list[Path]) -> Path:
    """Join the shards' recommendations into one table."""
    return recommending.join_shards(job, parts)


@task_with_retries
def publish_recommendations(version: RegisteredVersion, table: Path, fingerprint: str) -> None:
    """Store the table with a version, and show where it is."""
    address = publishing.publish_recommendations(version, table, fingerprint)
    ui.show_text("recommendations", f"The recommendations of {version.uri} are at {address}")

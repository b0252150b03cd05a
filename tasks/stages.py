"""The stages as Prefect tasks. Each adds a name, a place in the store, and any retries.

Prefect's cache is off: it would hash a path and not the file. A stage is skipped, instead, when
its folder has the fingerprint of its inputs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from prefect import State, task
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE

from kgeflow.data.ingestion import ingestion_of
from kgeflow.data.options import IngestOptions
from kgeflow.data.report import IngestReport, describe, flaws
from kgeflow.data.sources.credentials import holding
from kgeflow.errors import DivergedError, InputError, InUseError
from kgeflow.evaluation.metrics import EvaluationReport, Tally
from kgeflow.evaluation.shards import Evaluation
from kgeflow.progress import log
from kgeflow.reporting.page import write_report
from kgeflow.settings.given import Given
from kgeflow.tasks import attempts, registry, showing
from kgeflow.tasks.assignment import Assignment, assign
from kgeflow.tasks.client import mlflow_client
from kgeflow.tasks.folders import model_folder
from kgeflow.tasks.gate import Decision, Gate
from kgeflow.tasks.notes import remember_champion
from kgeflow.training.plan import Plan
from kgeflow.training.trainer import carry_out

LONGEST_DELAY = 60


def _worth_retrying(task: object, task_run: object, state: State[Any]) -> bool:
    return not isinstance(state.data, InputError | DivergedError | InUseError)


retried = task(
    cache_policy=NO_CACHE,
    retries=2,
    retry_delay_seconds=[2, 10],
    retry_condition_fn=_worth_retrying,
)


def patience(seconds: float) -> dict[str, Any]:
    """A task's options for retrying that long, with growing pauses. Prefect takes up to 50."""
    delays: list[float] = []
    while (left := seconds - sum(delays)) > 1e-3:
        delays.append(min(left, 2 ** (1 + len(delays)), max(LONGEST_DELAY, seconds / 30)))
    return {"retries": len(delays), "retry_delay_seconds": delays or 0}


@task(cache_policy=NO_CACHE)
def ingest(
    source: str, name: str, given: Given, options: IngestOptions, credentials: str | None
) -> Assignment:
    """Read the source into a dataset that follows the champion's."""
    with holding(*_secret(credentials)), ingestion_of(source, options) as ingestion:
        assignment = assign(name, ingestion, given)
    report = IngestReport.of(assignment.dataset_path)
    showing.show_text("ingestion-report", "\n".join([describe(report), *flaws(report)]))
    return assignment


def _secret(block: str | None) -> list[str]:
    try:
        return str(cast(Secret[str], Secret.load(block)).get()).split() if block else []
    except ValueError as error:
        raise InputError(
            f"Prefect has no Secret block {block!r}. Create it, or name another."
        ) from error


@task(cache_policy=NO_CACHE)
def partition(assignment: Assignment, given: Given) -> Plan:
    """Derive the unset settings, and deal the training triples to the workers."""
    return assignment.plan(given)


@retried
def train(plan: Plan, assignment: Assignment) -> Assignment:
    """Train in worker processes, from the last checkpoint, and keep the best model."""
    planned = replace(assignment, model=model_folder(assignment.name, plan.fingerprint).name)
    planned.write_down()

    @contextmanager
    def tracked() -> Iterator[None]:
        with attempts.training(planned.name, plan.fingerprint, showing.tags_for_mlflow()) as run:
            if run:
                showing.show_link(run)
            with showing.showing_progress("training"):
                yield

    carry_out(plan, planned.model_path, resume=True, around=tracked)
    return planned


@task(cache_policy=NO_CACHE, task_run_name="evaluate-shard-{shard}")
def evaluate_shard(evaluation: Evaluation, shard: int) -> Tally:
    """Rank one shard of the test triples."""
    return evaluation.rank_shard(shard)


@task(cache_policy=NO_CACHE)
def merge_shards(evaluation: Evaluation, tallies: list[Tally]) -> EvaluationReport:
    """Add up the shards, exactly."""
    metrics = evaluation.merge(tallies)
    showing.show_metrics(metrics)
    return metrics


@retried
def publish(release: registry.Release) -> registry.Publication:
    """Log the run to MLflow and register its model."""
    with _keeping(release.model_path):
        published = registry.publish(release, showing.tags_for_mlflow())
        with mlflow_client() as client:
            showing.show_link(client.get_run(published.run_id))
    return published


@retried
def gate(entry: Gate, model: Path) -> tuple[Decision | None, bool]:
    """Make the version champion, if it is no worse than the present one."""
    with _keeping(model):
        decision, has_moved = entry.decide()
    if has_moved:
        remember_champion(entry.published.name, model)
    if decision:
        outcome = "was made champion" if decision.promoted else "did not replace the champion"
        showing.show_text("gate", f"{entry.published.uri} {outcome}. {decision.reason}")
    return decision, has_moved


@retried
def report(
    release: registry.Release, dataset: Path, published: registry.Publication, gate: Decision | None
) -> Path:
    """Write the HTML report, and add it to the MLflow run."""
    notes = {"Gate": f"{'Promoted' if gate.promoted else 'Refused'}. {gate.reason}"} if gate else {}
    page = write_report(published.uri, release.model_path, dataset, release.evaluation, notes)
    with mlflow_client() as client:
        client.log_artifact(published.run_id, str(page))
    return page


@contextmanager
def _keeping(model: Path) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.warning("Publishing failed. The model is kept in %s: a repeat will not retrain.", model)
        raise

"""A search in MLflow: one run for the search, and a run nested in it for each trial."""

from mlflow import MlflowClient
from mlflow.entities import Run

from kgeflow.io.folders import Json
from kgeflow.searching.outcome import Outcome
from kgeflow.searching.study import Study
from kgeflow.searching.trial import Trial
from kgeflow.settings.overrides import Overrides
from kgeflow.tasks.registry import tracking

PARENT_TAG = "mlflow.parentRunId"
NUMBER_TAG = "trial"
STATUSES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


def open_search(client: MlflowClient, name: str, fingerprint: str, tags: dict[str, str]) -> Run:
    """Create the search's run, or reopen it for a search that goes on."""
    return tracking.open_run(
        client, name, fingerprint, tags | {tracking.NAME_TAG: f"{name} search"}
    )


def log_trial(client: MlflowClient, search_run: str, trial: Trial, curves: Json) -> None:
    tags = {PARENT_TAG: search_run, NUMBER_TAG: str(trial.number), "state": trial.state}
    if trial.note:
        tags["note"] = trial.note
    experiment = client.get_run(search_run).info.experiment_id
    run_id = client.create_run(experiment, tags=tags, run_name=f"trial {trial.number}").info.run_id
    tracking.log_settings(client, run_id, trial.settings)
    points = [*tracking.curve_points(curves), ("trial_seconds", trial.seconds, 0)]
    if trial.validation_mrr is not None:
        points.append(("validation_mrr", trial.validation_mrr, 0))
    tracking.log_points(client, run_id, points)
    client.set_terminated(run_id, STATUSES[trial.state])


def log_outcome(
    client: MlflowClient, search_run: Run, study: Study, outcome: Outcome, given: Overrides
) -> None:
    """Log the winner and the files, and any trial that ended while MLflow was down."""
    run_id = search_run.info.run_id
    nested = client.search_runs(
        [search_run.info.experiment_id], f"tags.`{PARENT_TAG}` = '{run_id}'", max_results=50_000
    )
    logged = set()
    for run in nested:  # the newest first
        number = run.data.tags.get(NUMBER_TAG)
        if number in logged:  # from before the time limit was raised
            client.delete_run(run.info.run_id)
        logged.add(number)
    for trial in outcome.trials:
        if str(trial.number) not in logged:
            log_trial(client, run_id, trial, study.curves_of(trial.number))
    tracking.log_settings(client, run_id, given)
    best = ("best_validation_mrr", outcome.best.validation_mrr or 0.0, len(outcome.trials))
    tracking.log_points(client, run_id, [best])
    client.set_tag(run_id, "best_trial", outcome.best.number)
    for file in (outcome.config, outcome.report):
        client.log_artifact(run_id, str(file))
    tracking.end_run(client, search_run)

"""A search as Prefect tasks: one for each shard of its trials, and one that writes its outcome."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from kgeflow.io.folders import Json
from kgeflow.runtime.progress import log
from kgeflow.searching import running
from kgeflow.searching.job import Search, SearchJob, start_search
from kgeflow.searching.outcome import Outcome, write_outcome
from kgeflow.searching.study import Study
from kgeflow.searching.trial import Trial
from kgeflow.tasks import ui
from kgeflow.tasks.registry import trials
from kgeflow.tasks.registry.client import mlflow_client, suppress_outage
from kgeflow.tasks.runners import shard_runner
from kgeflow.tasks.store.paths import search_folder

OUTAGE_WARNING = "The search is kept. Repeat it to log its trials: it will not train them again."


def run_search(search: Search, name: str) -> Outcome:
    """Run the trials that a search still lacks. If MLflow is down, it goes on without."""
    folder = search_folder(name, search.fingerprint)
    is_remote = "cluster.scheduler" in search.overrides
    with (
        shard_runner(search.overrides) as runner,
        start_search(search, folder, runner.cores, is_remote) as job,
    ):
        run_id = None
        with suppress_outage(), mlflow_client() as client:
            run = trials.open_search(client, name, search.fingerprint, ui.flow_run_tags())
            ui.show_mlflow_link(run)
            run_id = run.info.run_id
        log.info("Searching %s, with %d trial(s) at a time", ", ".join(job.space), job.shards)
        with running.show_progress(job):
            runner.run(run_trials, job, run_id=run_id)
        return end_search(search, folder, name)


@task(cache_policy=NO_CACHE, task_run_name="run-trials-{shard}")
def run_trials(job: SearchJob, shard: int, run_id: str | None) -> None:
    """Run trial after trial, and log each under the search's MLflow run."""

    def log_trial(trial: Trial, curves: Json) -> None:
        nonlocal run_id
        search_run, run_id = run_id, None  # after an outage, no further trial waits for MLflow
        if search_run:
            with suppress_outage(), mlflow_client() as client:
                trials.log_trial(client, search_run, trial, curves)
                run_id = search_run

    running.run_shard(job, shard, log_trial)


@task(cache_policy=NO_CACHE)
def end_search(search: Search, folder: Path, name: str) -> Outcome:
    """Write the winner's settings and the report, and add them to the search's MLflow run."""
    outcome = write_outcome(search, folder, name)
    ui.show_text("winner", outcome.config.read_text(encoding="utf-8").strip())
    with suppress_outage(OUTAGE_WARNING), mlflow_client() as client:
        run = trials.open_search(client, name, search.fingerprint, ui.flow_run_tags())
        study = Study(folder, search.space, search.options.strategy)
        trials.log_outcome(client, run, study, outcome, search.overrides)
    return outcome

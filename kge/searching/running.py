"""Running one shard of a search: trial after trial, on the same worker processes."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kgeflow.data.dataset import Dataset
from kgeflow.errors import InputError, TrainingError
from kgeflow.io.atomic import scratch_dir
from kgeflow.io.folders import Json
from kgeflow.runtime.machine import limit_memory, usable_memory
from kgeflow.runtime.progress import Progress, Ticker, log
from kgeflow.searching.job import SearchJob
from kgeflow.searching.pruning import OutOfTimeError, Pruning
from kgeflow.searching.space import count_points
from kgeflow.searching.study import StartedTrial, Study
from kgeflow.searching.trial import Ending, Trial
from kgeflow.training.buckets.executor import local_executor
from kgeflow.training.checkpoint import CheckpointManager
from kgeflow.training.local.processes import WorkerPool
from kgeflow.training.planning.plan import TrainingPlan
from kgeflow.training.planning.resources import check_resources
from kgeflow.training.trials import TrialRunner, plan_trial

VALIDATIONS = 4  # in each trial
SECONDS_BETWEEN_COUNTS = 5


class Attempt(NamedTuple):
    """How far a shard got with a trial."""

    trial: Trial
    curves: Json
    is_over: bool = True  # or else it can go on from its checkpoint


def run_shard(job: SearchJob, shard: int, on_trial: Callable[[Trial, Json], None]) -> None:
    """Run trials until the search has had enough. `on_trial` gets each one, with its curves."""
    settings = job.settings_by_shard[shard]
    study = Study(job.folder, job.space, job.options.strategy)
    if not job.is_out_of_time:
        study.requeue_unfinished(shard)
    dataset = Dataset.open(job.dataset).without_test()
    memory = usable_memory(settings.get("train.memory_gb")) // job.memory_shares
    with WorkerPool() as pool, limit_memory(memory):
        while started := study.start_trial(shard, _limit(job), settings.get("train.seed", 0)):
            attempt = _repeat(started, study) or _train(job, shard, started, dataset, pool)
            study.record(started, attempt.trial, attempt.curves, job.seconds)
            if attempt.is_over:
                study.end_trial(started, attempt.trial)
            log.info("%s", attempt.trial.summary)
            on_trial(attempt.trial, attempt.curves)
            job.stop_if_cancelled()


@contextmanager
def show_progress(job: SearchJob) -> Iterator[None]:
    """Count the trials that the shards end, in whichever process, until the block ends."""
    study = Study(job.folder, job.space, job.options.strategy)
    limit = _limit(job)
    total = None if math.isinf(limit) else int(limit)
    seconds = 60 * (job.options.minutes or math.inf) - job.seconds
    counted = len(study.trials())

    def count() -> None:
        nonlocal counted
        if (ended := len(study.trials())) > counted:
            counted = ended
            progress.reach(ended)

    with Progress("search", total, "trials", counted, max_seconds=seconds) as progress:
        ticker = Ticker(count, SECONDS_BETWEEN_COUNTS)
        try:
            yield
        finally:
            ticker.stop()
        count()


def _limit(job: SearchJob) -> float:
    """How many trials there may be in all. However little the time, there is one."""
    return 1 if job.is_out_of_time else job.options.max_trials(count_points(job.space))


def _repeat(started: StartedTrial, study: Study) -> Attempt | None:
    """The result of an earlier trial with the same settings, which a few choices make likely."""
    for earlier in study.trials():
        if earlier.settings == started.settings and earlier.state != "failed":
            note = f"It repeats trial {earlier.number}, and was not trained."
            trial = replace(earlier, number=started.number, seconds=0.0, note=note)
            return Attempt(trial, study.curves_of(earlier.number))
    return None


def _train(
    job: SearchJob, shard: int, started: StartedTrial, dataset: Dataset, pool: WorkerPool
) -> Attempt:
    began = time.monotonic()
    target = job.folder / f"trial-{started.number}"
    pruning = Pruning(job, started)
    checkpoints = CheckpointManager(target)

    def attempt(state: Ending, note: str | None = None) -> Attempt:
        mrr = None if state == "failed" else pruning.state.best_mrr
        trial = Trial(started.number, started.settings, mrr, state, time.monotonic() - began, note)
        return Attempt(trial, pruning.state.curves)

    def stopped(why: str) -> Attempt:
        return attempt("pruned", f"It was stopped at {pruning.share:.0%} of its length: {why}.")

    try:
        plan = _plan(job, shard, started, dataset, target)
        _resume(checkpoints, plan)
        with scratch_dir(target) as folder:
            runner = TrialRunner(folder, checkpoints, partial(local_executor, pool=pool), [pruning])
            was_pruned = runner.run(plan).was_stopped
        ended = stopped("most complete trials were better") if was_pruned else attempt("complete")
    except OutOfTimeError:
        return stopped("the search ran out of time")._replace(is_over=False)
    except (InputError, TrainingError, MemoryError) as error:
        job.stop_if_cancelled()  # the same signal may have ended its workers
        ended = attempt("failed", " ".join(str(error).split()) or repr(error))
    shutil.rmtree(checkpoints.path, ignore_errors=True)
    return ended


def _plan(
    job: SearchJob, shard: int, started: StartedTrial, dataset: Dataset, target: Path
) -> TrainingPlan:
    """Plan a trial, and refuse one that does not fit."""
    layers = [job.settings_by_shard[shard], started.settings]
    plan = plan_trial(dataset, *layers, validations=VALIDATIONS)
    asks_for_buckets = any(key.startswith("train.buckets") for key in started.settings)
    if plan.settings.train.is_bucketed and not (job.allows_disk or asks_for_buckets):
        plan = plan_trial(dataset, *layers, {"train.tables": "host"}, validations=VALIDATIONS)
    check_resources(plan, target, reusable_disk=0)
    return plan


def _resume(checkpoints: CheckpointManager, plan: TrainingPlan) -> None:
    """Go on from the trial's newest whole checkpoint, unless this machine plans it otherwise."""
    for checkpoint in checkpoints.found:
        with suppress(InputError):
            if checkpoint.record.fingerprint == plan.fingerprint:
                checkpoint.verify()
                checkpoints.latest = checkpoint
                log.info(
                    "Resuming from step %s: %s",
                    f"{sum(checkpoint.record.steps):,}",
                    checkpoint.path,
                )
                return

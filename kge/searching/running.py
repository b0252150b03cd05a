"""Running one shard of a search: trial after trial, on the same worker processes."""

import shutil
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from kgeflow.data.dataset import Dataset
from kgeflow.errors import InputError, TrainingError
from kgeflow.evaluation.metrics import Metrics
from kgeflow.io.atomic import scratch_dir
from kgeflow.io.folders import Json
from kgeflow.runtime.machine import limit_memory, usable_memory
from kgeflow.runtime.progress import log
from kgeflow.searching.job import SearchJob
from kgeflow.searching.space import count_points
from kgeflow.searching.study import StartedTrial, Study
from kgeflow.searching.trial import Trial
from kgeflow.training.buckets.executor import local_executor
from kgeflow.training.callbacks import TrainerCallback
from kgeflow.training.checkpoint import CheckpointManager
from kgeflow.training.local.processes import WorkerPool
from kgeflow.training.planning.plan import TrainingPlan
from kgeflow.training.planning.resources import check_resources
from kgeflow.training.state import TrainerState
from kgeflow.training.trainer import Trainer
from kgeflow.training.trials import TrialRunner, plan_trial

VALIDATIONS = 4  # in each trial
SECONDS_BETWEEN_LINES = 30
STEPS_BETWEEN_CLOCKS = 200


def run_shard(job: SearchJob, shard: int, on_trial: Callable[[Trial, Json], None]) -> None:
    """Run trials until the search has had enough. `on_trial` gets each one, with its curves."""
    settings = job.settings_by_shard[shard]
    study = Study(job.folder, job.space, job.options.strategy)
    study.requeue_unfinished(shard)
    dataset = Dataset.open(job.dataset).without_test()
    memory = usable_memory(settings.get("train.memory_gb")) // job.memory_shares
    with WorkerPool() as pool, limit_memory(memory):
        while started := study.start_trial(shard, _limit(job), settings.get("train.seed", 0)):
            trial, curves = _repeat(started, study) or _train(job, shard, started, dataset, pool)
            study.end_trial(started, trial, curves, job.seconds)
            log.info("%s", trial.summary)
            on_trial(trial, curves)
            _stop_if_cancelled(job)


class Pruning(TrainerCallback):
    """Stops a trial that is hopeless, or whose search has run out of time or was cancelled."""

    def __init__(self, job: SearchJob, trial: StartedTrial) -> None:
        self.reason: str | None = None
        self._job = job
        self._trial = trial
        self._logged_at = time.monotonic()

    def next_pause(self, trainer: Trainer) -> int | None:
        """With a time limit, look at the clock often enough."""
        return trainer.step + STEPS_BETWEEN_CLOCKS if self._job.options.minutes else None

    def on_progress(self, trainer: Trainer) -> None:
        _stop_if_cancelled(self._job)
        if time.monotonic() > self._logged_at + SECONDS_BETWEEN_LINES:
            self._logged_at = time.monotonic()
            share = trainer.step / trainer.total_steps
            log.info(
                "Trial %d is %.0f%% done: %s",
                self._trial.number,
                100 * share,
                trainer.state.summary,
            )

    def on_round_end(self, trainer: Trainer) -> None:
        if self._job.is_out_of_time:
            self._stop(trainer, "the search ran out of time")

    def on_validation_end(self, trainer: Trainer, metrics: Metrics) -> None:
        mrrs = [point["mrr"] for point in trainer.state.validation_curve]
        if not self.reason and self._trial.is_hopeless(mrrs):
            self._stop(trainer, "most complete trials were better by then")

    def _stop(self, trainer: Trainer, why: str) -> None:
        share = trainer.step / max(1, trainer.total_steps)
        self.reason = f"It was stopped at {share:.0%} of its length, since {why}."
        trainer.request_stop()


def _limit(job: SearchJob) -> float:
    """How many trials there may be in all. However little the time, there is one."""
    if job.is_out_of_time:
        return 1
    return job.options.trials or count_points(job.space)


def _repeat(started: StartedTrial, study: Study) -> tuple[Trial, Json] | None:
    """The result of an earlier trial with the same settings, which a few choices make likely."""
    for earlier in study.trials():
        if earlier.settings == started.settings:
            note = f"It repeats trial {earlier.number}, and was not trained."
            trial = replace(earlier, number=started.number, seconds=0.0, note=note)
            curves = study.curves_of(earlier.number)
            for count in range(len(curves["validation"])):
                started.is_hopeless([point["mrr"] for point in curves["validation"][: count + 1]])
            return trial, curves
    return None


def _train(
    job: SearchJob, shard: int, started: StartedTrial, dataset: Dataset, pool: WorkerPool
) -> tuple[Trial, Json]:
    began = time.monotonic()
    target = job.folder / f"trial-{started.number}"
    pruning = Pruning(job, started)
    checkpoints = CheckpointManager(target)
    trial = Trial(started.number, started.settings, None, "failed", 0.0)
    state = TrainerState()
    try:
        plan = _plan(job, shard, started, dataset, target)
        _resume(checkpoints, plan)
        with scratch_dir(target) as folder:
            executor = partial(local_executor, pool=pool)
            mrr, state, was_stopped = TrialRunner(folder, checkpoints, executor, [pruning]).run(
                plan
            )
        trial = replace(trial, validation_mrr=mrr, state="complete")
        if was_stopped:
            trial = replace(trial, state="pruned", note=pruning.reason)
    except (InputError, TrainingError, MemoryError) as error:
        _stop_if_cancelled(job)  # the same signal may have ended its workers
        trial = replace(trial, note=" ".join(str(error).split()) or repr(error))
    shutil.rmtree(checkpoints.path, ignore_errors=True)
    return replace(trial, seconds=time.monotonic() - began), state.curves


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


def _stop_if_cancelled(job: SearchJob) -> None:
    if not job.marker.exists():
        raise CancelledError

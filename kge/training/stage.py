"""The train stage: plan a run, skip or resume it, tune it, fit it, and write the model's folder."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from kgeflow.data.dataset import Dataset
from kgeflow.display import ShownAsFacts
from kgeflow.distributed.env import DistributedEnv
from kgeflow.errors import DivergedError, InputError, WriteError, excerpt
from kgeflow.indexing.stage import index_if_wanted
from kgeflow.io.atomic import atomic_dir, output_lock, remove_temp_dirs
from kgeflow.io.folders import Json, PathLike, absolute
from kgeflow.loading import model_folder
from kgeflow.models.folder import MODEL, StoredModel, read_history
from kgeflow.runtime.machine import limit_memory, usable_memory
from kgeflow.runtime.processes import raise_on_sigterm
from kgeflow.runtime.progress import log
from kgeflow.settings.hardware import shard_over_ranks
from kgeflow.settings.overrides import Overrides, merge_overrides
from kgeflow.settings.recipes import recipe_settings
from kgeflow.training.buckets.executor import local_executor
from kgeflow.training.callbacks import ProgressBar, TrainerCallback, train_hooks
from kgeflow.training.checkpoint import CheckpointManager
from kgeflow.training.executor import ExecutorFactory
from kgeflow.training.local.processes import WorkerPool
from kgeflow.training.planning.plan import TrainingPlan, plan_run
from kgeflow.training.planning.resources import check_resources
from kgeflow.training.planning.resume import plan_resume, unfinished_run, with_warm_start
from kgeflow.training.saving import save_graph, save_manifest
from kgeflow.training.sharded.launch import launch_on_hosts
from kgeflow.training.trainer import StopReason, Trainer
from kgeflow.training.trials import TrialRunner
from kgeflow.training.tuning import tune
from kgeflow.training.watching import Callback, UserCallback, curves_by_step

if TYPE_CHECKING:
    import pandas as pd


HISTORY_COLUMNS = ["step", "loss", "mrr", "mr", "hits_at_1", "hits_at_3", "hits_at_10"]


class WorkerReport(TypedDict):
    """One worker's speed, and how long it waited for the others between rounds."""

    device: str
    triples_per_second: float
    waiting_seconds: float


@dataclass(frozen=True)
class TrainReport(ShownAsFacts):
    """What `train` did, and where the model is.

    Attributes:
        path: The model's folder.
        steps: The batches that it was trained on, over all workers.
        seconds: The time in training steps, without start-up or validation.
        triples_per_second: The speed over those seconds.
        resumed_from_step: The step of the checkpoint that the run went on from, or 0.
        wall_seconds: The time of the whole stage, with its trials and any work before a resume.
        validation_seconds: The time in validation.
        phase_seconds: The time in each phase of a step, summed over the workers.
        stopped_by: Why training ended: `length`, `patience`, `max_seconds` or `callback`.
        best_step: The step whose embeddings the model holds.
        validation_mrr: The MRR at that step on a sample of the validation split, if any was ranked.
        workers: Each worker's `device`, `triples_per_second` and `waiting_seconds`.
        warm_start: The folder of the model that training began from, if there was one.
        contaminated: Whether that model may have trained on held-out triples, which would make
            this one's metrics too good.
        curves: The rows of `history`, as plain data. A row lacks what was not measured at its step.
    """

    path: Path
    steps: int
    seconds: float
    triples_per_second: float
    resumed_from_step: int
    wall_seconds: float
    validation_seconds: float
    phase_seconds: dict[str, float]
    stopped_by: StopReason
    best_step: int
    validation_mrr: float | None
    workers: list[WorkerReport] = field(default_factory=list)
    warm_start: str | None = None
    contaminated: bool = False
    curves: list[Json] = field(default_factory=list, repr=False)

    @property
    def history(self) -> "pd.DataFrame":
        """The curves, with the columns `step` and `loss`, and the validation metrics from `mrr` to
        `hits_at_10`. What was not measured at a step is NaN."""
        import pandas as pd

        return pd.DataFrame(self.curves, columns=HISTORY_COLUMNS)


def train(
    dataset: PathLike,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    recipe: str | None = None,
    resume: bool = False,
    warm_start: PathLike | None = None,
    distributed: bool = False,
    callbacks: Sequence[Callback] = (),
) -> TrainReport:
    """Train embeddings on a dataset, and write the model that did best on validation.

    If `out` was trained on the same triples with the same settings, it is left as it is.

    Args:
        dataset: A folder that `ingest` wrote.
        out: The model's folder. Its checkpoints go in a folder beside it.
        settings: Dotted or nested keys, as in `{"model.name": "RotatE", "train": {"epochs": 5}}`.
            Those that you leave out are derived from the graph.
        recipe: The name of a set of settings to start from. `settings` overrides it.
        resume: Go on from the last checkpoint of `out`, if there is one. The settings that you
            leave out are then the checkpoint's, and a greater length trains the model further.
        warm_start: A model folder or a `models:/` URI, whose embeddings to begin from, matched by
            label. The run is then shorter.
        distributed: Let the processes that torchrun has started train one model together.
        callbacks: Instances of `Callback`, which see the loss and each validation, and can stop the
            run. A model that one has stopped is unfinished, so a repeat trains again.
    """
    overrides = merge_overrides(recipe_settings(recipe), settings)
    watching = _wrap_callbacks(callbacks, overrides)
    target = absolute(out)
    warm_start = warm_start and model_folder(warm_start, prefer_original=True)
    env = DistributedEnv.detect() if distributed else None
    if env is None:
        report = train_from_plan(
            plan_run(Dataset.open(dataset), overrides, warm_start), target, resume, watching
        )
        index_if_wanted(target, overrides)
        return report

    from kgeflow.training.sharded.executor import train_as_rank  # torch is slow to import

    def train_on_rank_0(opened: Dataset, executor: ExecutorFactory) -> TrainReport:
        sharded = shard_over_ranks(env.size, merge_overrides(overrides, {"cluster.hosts": None}))
        plan = plan_run(opened, sharded, warm_start)
        # torchrun restarts a command as it was, without --resume.
        is_restart = unfinished_run(CheckpointManager(target), plan) == plan.fingerprint
        return train_from_plan(plan, target, resume or is_restart, watching, executor)

    return train_as_rank(env, dataset, train_on_rank_0)


def _wrap_callbacks(callbacks: Sequence[Callback], overrides: Overrides) -> list[UserCallback]:
    if not (isinstance(callbacks, Sequence) and all(isinstance(c, Callback) for c in callbacks)):
        raise InputError(
            f"The callbacks cannot be {excerpt(callbacks)}. Give a list of instances of "
            "kgeflow.Callback."
        )
    if callbacks and overrides.get("cluster.hosts"):
        raise InputError(
            "Callbacks cannot watch a training on cluster.hosts. Start your script with torchrun, "
            "and give distributed=True."
        )
    return list(map(UserCallback, callbacks))


def train_from_plan(
    plan: TrainingPlan,
    target: Path,
    resume: bool,
    callbacks: Sequence[TrainerCallback] = (),
    executor: ExecutorFactory | None = None,
) -> TrainReport:
    """Make `target` hold the plan's model. By default, workers on this machine train it."""
    # Checked before the lock too, so that any number of runs can reuse a model.
    if _is_up_to_date(plan, target):
        may_go_further = resume and plan.has_derived_length
        if not (may_go_further and unfinished_run(CheckpointManager(target), plan)):
            return _reuse(target, resume)

    if plan.settings.cluster.hosts and not executor:  # rank 0 comes here again, with its executor
        with raise_on_sigterm(), train_hooks(callbacks, plan):
            launch_on_hosts(plan, target, resume)
        return _read_report(target)

    with raise_on_sigterm(), output_lock(MODEL, target):
        checkpoints = CheckpointManager(target)
        remove_temp_dirs(checkpoints.path)
        if resume:
            plan = plan_resume(plan, checkpoints, _stored_fingerprint(target))
        elif checkpoints.earlier and not checkpoints.earlier.record.is_finished:
            log.warning("Starting anew. With --resume, %s would go on", checkpoints.earlier.path)
        if _is_up_to_date(plan, target):
            return _reuse(target, resume)

        plan = with_warm_start(plan)
        check_resources(plan, target, reusable_disk=checkpoints.size if checkpoints.latest else 0)
        memory = limit_memory(usable_memory(plan.settings.train.memory_gb))
        with memory, train_hooks(callbacks, plan), atomic_dir(MODEL, target) as folder:
            watching = [ProgressBar(), *callbacks]
            with WorkerPool() as pool:
                executor = executor or partial(local_executor, pool=pool)
                _train_into(folder, plan, checkpoints, executor, watching)
        checkpoints.keep_only_latest()
        return _read_report(target)


def _train_into(
    folder: Path,
    plan: TrainingPlan,
    checkpoints: CheckpointManager,
    executor: ExecutorFactory,
    callbacks: Sequence[TrainerCallback],
) -> None:
    """Run the trials and then the main fit, and leave a whole model in `folder`."""
    checkpoints.start_clock()
    trials: list[Json] = []
    if latest := checkpoints.latest:
        log.info("Resuming from %s: %s", latest.record.position, latest.path)
        trials += latest.record.trials

    if plan.known_false:
        log.info("%s", plan.known_false.summary)
    runner = TrialRunner(folder, checkpoints, executor, callbacks)
    with _logging_last_checkpoint(checkpoints):
        tuned = tune(plan, trials, run_trial=lambda trial: runner.run(trial, plan, trials).mrr)
        _log_start(tuned)
        save_graph(folder, tuned)
        trainer = Trainer(tuned, folder, checkpoints, executor, callbacks, trials)
        trainer.fit()
    if trainer.stopped_by == "max_seconds" and trainer.step == trainer.first_step:
        log.warning("No step was added: train.max_seconds counts the earlier training too")

    history = trainer.state.curves | {"trials": trials}
    save_manifest(folder, tuned, history, _report(trainer, checkpoints.wall_seconds))


@contextmanager
def _logging_last_checkpoint(checkpoints: CheckpointManager) -> Iterator[None]:
    """If the block fails or is interrupted, tell the user that the work is not lost."""
    try:
        yield
    except BaseException as error:
        if checkpoints.latest and not isinstance(error, DivergedError | WriteError):
            log.info("It can be resumed from %s", checkpoints.latest.record.position)
        raise


def _log_start(plan: TrainingPlan) -> None:
    settings = plan.settings
    log.info(
        "Training %s, %d floats per entity, on %s triples with %d worker(s) on %s",
        settings.model.name,
        settings.model.dim,
        f"{plan.dataset.sizes['train']:,}",
        settings.train.workers,
        settings.train.device,
    )
    if settings.train.is_bucketed:
        held, buckets = settings.train.buckets_in_memory, settings.train.buckets
        log.info("The entity table is on disk, with %d of its %d buckets in memory", held, buckets)
    if settings.target.relations and plan.dataset.sizes["valid"] and not plan.graph.valid_triples:
        log.warning(
            "No validation triple has one of target.relations, so nothing is validated. "
            "--held-out 0.05 splits the source anew."
        )


def _report(trainer: Trainer, wall_seconds: float) -> Json:
    """A `TrainReport` as model.json stores it, without the path."""
    state = trainer.state
    source = trainer.plan.warm_start
    seconds = state.training_seconds
    totals = trainer.status.totals
    workers = [
        WorkerReport(
            device=trainer.plan.settings.train.device_of(index),
            triples_per_second=own.triples / seconds if own.triples else 0.0,
            waiting_seconds=max(0.0, seconds - sum(own.phase_seconds.values())),
        )
        for index, own in enumerate(trainer.status.totals_by_worker)
    ]
    return {
        "steps": totals.steps,
        "seconds": seconds,
        "triples_per_second": totals.triples / seconds if totals.triples else 0.0,
        "resumed_from_step": trainer.first_step,
        "wall_seconds": wall_seconds,
        "validation_seconds": state.validation_seconds,
        "phase_seconds": totals.phase_seconds,
        "stopped_by": trainer.stopped_by,
        "best_step": trainer.kept_step,
        "validation_mrr": state.best_mrr,
        "workers": workers,
        "warm_start": source and str(source.model.path),
        "contaminated": bool(source and source.contamination),
    }


def _is_up_to_date(plan: TrainingPlan, folder: Path) -> bool:
    """Whether `folder` holds the plan's model, whole. The tables are read only if it claims to."""
    with suppress(InputError):
        manifest = MODEL.read_manifest(folder)
        if manifest.get("report", {}).get("stopped_by") != "callback":
            return manifest.get("fingerprint") == plan.fingerprint == _stored_fingerprint(folder)
    return False


def _stored_fingerprint(folder: Path) -> str | None:
    """The fingerprint of the model in `folder`, or None if there is no whole model."""
    with suppress(InputError):
        return StoredModel.open(folder).manifest.get("fingerprint")
    return None


def _reuse(target: Path, resume: bool) -> TrainReport:
    log.info("%s was trained on these triples with these settings already", target)
    report = _read_report(target)
    return replace(report, resumed_from_step=report.steps) if resume else report


def _read_report(target: Path) -> TrainReport:
    curves = curves_by_step(read_history(target))
    return TrainReport(path=target, curves=curves, **MODEL.read_manifest(target)["report"])

"""Resuming: which checkpoint a run goes on from, and with what settings."""

from contextlib import suppress
from dataclasses import replace

from kgeflow.devices.discovery import resolve_devices
from kgeflow.errors import InputError
from kgeflow.io.folders import fingerprint_of
from kgeflow.runtime.progress import log
from kgeflow.settings.fingerprint import OPERATIONAL, hashed_settings, with_later_settings
from kgeflow.settings.overrides import LENGTHS, Overrides, merge_overrides
from kgeflow.settings.schema import NOT_FOR_TRAINING, TrainSettings
from kgeflow.training.checkpoint import Checkpoint, CheckpointManager, RunRecord
from kgeflow.training.planning.plan import TrainingPlan, plan_training
from kgeflow.training.planning.schedule import steps_by_worker
from kgeflow.training.planning.warm_start import WarmStartSource

LIMITS = (*LENGTHS, "train.max_seconds", "train.patience")
TABLES = ("train.tables", "train.buckets", "train.buckets_in_memory")
PLACEMENT = ("train.device", "train.backend", "train.staleness", *TABLES)
# The settings that a resumed run may change.
CHANGEABLE = (*LIMITS, *PLACEMENT, "train.sync_interval", "train.threads", *OPERATIONAL)
# These follow the hardware or the release, and trials can be compared only if they stay the same.
KEPT_DURING_TRIALS = (
    "train.device",
    "train.workers",
    "train.trials",
    "train.batch_size",
    "negatives.sampler",
)
START_ANEW = "leave out --resume to start anew"


def plan_resume(
    asked: TrainingPlan, checkpoints: CheckpointManager, stored_fingerprint: str | None
) -> TrainingPlan:
    """Choose the checkpoint to go on from, make it `checkpoints.latest`, and return its plan.

    With no checkpoint the plan is `asked`, unless that would replace another model, whose
    fingerprint is `stored_fingerprint`.
    """
    checkpoints.latest = _choose_checkpoint(checkpoints, asked)
    if checkpoints.latest:
        plan, record = _resumed_plan(checkpoints.latest.record, asked)
        checkpoints.latest = replace(checkpoints.latest, record=record)
        return plan
    if stored_fingerprint not in (None, asked.fingerprint):
        raise InputError(
            f"Cannot resume: {checkpoints.path} has no checkpoint, and the model beside it was "
            f"trained with other settings or triples. Restore the checkpoint, or {START_ANEW}."
        )
    return asked


def unfinished_run(checkpoints: CheckpointManager, asked: TrainingPlan) -> str | None:
    """The newest checkpoint's fingerprint, if its run is unfinished and `asked` can resume it."""
    if not checkpoints.found:
        return None
    newest = checkpoints.found[0].record
    return None if newest.is_finished or _conflicts(newest, asked) else newest.fingerprint


def can_resume_here(checkpoints: CheckpointManager, asked: TrainingPlan) -> bool:
    """Whether the newest checkpoint fits `asked`, and has the devices and workers that it would."""
    if not checkpoints.found:
        return False
    record = checkpoints.found[0].record
    saved = _saved_settings(record)
    here = asked.settings.flat()
    is_alike = all(saved[key] == here[key] for key in ("train.device", "train.workers"))
    return is_alike and not _conflicts(record, asked)


def with_warm_start(plan: TrainingPlan) -> TrainingPlan:
    """Reopen the source of a resumed warm start, since the new model lists what it trained on."""
    if plan.warm_start or not plan.lineage:
        return plan
    with suppress(InputError):
        source = WarmStartSource.open(plan.lineage["parent"], plan.dataset)
        if source.digest == plan.lineage["parent_digest"]:
            return replace(plan, warm_start=source)
    raise InputError(
        f"Cannot resume: the model that the run started from is no longer at "
        f"{plan.lineage['parent']}. Give that model as --warm-start, or {START_ANEW}."
    )


def _choose_checkpoint(checkpoints: CheckpointManager, asked: TrainingPlan) -> Checkpoint | None:
    """The furthest undamaged checkpoint of the newest run that `asked` can go on with."""
    usable = [each for each in checkpoints.found if not _conflicts(each.record, asked)]
    if checkpoints.found and not usable:
        newest = checkpoints.found[0]
        raise InputError(
            f"Cannot resume from {newest.path}: {'; '.join(_conflicts(newest.record, asked))}. "
            f"Give what it was trained with, or {START_ANEW}."
        )

    def preference(checkpoint: Checkpoint) -> tuple[object, ...]:
        """Not simply the newest: after a forgotten --resume, an older one is further on."""
        is_newest_run = checkpoint.record.fingerprint == usable[0].record.fingerprint
        return is_newest_run, checkpoint.record.progress

    errors = list(checkpoints.errors)
    for candidate in sorted(usable, key=preference, reverse=True):
        try:
            candidate.verify()
        except InputError as error:
            errors.append(error)
            continue
        for problem in errors:
            log.warning("%s That checkpoint is passed over.", problem)
        return candidate
    if errors:
        raise InputError(
            f"{errors[0]} No other checkpoint is whole. Restore it, or delete {checkpoints.path} "
            "to start anew."
        )
    return None


def _resumed_plan(record: RunRecord, asked: TrainingPlan) -> tuple[TrainingPlan, RunRecord]:
    """The checkpoint's settings with the changes that `asked` gives, and its record to match."""
    saved = _saved_settings(record)
    changes = _changes(record, asked)
    saved_devices = saved["train.device"].split(",")
    saved_buckets = {key: saved[f"train.{key}"] for key in ("buckets", "buckets_in_memory")}
    if record.trial is not None:  # the trials depend on which settings were given
        saved = record.overrides | {key: saved[key] for key in KEPT_DURING_TRIALS}
    # The old device may be gone, and what suited it may not suit the new one.
    if "train.device" in changes and resolve_devices(changes["train.device"]) != saved_devices:
        saved = merge_overrides(saved, {key: asked.overrides.get(key) for key in PLACEMENT})
    # These choose the place anew. On disk, changing one bucket setting keeps the other.
    moves = {"train.tables", "train.memory_gb", *(TABLES if saved_buckets["buckets"] == 1 else ())}
    if not changes.keys().isdisjoint(moves) and not asked.settings.train.is_sharded:
        saved = merge_overrides(saved, {key: asked.overrides.get(key) for key in TABLES})
    if not changes.keys().isdisjoint(LENGTHS):  # a given length is run in full
        limits = {key: asked.overrides[key] for key in LIMITS if key in asked.overrides}
        changes |= {"train.patience": 0, "train.max_seconds": None} | limits
    if changes.get("train.max_seconds"):
        changes["train.trials"] = 0

    unchanged = plan_training(asked.dataset, saved, is_warm=bool(record.lineage))
    plan = plan_training(asked.dataset, saved, changes, is_warm=bool(record.lineage))
    before = plan.settings.train.model_copy(update=saved_buckets)
    has_other_buckets = before != plan.settings.train
    if has_other_buckets and before.epochs and record.trial is None:
        record = record.with_steps(_steps_at_same_epoch(record.steps, before, plan))
    length = sum(steps_by_worker(plan.settings.train, plan.partition.sizes))
    if record.trial is None and length < sum(record.steps):
        raise InputError(
            f"Cannot resume from {record.position}: the length is {length:,} steps. "
            f"Raise train.steps or train.epochs, or {START_ANEW}."
        )

    fingerprint = record.fingerprint
    if has_other_buckets or hashed_settings(plan.settings) != hashed_settings(unchanged.settings):
        # This is not the model that the new settings would give from the start.
        fingerprint = fingerprint_of([fingerprint, record.progress, hashed_settings(plan.settings)])
    plan = replace(plan, fingerprint=fingerprint, warm_start=asked.warm_start)
    return replace(plan, lineage=record.lineage), record


def _steps_at_same_epoch(steps: list[int], before: TrainSettings, plan: TrainingPlan) -> list[int]:
    """Count each worker's steps anew, since the buckets decide how many an epoch has."""
    now = plan.settings.train
    return [
        done
        * now.steps_per_epoch(size, workers=1)
        // max(1, before.steps_per_epoch(size, workers=1))
        for done, size in zip(steps, plan.partition.sizes, strict=True)
    ]


def _conflicts(record: RunRecord, asked: TrainingPlan) -> list[str]:
    """The reasons why `asked` cannot go on from the checkpoint."""
    if record.dataset_digest != asked.dataset.digest:
        return [
            f"it was trained on another dataset, whose digest starts {record.dataset_digest[:12]}, "
            f"and that of {asked.dataset.path} starts {asked.dataset.digest[:12]}"
        ]
    source = asked.warm_start
    if source and source.digest != (record.lineage or {}).get("parent_digest"):
        return [f"it did not start from the model that is at {source.model.path}"]
    saved = _saved_settings(record)
    was_sharded = saved.get("train.tables") == "sharded"
    if was_sharded != asked.settings.train.is_sharded:
        ranks = f"under torchrun, by {saved['train.workers']} ranks"
        return [f"it was trained {ranks if was_sharded else 'without torchrun'}"]
    return [
        f"its {key} is {saved.get(key)}, not {value}"
        for key, value in _changes(record, asked).items()
        if key not in CHANGEABLE
    ]


def _changes(record: RunRecord, asked: TrainingPlan) -> Overrides:
    """The training settings that `asked` gives and the checkpoint has otherwise."""
    saved = _saved_settings(record)
    return {
        key: value
        for key, value in asked.overrides.items()
        if key.partition(".")[0] not in NOT_FOR_TRAINING
        and value != saved.get(key)
        and (value != "auto" or key in CHANGEABLE)
    }


def _saved_settings(record: RunRecord) -> Overrides:
    saved = with_later_settings(record.settings)
    return {key: value for key, value in saved.items() if value is not None}

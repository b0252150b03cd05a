"""Checking that a training fits the machine's memory, GPUs and disk, and suggesting what would."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from kgeflow.data.dataset import Dataset
from kgeflow.devices.discovery import gpu_memory, is_available
from kgeflow.display import ShownAsFacts
from kgeflow.errors import InputError
from kgeflow.io.folders import Json, PathLike, absolute
from kgeflow.runtime.machine import free_disk
from kgeflow.runtime.progress import format_bytes, log
from kgeflow.settings.overrides import Overrides, format_overrides, merge_overrides
from kgeflow.settings.recipes import recipe_settings
from kgeflow.training.planning.memory import SAFE_SHARE, MemoryEstimate
from kgeflow.training.planning.plan import TrainingPlan, plan_training
from kgeflow.training.planning.timing import estimate_seconds

MIN_SAVING = 0.1  # of the need, for a setting to be worth suggesting
SAVINGS: list[Overrides] = [
    {"train.optimizer": "row_adagrad"},
    {"negatives.mask_known": False, "loss.subsampling": False},
    {"train.checkpoint_seconds": 0},
]
SAVINGS_ON_ONE_MACHINE: list[Overrides] = [
    {"train.workers": 1},
    {"train.tables": "host"},
]


@dataclass(frozen=True)
class PlanReport(ShownAsFacts):
    """What a training will need, beside what this machine has.

    Attributes:
        memory_bytes: The memory at the peak, over all the processes on this machine.
        memory_parts: That memory by part, such as `tables` and `optimizer`.
        disk_bytes: The disk at the end, for the model and its last checkpoint.
        peak_disk_bytes: The disk while a long run replaces one checkpoint with the next, with the
            working files of tables that are on disk.
        memory_limit_bytes: The least of `train.memory_gb`, the machine's memory and the limit of
            its container.
        free_disk_bytes: The free disk where the model would go.
        problem: Why the training would be refused and what would help, or None if it fits.
        settings: Every training setting, as given or derived, nested by section.
        gpu_bytes: The memory on each GPU, or 0 without one.
        gpu_limit_bytes: The free memory of the GPU that has the least.
        seconds: About how long the training will take, with its trials, if it does not stop early.
            It is None if it does not fit, runs on other machines, or was not timed.
    """

    memory_bytes: int
    memory_parts: dict[str, int]
    disk_bytes: int
    peak_disk_bytes: int
    memory_limit_bytes: int
    free_disk_bytes: int
    problem: str | None
    settings: Json
    gpu_bytes: int = 0
    gpu_limit_bytes: int = 0
    seconds: float | None = None


def plan(
    dataset: PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    recipe: str | None = None,
    out: PathLike = ".",
    timed: bool = True,
) -> PlanReport:
    """Estimate the time, the memory and the disk that `train` will need. It leaves no file.

    Args:
        dataset: A folder that `ingest` wrote.
        settings: The settings that you would give to `train`.
        recipe: The recipe that you would give to `train`.
        out: Where the model would go, which decides whose free disk counts.
        timed: Estimate the time too, by training on a small random graph for a few seconds.
    """
    overrides = merge_overrides(recipe_settings(recipe), settings)
    planned = plan_training(Dataset.open(dataset), overrides)
    report = _assess(planned, absolute(out))
    if not timed or report.problem or planned.settings.train.is_sharded:
        return report
    try:
        return replace(report, seconds=estimate_seconds(planned, absolute(out)))
    except OSError as error:
        log.warning("The time cannot be estimated: %s. Give an --out that can be written.", error)
        return report


def check_resources(plan: TrainingPlan, target: Path, reusable_disk: int) -> None:
    """Refuse a plan that cannot fit, and warn of one that may not fit in what is free now."""
    report = _assess(plan, target, reusable_disk)
    if report.problem:
        raise InputError(report.problem)
    free = min(psutil.virtual_memory().available, report.memory_limit_bytes)
    if report.memory_bytes > (1 if plan.settings.train.is_bucketed else SAFE_SHARE) * free:
        log.warning(
            "Memory may run out: this run needs about %s, and at most %s is free",
            format_bytes(report.memory_bytes),
            format_bytes(free),
        )


def _assess(plan: TrainingPlan, target: Path, reusable_disk: int = 0) -> PlanReport:
    usual = plan.memory
    widest = usual.changed({"model.dim": plan.wider_dim or plan.settings.model.dim})
    devices = [name for name in plan.settings.train.devices if is_available(name)]
    gpu = widest.on_each_gpu if devices else 0
    gpu_limit = min(map(gpu_memory, devices), default=0)
    memory_limit = usual.limit
    disk = _peak_disk(widest)
    free = free_disk(target)

    problem = None
    if widest.total > memory_limit:
        problem = (
            f"This run needs {format_bytes(widest.total)} of memory, and may use only "
            f"{format_bytes(memory_limit)} here. "
            f"{_advice(widest, lambda other: other.total, memory_limit)}"
        )
        problem += _advice_on_disk(plan)
    elif gpu > gpu_limit:
        problem = (
            f"This run needs {format_bytes(gpu)} on each GPU, and one has only "
            f"{format_bytes(gpu_limit)} free. "
            f"{_advice(widest, lambda other: other.on_each_gpu, gpu_limit)}"
        )
    elif disk > free + reusable_disk:
        problem = (
            f"This run needs {format_bytes(disk)} of disk at {target}, and {format_bytes(free)} "
            f"is free. {_advice(widest, _peak_disk, free + reusable_disk)}"
        )

    # The last checkpoint has the best tables too, unless they are the last: count half of them.
    best = usual.tables // 2 if plan.settings.train.validate_every else 0
    return PlanReport(
        memory_bytes=widest.total,
        memory_parts=widest.parts,
        disk_bytes=_model_bytes(usual) + usual.tables + usual.optimizer + best,
        peak_disk_bytes=disk,
        memory_limit_bytes=memory_limit,
        free_disk_bytes=free,
        problem=problem,
        settings=plan.settings.for_training(),
        gpu_bytes=gpu,
        gpu_limit_bytes=gpu_limit,
    )


def _model_bytes(estimate: MemoryEstimate) -> int:
    """The model's folder. Its labels and known triples take about as much as the dataset."""
    files = estimate.dataset.path.rglob("*.parquet")
    return estimate.tables + sum(file.stat().st_size for file in files)


def _peak_disk(estimate: MemoryEstimate) -> int:
    train = estimate.settings.train
    with_state = estimate.tables + estimate.optimizer
    checkpoint = with_state + (estimate.tables if train.validate_every else 0)  # with the best
    checkpoints = 2 * checkpoint if train.checkpoint_seconds else checkpoint
    shards = estimate.tables if train.is_sharded else 0  # while they are being merged
    return _model_bytes(estimate) + checkpoints + estimate.working_files + shards


def _advice_on_disk(plan: TrainingPlan) -> str:
    """Suggest the disk if it would help, as it may where the tables' place is not `auto`."""
    if plan.settings.train.is_sharded:
        return ""
    disk = {"train.tables": "disk", "train.buckets": None, "train.buckets_in_memory": None}
    estimate = plan_training(plan.dataset, plan.overrides, disk).memory
    train = estimate.settings.train
    if not (estimate.fits and train.is_bucketed):
        return ""
    chosen = dict(zip(disk, ("disk", train.buckets, train.buckets_in_memory), strict=True))
    return f"\nIt would fit with {format_overrides(chosen)}: {format_bytes(estimate.total)}"


def _advice(estimate: MemoryEstimate, need: Callable[[MemoryEstimate], int], limit: int) -> str:
    """List the widest `model.dim` that fits, and the other settings that would help."""

    def need_with(change: Overrides) -> int:
        return need(estimate.changed(change))

    dims = range(8, estimate.settings.model.dim, 8)
    fitting = bisect_left(dims, True, key=lambda dim: need_with({"model.dim": dim}) > limit)
    changes: list[Overrides] = [{"model.dim": dims[fitting - 1]}] if fitting else []
    worthwhile = max(limit, (1 - MIN_SAVING) * need(estimate))
    savings = SAVINGS + ([] if estimate.settings.train.is_sharded else SAVINGS_ON_ONE_MACHINE)
    changes += [change for change in savings if need_with(change) <= worthwhile]
    lines = [f"\n  {format_overrides(each)}: {format_bytes(need_with(each))}" for each in changes]
    return f"It would need less with:{''.join(lines)}" if lines else "Use a larger machine."

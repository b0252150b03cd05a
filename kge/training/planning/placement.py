"""Deciding where the entity table goes: on the GPU, in main memory, or on disk in buckets."""

from collections.abc import Iterator
from dataclasses import replace

from kgeflow.data.dataset import Dataset
from kgeflow.devices.discovery import gpu_memory
from kgeflow.settings.derived import GraphSize, resolve
from kgeflow.settings.overrides import Overrides
from kgeflow.settings.schema import MAX_BUCKETS, Settings
from kgeflow.training.planning.memory import SAFE_SHARE, MemoryEstimate

BUCKETS = "train.buckets"
HELD = "train.buckets_in_memory"
INTERVAL = "train.checkpoint_seconds"
# An epoch reads and writes the table about buckets / (2 × held − 2) times. So for the same memory,
# many small buckets are better than a few large ones. Beyond eight in memory they gain little.
USUAL_HELD = (8, 4, 2)
MIN_BUCKETS_PER_HELD = 4
MIN_BUCKETED_BYTES = 2**27  # to cut a smaller table would save less than a process takes
BUFFERED_SHARE = 0.9  # of the memory. The estimate is safer than usual, as the buffer is exact
CHECKPOINT_BYTES_PER_SECOND = 2e7  # of training: about a tenth of what a disk can write


def resolve_and_place(
    overrides: Overrides, graph: GraphSize, dataset: Dataset, is_warm: bool
) -> Settings:
    """Complete the user's settings, with the fastest place for the tables that has room."""

    def estimate_with(change: Overrides) -> MemoryEstimate:
        return MemoryEstimate(resolve(overrides | change, graph), dataset, is_warm)

    given = overrides.get("train.tables", "auto")
    estimate = estimate_with({})
    if given == "auto" and _overfills_the_gpu(estimate):
        estimate = estimate_with({"train.tables": "host"})
    wants_buckets = max(overrides.get(BUCKETS, 1), overrides.get(HELD, 1)) > 1
    is_asked = given == "disk" or (given == "auto" and wants_buckets)
    if not is_asked and (given != "auto" or estimate.fits):
        return estimate.settings

    on_disk = estimate_with({"train.tables": "disk"})
    size = on_disk.tables + on_disk.optimizer
    is_worth_cutting = size >= MIN_BUCKETED_BYTES and not on_disk.settings.needs_whole_graph
    if wants_buckets or (is_worth_cutting and BUCKETS not in overrides):
        chosen = {"train.tables": "disk", **_choose_buckets(on_disk, overrides)}
        if INTERVAL not in overrides:
            usual = on_disk.settings.train.checkpoint_seconds
            chosen[INTERVAL] = max(usual, size // CHECKPOINT_BYTES_PER_SECOND)
        on_disk = estimate_with(chosen)
    helps = on_disk.settings.train.is_bucketed and on_disk.fits
    return (on_disk if is_asked or helps else estimate).settings


def _overfills_the_gpu(estimate: MemoryEstimate) -> bool:
    smallest = min(map(gpu_memory, estimate.settings.train.devices))
    return estimate.on_each_gpu > SAFE_SHARE * smallest


def _choose_buckets(estimate: MemoryEstimate, overrides: Overrides) -> Overrides:
    """The fewest buckets that leave room to spare, or else those that need the least memory."""
    settings = estimate.settings
    room = BUFFERED_SHARE * estimate.limit
    needs = {}
    for buckets, held in _options(overrides.get(BUCKETS), overrides.get(HELD)):
        train = settings.train.model_copy(update={"buckets": buckets, "buckets_in_memory": held})
        need = replace(estimate, settings=settings.model_copy(update={"train": train})).total
        needs[buckets, held] = need
        if need <= room:
            break
    return dict(zip((BUCKETS, HELD), min(needs, key=needs.__getitem__), strict=True))


def _options(buckets: int | None, held: int | None) -> Iterator[tuple[int, int]]:
    """The numbers of buckets, in all and in memory, that agree with the given ones. Best first."""
    if buckets and held:
        yield buckets, min(held, buckets)
    elif buckets:
        for fewer in range(max(2, buckets // MIN_BUCKETS_PER_HELD), 1, -1):
            yield buckets, fewer
    else:
        for each in [held] if held else USUAL_HELD:
            for count in range(min(MIN_BUCKETS_PER_HELD * each, MAX_BUCKETS), MAX_BUCKETS + 1):
                yield count, each

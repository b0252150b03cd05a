"""How many steps each worker takes, at what rate, and where they all pause."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kgeflow.data.partition import apportion
from kgeflow.settings.schema import TrainSettings, steps_per_epoch


class Round(NamedTuple):
    steps: list[int]  # for each worker
    validate: bool  # afterwards


def steps_by_worker(train: TrainSettings, part_sizes: Sequence[int]) -> list[int]:
    if train.epochs is None:
        return apportion(train.steps or 0, part_sizes)
    return [train.epochs * steps_per_epoch(size, train.batch_size) for size in part_sizes]


def rate_at(share_done: float, train: TrainSettings) -> float:
    left = 1 - share_done
    return train.lr * left / train.lr_decay_share if left < train.lr_decay_share else train.lr


def rounds(steps: Sequence[int], validate_every: int, sync_interval: int) -> Iterator[Round]:
    """Cut the workers' steps wherever their total reaches a multiple of either interval."""
    left, done, total = list(steps), 0, sum(steps)
    while done < total:
        pauses = [done - done % every + every for every in (validate_every, sync_interval) if every]
        stop = min([total, *pauses])
        shares = apportion(stop - done, left)
        left, done = [had - taken for had, taken in zip(left, shares, strict=True)], stop
        yield Round(shares, validate_every > 0 and done % validate_every == 0)

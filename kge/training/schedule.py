"""How many steps each worker takes, at what rate, and where they all pause."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kgeflow.data.partition import apportion
from kgeflow.settings.schema import TrainSettings, steps_per_epoch


class Round(NamedTuple):
    steps: list[int]  # for each worker
    validate: bool  # afterwards
    drop: bool  # the rate, afterwards


def steps_by_worker(train: TrainSettings, part_sizes: Sequence[int]) -> list[int]:
    if train.epochs is None:
        return apportion(train.steps or 0, part_sizes)
    return [train.epochs * steps_per_epoch(size, train.batch_size) for size in part_sizes]


def rate_at(share_done: float, train: TrainSettings) -> float:
    """Before any drop."""
    left = 1 - share_done
    return train.lr * left / train.lr_decay_share if left < train.lr_decay_share else train.lr


def rounds(steps: Sequence[int], train: TrainSettings) -> Iterator[Round]:
    """Cut the workers' steps wherever their total is due a validation, a meeting or a drop."""
    left, done, total = list(steps), 0, sum(steps)
    intervals = [every for every in (train.validate_every, train.sync_interval) if every]
    drop_at = train.lr_drop_step or total + 1
    while done < total:
        stop = min(total, drop_at, *(done - done % every + every for every in intervals))
        shares = apportion(stop - done, left)
        left, done = [had - taken for had, taken in zip(left, shares, strict=True)], stop
        validate = train.validate_every > 0 and done % train.validate_every == 0
        yield Round(shares, validate, drop=done == drop_at)
        if done == drop_at:
            drop_at *= 3

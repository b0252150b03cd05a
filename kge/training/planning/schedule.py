"""How many steps each worker takes, at what learning rate, and where they all pause."""

from collections.abc import Iterable, Sequence

from kgeflow.data.partition import apportion
from kgeflow.settings.schema import TrainSettings

CURVE_POINTS = 100
NEGLIGIBLE_SHARE = 0.1  # of the steps between two validations


def steps_by_worker(
    train: TrainSettings, part_sizes: Sequence[int], done: Sequence[int] = ()
) -> list[int]:
    """Divide the run's length in proportion to the parts. No worker gets fewer than it has done."""
    if train.epochs is None:
        fair = apportion(train.steps or 0, part_sizes)
    else:
        fair = [train.length_for(size, workers=1) for size in part_sizes]
    done = done or [0] * len(fair)
    owed = [max(0, due - taken) for due, taken in zip(fair, done, strict=True)]
    further = apportion(max(0, sum(fair) - sum(done)), owed)
    return [taken + more for taken, more in zip(done, further, strict=True)]


def lr_at(share_done: float, train: TrainSettings) -> float:
    """The learning rate before any drop: constant, and then falling linearly to 0."""
    left = 1 - share_done
    return train.lr * left / train.lr_decay_share if left < train.lr_decay_share else train.lr


def lr_drops_by(step: int, train: TrainSettings) -> int:
    """How often the learning rate has been divided by 10 once `step` steps are done."""
    drops = 0
    while 0 < train.lr_drop_step * 3**drops <= step:
        drops += 1
    return drops


def next_lr_drop(step: int, train: TrainSettings) -> int:
    """The first count of steps above `step` at which the learning rate drops, or 0 for never."""
    due: int = train.lr_drop_step * 3 ** lr_drops_by(step, train)
    return due


def is_validation_due(step: int, total_steps: int, train: TrainSettings) -> bool:
    """With buckets, an epoch's few further steps are not worth a second pass over the table."""
    if train.is_bucketed and total_steps - step < NEGLIGIBLE_SHARE * train.validate_every:
        return False  # the end is validated anyway
    return step > 0 and train.validate_every > 0 and step % train.validate_every == 0


def next_multiple(step: int, interval: int) -> int:
    """The first multiple of `interval` above `step`."""
    return step - step % interval + interval


def next_round(
    done: Sequence[int],
    planned: Sequence[int],
    train: TrainSettings,
    pauses: Iterable[int | None] = (),
) -> list[int]:
    """Each worker's steps until the next validation, sync, drop, one of `pauses`, or the end."""
    step = sum(done)
    intervals = filter(None, (train.validate_every, train.sync_interval))
    stops = [next_multiple(step, interval) for interval in intervals]
    stops += filter(None, (next_lr_drop(step, train), *pauses))
    left = [due - taken for due, taken in zip(planned, done, strict=True)]
    return apportion(min([sum(planned), *stops]) - step, left)


def steps_per_point(total_steps: int) -> int:
    """The steps between two points of the loss curve."""
    return max(1, total_steps // CURVE_POINTS)

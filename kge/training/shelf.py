"""The checkpoints of one output folder, in a folder beside it: which are kept, and when."""

import re
import time
from pathlib import Path

from kgeflow.drafts import discard
from kgeflow.errors import InputError
from kgeflow.training.checkpoint import Checkpoint, Filler, Record

NAME = re.compile(r"(\d+)-step-\d+")


def checkpoints_of(model: Path) -> Path:
    return model.with_name(f"{model.name}.checkpoints")


class Shelf:
    """It keeps this run's last two checkpoints. Only the model folder's owner may change it."""

    def __init__(self, model: Path) -> None:
        self.path = checkpoints_of(model)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, where the checkpoints should go. Move it.")
        self.found: list[Checkpoint] = []  # the newest first
        self.damage: list[InputError] = []
        for folder in self._folders():
            try:
                self.found.append(Checkpoint.open(folder))
            except InputError as error:
                self.damage.append(error)
        self.aside = max(self.found, key=_worth, default=None)  # in case --resume was forgotten
        self.latest: Checkpoint | None = None  # that this run wrote, or was resumed from
        self.saved_at = time.monotonic()

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for folder in self._folders() for file in folder.iterdir())

    def add(self, record: Record, fill: Filler) -> None:
        number = 1 + max(map(_number, self._folders()), default=0)
        if self.aside and self.latest and _worth(self.aside) <= _worth(self.latest):
            self.aside = None  # or a later --resume could go back to it, and drop this run's work
        self._keep_only(self.latest, self.aside)
        path = self.path / f"{number}-step-{sum(record.steps)}"
        self.latest, self.saved_at = Checkpoint.write(path, record, fill), time.monotonic()

    def close(self) -> None:
        """Once the model is in place, only the last is needed, to train it further."""
        self._keep_only(self.latest)

    def _keep_only(self, *kept: Checkpoint | None) -> None:
        for folder in set(self._folders()) - {each.path for each in kept if each}:
            discard(folder)

    def _folders(self) -> list[Path]:
        ours = [path for path in self.path.glob("*/") if NAME.fullmatch(path.name)]
        return sorted(ours, key=_number, reverse=True)


def _worth(found: Checkpoint) -> tuple[object, ...]:
    """A finished run's work is in its model."""
    return not found.record.is_finished, found.record.progress


def _number(folder: Path) -> int:
    return int(folder.name.partition("-")[0])

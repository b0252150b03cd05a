"""Checkpoints: all that a training needs to go on, in folders beside the model's."""

import json
import re
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from kgeflow.arrays import Floats, scan_rows
from kgeflow.errors import InputError
from kgeflow.io.atomic import atomic_dir, remove_dir
from kgeflow.io.folders import FolderFormat, Json, write_json
from kgeflow.settings.overrides import Overrides
from kgeflow.training.state import TrainerState

if TYPE_CHECKING:
    from kgeflow.training.planning.plan import TrainingPlan

CHECKPOINT = FolderFormat(
    "checkpoint", version=1, made_by="kgeflow train", contents=frozenset(), can_be_made_again=False
)
RECORD_FILE = "run.json"
FOLDER_NAME = re.compile(r"(\d+)-step-\d+")
BYTES_PER_READ = 2**22

SaveTables = Callable[[Path], dict[str, int]]  # writes them, and returns each file's checksum


@dataclass(frozen=True)
class RunRecord:
    """A checkpoint without its tables. Samplers need no entry: a batch follows from its step."""

    dataset_digest: str
    fingerprint: str
    overrides: Overrides
    settings: Json  # resolved; during the trials, as they were before them
    trials: list[Json]  # those that have ended
    trial: str | None = None  # the fingerprint of the trial that is running, if one is
    worker_totals: list[list[float]] = field(default_factory=list)
    state: TrainerState = field(default_factory=TrainerState)
    is_finished: bool = False
    lineage: Json | None = None  # of a warm start
    wall_seconds: float = 0.0  # of the whole training so far, over every attempt

    @classmethod
    def at_start(
        cls, plan: "TrainingPlan", finished_trials: Sequence[Json], trial: "TrainingPlan | None"
    ) -> Self:
        """The record of a fit that has taken no step."""
        return cls(
            dataset_digest=plan.dataset.digest,
            fingerprint=plan.fingerprint,
            overrides=plan.overrides,
            settings=plan.settings.for_training(),
            trials=list(finished_trials),
            trial=trial.fingerprint if trial else None,
            lineage=plan.lineage,
        )

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        state = TrainerState.from_json(stored["standing"])
        at_least = state.training_seconds + state.validation_seconds
        return cls(
            dataset_digest=stored["dataset_digest"],
            fingerprint=stored["fingerprint"],
            overrides=stored["given"],
            settings=stored["settings"],
            trials=stored["trials"],
            trial=stored["trial"],
            worker_totals=stored["accounts"],
            state=state,
            is_finished=stored["is_finished"],
            lineage=stored.get("lineage"),
            wall_seconds=stored.get("wall_seconds", at_least),
        )

    def to_json(self) -> Json:
        return {
            "dataset_digest": self.dataset_digest,
            "fingerprint": self.fingerprint,
            "given": self.overrides,
            "settings": self.settings,
            "trials": self.trials,
            "trial": self.trial,
            "accounts": self.worker_totals,
            "standing": self.state.to_json(),
            "is_finished": self.is_finished,
            "lineage": self.lineage,
            "wall_seconds": self.wall_seconds,
        }

    def with_steps(self, steps: list[int]) -> Self:
        """The same record, in which each worker's work counts as so many steps."""
        totals = [
            [own, *others] for own, (_, *others) in zip(steps, self.worker_totals, strict=True)
        ]
        return replace(
            self, worker_totals=totals, state=self.state.rescaled(sum(self.steps), sum(steps))
        )

    @property
    def steps(self) -> list[int]:
        """Each worker's steps."""
        return [int(steps) for steps, *_ in self.worker_totals]

    @property
    def progress(self) -> tuple[bool, int, int]:
        """A key that is greater for a record that is further on."""
        return self.trial is None, len(self.trials), sum(self.steps)

    @property
    def position(self) -> str:
        """Where the training stood, as in "step 1,200 of trial 2"."""
        trial = "" if self.trial is None else f" of trial {len(self.trials) + 1}"
        return f"step {sum(self.steps):,}{trial}"


@dataclass(frozen=True)
class Checkpoint:
    """One checkpoint's folder: a record, the tables, and a checksum for each file."""

    path: Path
    record: RunRecord
    checksums: dict[str, int]  # by file

    @classmethod
    def write(cls, path: Path, record: RunRecord, save_tables: SaveTables) -> Self:
        with atomic_dir(CHECKPOINT, path) as folder:
            write_json(folder / RECORD_FILE, record.to_json())
            checksums = save_tables(folder) | checksums_of([folder / RECORD_FILE])
            CHECKPOINT.write_manifest(folder, {"crc32": dict(sorted(checksums.items()))})
        return cls(path, record, checksums)

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read and check the record. `verify` checks the tables."""
        manifest = CHECKPOINT.read_manifest(path)
        with CHECKPOINT.reading(path / CHECKPOINT.manifest):
            checksums = dict(manifest["crc32"])
            expected = checksums[RECORD_FILE]
        with CHECKPOINT.reading(path / RECORD_FILE):
            _check_checksum(path / RECORD_FILE, expected)
            record = RunRecord.from_json(json.loads((path / RECORD_FILE).read_bytes()))
        return cls(path, record, checksums)

    @property
    def unsaved_work(self) -> tuple[object, ...]:
        """A key for what deleting it would lose. A finished run's work is in its model already."""
        return not self.record.is_finished, self.record.progress

    def verify(self) -> None:
        """Raise an `InputError` that names the first file that is missing or damaged."""
        for name, expected in self.checksums.items():
            with CHECKPOINT.reading(self.path / name):
                _check_checksum(self.path / name, expected)

    def read_into(self, name: str, array: Floats) -> None:
        """Read a .npy file straight into `array`, with no second copy in memory."""
        with CHECKPOINT.reading(self.path / name), (self.path / name).open("rb") as file:
            np.lib.format.read_magic(file)
            shape, *_ = np.lib.format.read_array_header_1_0(file)
            read = (file.readinto(array[rows].data) for rows in scan_rows(array))
            if shape != array.shape or sum(read) != array.nbytes:
                raise ValueError(f"it does not hold {array.shape} floats")


class CheckpointManager:
    """Finds, adds and removes the checkpoints of one model folder.

    It keeps this run's last two. It also keeps an earlier run's furthest until this run overtakes
    it, in case --resume was forgotten. Only the holder of the model's output lock may change it.
    """

    def __init__(self, model: Path) -> None:
        self.path = checkpoints_of(model)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, where the checkpoints should go. Move it.")
        self.found: list[Checkpoint] = []  # when the manager was made, the newest first
        self.errors: list[InputError] = []  # of those that could not be opened
        for folder in self._folders():
            try:
                self.found.append(Checkpoint.open(folder))
            except InputError as error:
                self.errors.append(error)
        self.earlier = max(self.found, key=lambda each: each.unsaved_work, default=None)
        self.latest: Checkpoint | None = None  # that this run wrote, or was resumed from
        self.saved_at = time.monotonic()
        self.start_clock()

    def start_clock(self) -> None:
        """Count `wall_seconds` from now, on top of those of the checkpoint that is resumed."""
        earlier = self.latest.record.wall_seconds if self.latest else 0.0
        self._started_at = time.monotonic() - earlier

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self._started_at

    @property
    def size(self) -> int:
        """The bytes of all the checkpoints."""
        return sum(file.stat().st_size for folder in self._folders() for file in folder.iterdir())

    def save(self, record: RunRecord, save_tables: SaveTables) -> None:
        number = 1 + max(map(_number, self._folders()), default=0)
        if self.earlier and self.latest and self.earlier.unsaved_work <= self.latest.unsaved_work:
            self.earlier = None  # or a later --resume could go back to it, and drop this run's work
        self._keep_only(self.latest, self.earlier)
        path = self.path / f"{number}-step-{sum(record.steps)}"
        record = replace(record, wall_seconds=self.wall_seconds)
        self.latest = Checkpoint.write(path, record, save_tables)
        self.saved_at = time.monotonic()

    def keep_only_latest(self) -> None:
        """Once the model is in place, only the last checkpoint is needed, to train it further."""
        self._keep_only(self.latest)

    def _keep_only(self, *kept: Checkpoint | None) -> None:
        for folder in set(self._folders()) - {each.path for each in kept if each}:
            remove_dir(folder)

    def _folders(self) -> list[Path]:
        ours = [path for path in self.path.glob("*/") if FOLDER_NAME.fullmatch(path.name)]
        return sorted(ours, key=_number, reverse=True)


def checkpoints_of(model: Path) -> Path:
    """The folder that holds a model folder's checkpoints."""
    return model.with_name(f"{model.name}.checkpoints")


def checksums_of(files: Iterable[Path]) -> dict[str, int]:
    return {file.name: _checksum(file) for file in files}


def _check_checksum(file: Path, expected: int) -> None:
    if _checksum(file) != expected:
        raise ValueError("its checksum is wrong")


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(BYTES_PER_READ):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _number(folder: Path) -> int:
    return int(folder.name.partition("-")[0])

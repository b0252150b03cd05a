"""A checkpoint folder: all that a run needs to go on, with a checksum for each file."""

import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from kgeflow.arrays import Floats
from kgeflow.drafts import drafting
from kgeflow.settings.given import Given
from kgeflow.storage import FolderFormat, Json, write_json

CHECKPOINT = FolderFormat(
    "checkpoint", version=1, made_by="kgeflow train", contents=frozenset(), can_be_made_again=False
)
RECORD = "run.json"
BYTES_PER_READ = 2**22

Filler = Callable[[Path], dict[str, int]]  # writes the arrays, and returns their files' checksums


@dataclass(frozen=True)
class Record:
    """Everything but the arrays. A sampler's whole state is its worker's count of steps."""

    dataset_digest: str
    fingerprint: str
    given: Given
    settings: Json  # resolved; during the trials, as they were before them
    trials: list[Json]  # those that have ended
    trial: str | None = None  # the fingerprint of the one that the rest belongs to
    accounts: list[list[float]] = field(default_factory=list)  # the ledger's
    standing: Json = field(default_factory=dict)
    is_finished: bool = False
    lineage: Json | None = None  # of a warm start

    @property
    def steps(self) -> list[int]:
        return [int(steps) for steps, *_ in self.accounts]

    @property
    def progress(self) -> tuple[bool, int, int]:
        """Greater for a record that is further on."""
        return self.trial is None, len(self.trials), sum(self.steps)

    @property
    def place(self) -> str:
        trial = "" if self.trial is None else f" of trial {len(self.trials) + 1}"
        return f"step {sum(self.steps):,}{trial}"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    record: Record
    checksums: dict[str, int]  # by file

    @classmethod
    def write(cls, path: Path, record: Record, fill: Filler) -> Self:
        with drafting(CHECKPOINT, path) as draft:
            write_json(draft / RECORD, asdict(record))
            checksums = dict(sorted((fill(draft) | checksums_of([draft / RECORD])).items()))
            CHECKPOINT.write_manifest(draft, {"crc32": checksums})
        return cls(path, record, checksums)

    @classmethod
    def open(cls, path: Path) -> Self:
        """Only the record is read and checked. `verify` checks the arrays."""
        manifest = CHECKPOINT.read_manifest(path)
        with CHECKPOINT.reading(path / CHECKPOINT.manifest):
            checksums = dict(manifest["crc32"])
            expected = checksums[RECORD]
        with CHECKPOINT.reading(path / RECORD):
            _compare_checksum(path / RECORD, expected)
            return cls(path, Record(**json.loads((path / RECORD).read_bytes())), checksums)

    def verify(self) -> None:
        for name, expected in self.checksums.items():
            with CHECKPOINT.reading(self.path / name):
                _compare_checksum(self.path / name, expected)

    def read_into(self, name: str, array: Floats) -> None:
        """With no second copy in memory."""
        with CHECKPOINT.reading(self.path / name), (self.path / name).open("rb") as file:
            np.lib.format.read_magic(file)
            shape, *_ = np.lib.format.read_array_header_1_0(file)
            if shape != array.shape or file.readinto(array.data) != array.nbytes:
                raise ValueError(f"it does not hold {array.shape} floats")


def checksums_of(files: Iterable[Path]) -> dict[str, int]:
    return {file.name: _checksum(file) for file in files}


def _compare_checksum(file: Path, expected: int) -> None:
    if _checksum(file) != expected:
        raise ValueError("its checksum is wrong")


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(BYTES_PER_READ):
            checksum = zlib.crc32(block, checksum)
    return checksum

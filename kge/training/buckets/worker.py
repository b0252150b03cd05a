"""A worker whose entity table is the buffer, and whose triples change with the buffer's state."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Floats, Ints, even_slice
from kgeflow.kernels.shuffling import key_for, permute
from kgeflow.models.scorer import Side
from kgeflow.training.buckets.buffer import map_table
from kgeflow.training.step.sampler import Sampler
from kgeflow.training.step.train_data import TrainData
from kgeflow.training.worker import Worker, WorkerSpec

STATE_FOLDER = "subgraph"  # the present state's `TrainData`, in a .npy file for each array
CANDIDATES_FILE = "candidates.npy"  # the ids of all the active entities


class Share(NamedTuple):
    """A worker's share of one state."""

    triples: tuple[int, int]  # where they start and stop among the state's
    steps: tuple[int, int]  # where they start and stop among the worker's


@dataclass(frozen=True, kw_only=True)
class StateSampler(Sampler):
    """Presents each triple of a `Share` once for each side, in batches of even size."""

    share: Share
    part_size: int  # the worker's triples in all the states

    @property
    def unit_weight(self) -> float:
        return 1 / min(self.settings.train.batch_size, self.part_size)

    def _choose(self, step: int) -> tuple[Side, Ints]:
        first, stop = self.share.steps
        index, side = divmod(step - first, len(Side))
        total = len(self.data.triples)
        positions = np.r_[even_slice(total, index, (stop - first) // len(Side))]
        key = key_for(self.settings.train.seed, "state", self.worker, first, side)
        return Side(side), permute(positions, total, key)


class BucketWorker(Worker):
    """Finds each state's triples, and the whole table for validation, in `WorkerSpec.folder`."""

    def train_in_state(self, share: Share, steps: int, seconds: float, lr_factor: float) -> None:
        """Do what `train` does, on a share of the present state."""
        share = Share(*share)  # it has come as JSON
        # Copy-on-write, since the kernels would be compiled again for read-only arrays.
        arrays = {
            file.stem: np.asarray(np.load(file, mmap_mode="c"))
            for file in (self._folder / STATE_FOLDER).iterdir()
        }
        sampler = StateSampler(
            TrainData(**arrays).subset(slice(*share.triples)),
            self._sampler.scorer,
            self._sampler.settings,
            self._spec.index,
            self.status.beat,
            share=share,
            part_size=self._placement.triples,
        )
        self._train_with(sampler, steps, seconds, lr_factor)

    def _entities_to_rank(self) -> tuple[Floats, Ints]:
        candidates = np.asarray(np.load(self._folder / CANDIDATES_FILE, mmap_mode="c"))
        width = self._sampler.scorer.dim
        return map_table(self._folder, "rows", self._spec.entity_count, width), candidates

    @property
    def _folder(self) -> Path:
        assert self._spec.folder
        return Path(self._spec.folder)


def worker_class(spec: WorkerSpec) -> type[Worker]:
    return BucketWorker if spec.folder else Worker

"""The entity table's files, and the buffer in memory that holds a few of their buckets."""

import errno
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from kgeflow.arrays import Floats, Ints
from kgeflow.runtime import linux
from kgeflow.training.buckets.layout import ALIGNED_ROWS, BucketLayout
from kgeflow.training.tables import Table

Transfer = Callable[[int, Sequence[memoryview], int], int]  # os.preadv or os.pwritev


def map_table(folder: Path, name: str, rows: int, width: int) -> Floats:
    """Map the first rows of one of a `BucketBuffer`'s files. `name` is a field of `Table`."""
    return np.asarray(np.memmap(folder / name, np.float32, "r+", shape=(rows, width)))


class BucketBuffer:
    """Moves buckets between two files in `folder` and the slots of `memory`, in the background.

    The files hold the rows and their optimiser state in the order of the ids. Only one thread moves
    buckets and records where they are, so Ctrl-C cannot leave that record wrong. A bucket that
    could not be written stays in its slot.
    """

    def __init__(self, layout: BucketLayout, memory: Table, folder: Path) -> None:
        self._layout = layout
        self._memory = memory
        self._blocks: dict[int, Ints] = {}  # by slot: those of its bucket
        self._changed: set[int] = set()  # the slots that are newer than the files
        self._descriptors: list[int] = []
        self._thread = ThreadPoolExecutor(1, "kgeflow-buckets")
        self._folder = folder

    def create_files(self) -> None:
        is_aligned = self._layout.block_rows % ALIGNED_ROWS == 0
        for name, array in self._memory._asdict().items():
            path = self._folder / name
            path.touch()
            descriptor = linux.open_direct(path) if is_aligned else os.open(path, os.O_RDWR)
            self._descriptors.append(descriptor)
            linux.fill_with_zeros(descriptor, self._layout.padded_rows * array[0].nbytes)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        for descriptor in self._descriptors:
            os.close(descriptor)

    def hold(self, now: dict[int, Ints], later: dict[int, Ints]) -> None:
        """Wait until the slots of `now` have its blocks, for training. Start on those of `later`.

        Both give a bucket's blocks by slot, and they have no slot in common.
        """
        self._wait_for(lambda: self._load(now, will_change=True))
        self._thread.submit(self._load, later, will_change=False)

    def flush(self) -> None:
        """Bring the files up to date."""
        self._wait_for(lambda: self._store(list(self._changed)))

    def clear(self) -> None:
        """Forget the buckets in memory, and sync the files, which were changed by other means."""

        def forget() -> None:
            self._blocks.clear()
            self._changed.clear()
            for descriptor in self._descriptors:
                os.fsync(descriptor)

        self._wait_for(forget)

    def _wait_for(self, action: Callable[[], None]) -> None:
        """A prefetch that failed needs no report: `hold` tries again, and raises."""
        self._thread.submit(action).result()

    def _load(self, wanted: dict[int, Ints], will_change: bool) -> None:
        missing = {
            slot: blocks
            for slot, blocks in wanted.items()
            if not np.array_equal(self._blocks.get(slot, []), blocks)
        }
        # After a jump to another state or epoch, other slots may hold some of those blocks.
        replaced = [
            slot
            for slot, own in self._blocks.items()
            if slot in missing or any(np.isin(own, blocks).any() for blocks in missing.values())
        ]
        self._store(replaced)
        for slot in replaced:
            del self._blocks[slot]
        for slot, blocks in missing.items():
            self._transfer(os.preadv, slot, blocks)
            self._blocks[slot] = blocks
        if will_change:
            self._changed |= wanted.keys()

    def _store(self, slots: list[int]) -> None:
        for slot in self._changed.intersection(slots):
            self._transfer(os.pwritev, slot, self._blocks[slot])
            self._changed.remove(slot)

    def _transfer(self, transfer: Transfer, slot: int, blocks: Ints) -> None:
        for descriptor, array in zip(self._descriptors, self._memory, strict=True):
            pieces = array.reshape(self._layout.slots, len(blocks), -1)[slot]
            for block, piece in zip(blocks.tolist(), pieces, strict=True):
                left = piece.data.cast("B")
                while left:  # one call moves at most 2 GB, and less if the disk fills up
                    moved = transfer(descriptor, [left], (block + 1) * piece.nbytes - len(left))
                    if not moved:
                        raise OSError(errno.EIO, "A file was cut short", str(self._folder))
                    left = left[moved:]

"""The shards' files, and joining them into a model's tables."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from kgeflow.arrays import blocks
from kgeflow.training.sharded.ownership import Owners

BYTES_AT_ONCE = 2**22


def suffix_of(rank: int) -> str:
    return f".{rank}.npy"


def join_shards(folder: Path, table: str, owners: Owners, ranks: int) -> None:
    """A block at a time. A shard's rows are in the order of their ids."""
    paths = [folder / f"{table}{suffix_of(rank)}" for rank in range(ranks)]
    with ExitStack() as opened, (folder / f"{table}.npy").open("wb") as joined:
        shards = [opened.enter_context(path.open("rb")) for path in paths]
        for shard in shards:
            np.lib.format.read_magic(shard)
            (_, width), *_ = np.lib.format.read_array_header_1_0(shard)
        header = {"descr": "<f4", "fortran_order": False, "shape": (owners.total, width)}
        np.lib.format.write_array_header_1_0(joined, header)
        row = np.dtype((np.void, 4 * width))
        for block in blocks(owners.total, max(1, BYTES_AT_ONCE // row.itemsize)):
            homes, _ = owners.locate(np.arange(block.start, block.stop))
            rows = np.empty(len(homes), row)
            for rank, count in zip(*np.unique(homes, return_counts=True), strict=True):
                read = shards[rank].read(count * row.itemsize)
                rows[homes == rank] = np.frombuffer(read, row, count)
            joined.write(rows.tobytes())
    for path in paths:
        path.unlink()

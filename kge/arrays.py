"""The types of the arrays that the engine passes around, and ways to walk and search them."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

# The columns of an [n, 3] array of triples.
HEAD, RELATION, TAIL = range(3)
TRIPLE_COLUMNS = ("head", "relation", "tail")

FLOATS_PER_ROW_BLOCK = 2**20
MIN_RELEASED_BYTES = 2**27  # a smaller table may as well stay in memory
HUGE_PAGE = 2**21


def blocks(stop: int, size: int, start: int = 0) -> Iterator[slice]:
    """Cut range(start, stop) into slices of `size`. The last may be shorter."""
    for first in range(start, stop, size):
        yield slice(first, min(first + size, stop))


def even_slice(total: int, index: int, count: int) -> slice:
    """Cut range(total) into `count` nearly equal slices, and return the one at `index`."""
    return slice(total * index // count, total * (index + 1) // count)


def expand_spans(spans: Ints) -> tuple[Ints, Ints]:
    """For each position within spans [n, 2] of a start and a stop, give its span and itself."""
    starts, stops = spans.T
    counts = stops - starts
    owners = np.repeat(np.arange(len(spans)), counts)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(counts))[owners]


def positions_in(ordered: Ints, values: Ints) -> Ints:
    """Where each of `values` first occurs in the sorted array `ordered`, or len(ordered)."""
    positions = np.full(len(values), len(ordered))
    if len(ordered):
        order = np.argsort(values)  # searching in order stays in the cache, and repays the sort
        values = values[order]
        nearest = np.searchsorted(ordered, values)
        is_found = ordered.take(nearest, mode="clip") == values
        positions[order[is_found]] = nearest[is_found]
    return positions


def sums_by(owners: Ints, values: Floats, count: int) -> Floats:
    """Add up the values of each of `count` owners, in float64 even if there are none."""
    return np.bincount(owners, values, count).astype(np.float64, copy=False)


def row_blocks(table: Floats, count: int | None = None) -> Iterator[slice]:
    """Slices that walk a table, or `count` rows as wide as its own, a few megabytes at a time."""
    rows_per_block = max(1, FLOATS_PER_ROW_BLOCK // table.shape[1])
    return blocks(len(table) if count is None else count, rows_per_block)


def scan_rows(table: Floats) -> Iterator[slice]:
    """Walk a table as `row_blocks` does, and release each block after its use."""
    for rows in row_blocks(table):
        yield rows
        release_rows(table, rows)


def release_rows(table: Floats, rows: slice) -> None:
    """Take rows of a large table that is mapped from a file out of this process's memory.

    They stay in the file, with any changes. Other tables are left alone.
    """
    mapped = table if isinstance(table, np.memmap) else getattr(table, "base", None)
    while isinstance(mapped, np.ndarray) and not isinstance(mapped.base, mmap.mmap):
        mapped = mapped.base
    if not isinstance(mapped, np.memmap) or mapped.nbytes < MIN_RELEASED_BYTES:
        return
    mapping: Any = mapped.base
    part = table[rows]
    offset = part.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
    start = offset - offset % HUGE_PAGE  # the system maps a row's neighbours with it
    if part.size and hasattr(mmap, "MADV_DONTNEED"):  # which Windows lacks
        mapping.madvise(mmap.MADV_DONTNEED, start, offset + part.nbytes - start)


def first_non_finite_row(table: Floats) -> int | None:
    for rows in scan_rows(table):
        finite = np.isfinite(table[rows]).all(axis=1)
        if not finite.all():
            return int(rows.start + finite.argmin())
    return None

"""A float32 matrix product for AVX-512 that keeps a tile of the result in registers.

The right operand is copied, up to 64 columns at a time, into a panel that stays in cache. The left
one is read by rows. It is only fast where there are 32 registers of 16 floats.
The scheme of panels and tiles is that of Goto and van de Geijn 2008.
"""

import numpy as np
from numba.core import cgutils

from kgeflow.arrays import Floats
from kgeflow.kernels import CACHE_LINE, inline, kernel
from kgeflow.kernels.vectors import INT64, LANES, Emitted, Value, Vectors, written_by

# The size of a tile: its 24 sums, 4 loads and a broadcast fit in the registers.
ROWS = 6
VECTORS = 4
COLUMNS = VECTORS * LANES


def _tile(vectors: int) -> Emitted:
    """out[row : row + ROWS, column : column + vectors × LANES] = left[those rows] @ panel"""

    def emit(v: Vectors, left: Value, panel: Value, out: Value, row: Value, column: Value) -> None:
        rows = [v.row_or_last(out, v.plus(row, i)) for i in range(ROWS)]
        offsets = range(0, vectors * LANES, LANES)
        sums = [[v.total() for _ in offsets] for _ in rows]
        for i in rows:
            for offset in offsets:
                v.prefetch(out, i, v.plus(column, offset))
        with cgutils.for_range(v.builder, v.size(left, 1)) as k:
            loaded = [v.load_whole(panel, k.index, INT64(offset)) for offset in offsets]
            for i, totals in zip(rows, sums, strict=True):
                factor = v.broadcast(left, i, k.index)
                for vector, total in zip(loaded, totals, strict=True):
                    v.builder.store(v.multiply_add(factor, vector, v.builder.load(total)), total)
        for i, totals in zip(rows, sums, strict=True):
            for offset, total in zip(offsets, totals, strict=True):
                v.store(v.builder.load(total), out, i, v.plus(column, offset))

    return written_by(emit)


_tile_1, _tile_2, _tile_3, _tile_4 = map(_tile, (1, 2, 3, 4))


@written_by
def _copy_row(v: Vectors, source: Value, panel: Value, row: Value, column: Value) -> None:
    """panel[row] = source[row, column : column + COLUMNS]"""
    for offset in range(0, COLUMNS, LANES):
        v.store(v.load(source, row, v.plus(column, offset)), panel, row, INT64(offset))


@written_by
def _transpose_square(v: Vectors, source: Value, panel: Value, row: Value, column: Value) -> None:
    """panel[column : column + LANES, row : row + LANES] = source[those rows and columns].T"""
    square = [v.load(source, v.row_or_last(source, v.plus(row, i)), column) for i in range(LANES)]
    for _ in range(LANES.bit_length() - 1):  # that many perfect shuffles transpose them
        square = [v.interleave(square[i // 2 :: LANES // 2], i % 2) for i in range(LANES)]
    for i, vector in enumerate(square):
        v.store(vector, panel, v.plus(column, i), row)


@inline
def _aligned(rows: int, columns: int) -> Floats:
    """An empty matrix that starts on a cache line, with LANES rows to spare for a last square."""
    size = (rows + LANES) * columns
    space = np.empty(size + CACHE_LINE // 4, np.float32)
    return space[-np.int64(space.ctypes.data) % CACHE_LINE // 4 :][:size].reshape(-1, columns)


@inline
def _transpose(source: Floats, target: Floats) -> None:
    for row in range(0, source.shape[0], LANES):
        for column in range(0, source.shape[1], LANES):
            _transpose_square((source, target), row, column)


@kernel
def product(left: Floats, right: Floats, transposed: bool, out: Floats) -> None:
    """out [height, width] = left [height, depth] @ right, or @ right.T if `transposed`.

    The rows of `right` and `out` must be contiguous, and so must the rows or the columns of `left`.
    """
    height, width = out.shape
    depth = left.shape[1]
    if len(left) != height or right.shape != ((width, depth) if transposed else (depth, width)):
        raise ValueError("the shapes do not make a matrix product")
    if left.strides[0] < left.strides[1]:  # read in place, each of its floats would miss the cache
        by_rows = _aligned(height, depth)
        _transpose(left.T, by_rows)
        _multiply(by_rows[:height], right, transposed, out)
    else:
        _multiply(left, right, transposed, out)


@kernel
def _multiply(left: Floats, right: Floats, transposed: bool, out: Floats) -> None:
    height, width = out.shape
    depth = left.shape[1]
    panel = _aligned(depth, COLUMNS)
    # The panels are about equally wide, since a narrow tile has too few sums to keep the core busy.
    all_vectors = -(-width // LANES)
    panels = -(-all_vectors // VECTORS)
    for index in range(panels):
        first = index * all_vectors // panels
        vectors = (index + 1) * all_vectors // panels - first
        column = first * LANES
        if transposed:
            _transpose(right[column : column + vectors * LANES], panel)
        else:
            for k in range(depth):
                _copy_row((right, panel), k, column)
        for row in range(0, height, ROWS):
            if vectors == 4:
                _tile_4((left, panel, out), row, column)
            elif vectors == 3:
                _tile_3((left, panel, out), row, column)
            elif vectors == 2:
                _tile_2((left, panel, out), row, column)
            else:
                _tile_1((left, panel, out), row, column)

"""A float32 matrix product for AVX-512 that keeps a tile of the result in registers.

The right operand is copied, 64 columns at a time, into a panel that stays in cache; the left one
is read in place, with any strides. numba's vectoriser cannot write these loops, so their bodies
are LLVM IR. The IR is portable, and only fast where there are 32 registers of 16 floats.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kgeflow.arrays import Floats
from kgeflow.kernels import kernel

Value: TypeAlias = Any  # in the IR being written

LANES = 16
ROWS, COLUMNS = 6, 4 * LANES  # 24 sums, 4 loads and a broadcast fit in the registers
INT32, INT64 = ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Vectors:
    """Vector operations on matrices. Nothing is read or written past a matrix's edges."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def plus(self, index: Value, offset: int) -> Value:
        return self.builder.add(index, INT64(offset))

    def size(self, matrix: Value, axis: int) -> Value:
        return self.builder.extract_value(matrix.shape, axis)

    def row_or_last(self, matrix: Value, row: Value) -> Value:
        return self._call("llvm.smin.i64", INT64, row, self.plus(self.size(matrix, 0), -1))

    def broadcast(self, matrix: Value, row: Value, column: Value) -> Value:
        return self._spread(self.builder.load(self._address(matrix, row, column)))

    def load(self, matrix: Value, row: Value, column: Value) -> Value:
        place = self._address(matrix, row, column), INT32(4), self._inside(matrix, column)
        return self._call("llvm.masked.load.v16f32.p0", VECTOR, *place, VECTOR(None))

    def load_whole(self, matrix: Value, row: Value, column: Value) -> Value:
        address = self.builder.bitcast(self._address(matrix, row, column), VECTOR.as_pointer())
        return self.builder.load(address, align=4)

    def store(self, vector: Value, matrix: Value, row: Value, column: Value) -> None:
        place = self._address(matrix, row, column), INT32(4), self._inside(matrix, column)
        self._call("llvm.masked.store.v16f32.p0", ir.VoidType(), vector, *place)

    def multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        return self._call("llvm.fmuladd.v16f32", VECTOR, a, b, total)

    def interleave(self, a: Value, b: Value, half: int) -> Value:
        lanes = [half * LANES // 2 + i // 2 + i % 2 * LANES for i in range(LANES)]
        return self.builder.shuffle_vector(a, b, ir.VectorType(INT32, LANES)(lanes))

    def _address(self, matrix: Value, row: Value, column: Value) -> Value:
        down, across = cgutils.unpack_tuple(self.builder, matrix.strides)
        offset = self.builder.add(self.builder.mul(row, down), self.builder.mul(column, across))
        return cgutils.pointer_add(self.builder, matrix.data, offset)

    def _inside(self, matrix: Value, column: Value) -> Value:
        room = self._spread(self.builder.sub(self.size(matrix, 1), column))
        return self.builder.icmp_signed("<", ir.VectorType(INT64, LANES)(list(range(LANES))), room)

    def _spread(self, scalar: Value) -> Value:
        blank = ir.VectorType(scalar.type, LANES)(ir.Undefined)
        first = self.builder.insert_element(blank, scalar, INT32(0))
        return self.builder.shuffle_vector(first, blank, ir.VectorType(INT32, LANES)(None))

    def _call(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments)


def _written_by(emit: Callable[..., None]) -> Callable[[tuple[Floats, ...], int, int], None]:
    """A function of (matrices, row, column) that kernels can call, whose body `emit` writes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        arrays = zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
        matrices = [context.make_array(kind)(context, builder, array) for kind, array in arrays]
        emit(_Vectors(builder), *matrices, *values[1:])

    def declare(_: Any, matrices: Any, row: Any, column: Any) -> Any:
        return types.void(matrices, types.int64, types.int64), generate

    function: Callable[..., None] = intrinsic(declare)
    return function


def _tile(vectors: int) -> Callable[[tuple[Floats, ...], int, int], None]:
    """out[row : row + ROWS, column : column + vectors × LANES] = left[those rows] @ panel"""

    def emit(v: _Vectors, left: Value, panel: Value, out: Value, row: Value, column: Value) -> None:
        rows = [v.row_or_last(out, v.plus(row, i)) for i in range(ROWS)]
        offsets = range(0, vectors * LANES, LANES)
        sums = [[cgutils.alloca_once_value(v.builder, VECTOR(None)) for _ in offsets] for _ in rows]
        with cgutils.for_range(v.builder, v.size(left, 1)) as k:
            loaded = [v.load_whole(panel, k.index, INT64(offset)) for offset in offsets]
            for i, totals in zip(rows, sums, strict=True):
                factor = v.broadcast(left, i, k.index)
                for vector, total in zip(loaded, totals, strict=True):
                    v.builder.store(v.multiply_add(factor, vector, v.builder.load(total)), total)
        for i, totals in zip(rows, sums, strict=True):
            for offset, total in zip(offsets, totals, strict=True):
                v.store(v.builder.load(total), out, i, v.plus(column, offset))

    return _written_by(emit)


_tile_1, _tile_2, _tile_3, _tile_4 = map(_tile, (1, 2, 3, 4))


@_written_by
def _copy_row(v: _Vectors, source: Value, panel: Value, row: Value, column: Value) -> None:
    """panel[row] = source[row, column : column + COLUMNS]"""
    for offset in range(0, COLUMNS, LANES):
        v.store(v.load(source, row, v.plus(column, offset)), panel, row, INT64(offset))


@_written_by
def _transpose_square(v: _Vectors, source: Value, panel: Value, row: Value, column: Value) -> None:
    """panel[column : column + LANES, row : row + LANES] = source[those rows and columns].T"""
    square = [v.load(source, v.row_or_last(source, v.plus(row, i)), column) for i in range(LANES)]
    for _ in range(4):  # four perfect shuffles of sixteen vectors transpose them
        square = [v.interleave(square[i // 2], square[i // 2 + 8], i % 2) for i in range(LANES)]
    for i, vector in enumerate(square):
        v.store(vector, panel, v.plus(column, i), row)


@kernel
def product(left: Floats, right: Floats, transposed: bool, out: Floats) -> None:
    """out = left @ right, or left @ right.T. The rows of `right` and `out` must be contiguous."""
    (height, width), depth = out.shape, left.shape[1]
    if len(left) != height or right.shape != ((width, depth) if transposed else (depth, width)):
        raise ValueError("the shapes do not make a matrix product")
    space = np.empty((depth + LANES + 1) * COLUMNS, np.float32)
    aligned = space[(64 - space.ctypes.data % 64) // 4 :]
    panel = aligned[: (depth + LANES) * COLUMNS].reshape(-1, COLUMNS)

    for column in range(0, width, COLUMNS):
        columns = min(COLUMNS, width - column)
        if transposed:
            for j in range(0, columns, LANES):
                for k in range(0, depth, LANES):
                    _transpose_square((right[column:], panel), j, k)
        else:
            for k in range(depth):
                _copy_row((right, panel), k, column)
        for row in range(0, height, ROWS):
            if columns > 3 * LANES:
                _tile_4((left, panel, out), row, column)
            elif columns > 2 * LANES:
                _tile_3((left, panel, out), row, column)
            elif columns > LANES:
                _tile_2((left, panel, out), row, column)
            else:
                _tile_1((left, panel, out), row, column)

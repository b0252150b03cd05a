"""Compiled loops for the CPU: free functions over arrays, which own no state.

Kernels do not check indices, so ids are validated where they are read. Constants are spelt
`float32(...)`, because a bare literal would widen a loop to float64.

numba's cache does not notice an edit to a callee or a constant in another file. After editing this
one, `vectors`, `termwise` or `kgeflow.optimizers`, delete the __pycache__ folders. The tests have
their own cache, which does notice.

`d_x` is the gradient of the loss by `x`, and has its shape. A batch's gradients have a row for each
distinct row of the table that it touched, and `slots` gives that row for each of `ids`. In a loop,
q, e, r and c are the rows of a query, an entity, a relation and a candidate, and dq, de and dr are
their gradients. In the shapes, B is a batch of queries and D is the floats in a vector.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels.compilation import on_compilation
from kgeflow.runtime.progress import announce_compiling

on_compilation(announce_compiling)

Function = TypeVar("Function", bound=Callable[..., object])

CACHE_LINE = 64
ROWS_AHEAD = 2
MASKED = np.float32(-1e30)  # a score with no part in any loss; fastmath rules out infinity


def kernel(function: Function) -> Function:
    """Compile a function on its first call, and keep the result on disk."""
    # fastmath lets reductions vectorise; numpy's error model drops the check before each division.
    compiled = numba.njit(function, cache=True, nogil=True, fastmath=True, error_model="numpy")
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a helper into each kernel that calls it, so that it is vectorised with the loop."""
    compiled = numba.njit(function, forceinline=True, fastmath=True, error_model="numpy")
    return cast(Function, compiled)


@inline
def signed(weight: np.float32, by: np.float32) -> np.float32:
    """weight × sign(by), without a branch."""
    return (weight if by > 0 else np.float32(0)) - (weight if by < 0 else np.float32(0))


@inline
def prefetch_after(table: Floats, ids: Ints, i: int) -> None:
    """Start loading a row that a loop over table[ids[i]] will soon reach, and cannot foresee."""
    first = table.ctypes.data + ids[min(i + ROWS_AHEAD, len(ids) - 1)] * table.strides[0]
    for offset in range(0, table.strides[0], CACHE_LINE):
        _prefetch(np.int64(first) + offset)


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    """Write LLVM's prefetch instruction, for which numba has no function."""
    number = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    to_read = number(0)
    keep_close = number(3)
    as_data = number(1)
    place = builder.bitcast(pointer, cgutils.voidptr_t)
    builder.call(function, [place, to_read, keep_close, as_data])


def _declare_prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(values[0], cgutils.voidptr_t))

    return numba.void(numba.int64), generate


_prefetch = intrinsic(_declare_prefetch)

"""Compiled loops for the CPU: free functions over arrays, which own no state.

Kernels do not check indices, so ids are validated where they are read. numba's cache does not
notice an edit to a callee in another file, so a kernel calls only what its own file defines.
Constants are spelt `float32(...)`, because a bare literal would widen a loop to float64.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile on first use and keep the result on disk."""
    # fastmath lets reductions vectorise; numpy's error model drops the check before each division.
    compiled = numba.njit(function, cache=True, nogil=True, fastmath=True, error_model="numpy")
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """A scalar helper, to be vectorised as part of the loop that calls it."""
    compiled = numba.njit(function, forceinline=True, fastmath=True, error_model="numpy")
    return cast(Function, compiled)

"""Scratch space that every step reuses. Fresh arrays would cost a page fault each 4 KB."""

import math

import numpy as np

from kgeflow.arrays import Floats
from kgeflow.kernels import CACHE_LINE


class Buffers:
    """float32 arrays by name, aligned for vector loads."""

    def __init__(self) -> None:
        self._flat: dict[str, Floats] = {}

    def empty(self, name: str, *shape: int) -> Floats:
        size = math.prod(shape)
        if name not in self._flat or len(self._flat[name]) < size:
            space = np.empty(size + size // 8 + CACHE_LINE, np.float32)
            self._flat[name] = space[-space.ctypes.data % CACHE_LINE // space.itemsize :]
        return self._flat[name][:size].reshape(shape)

    def pair(self, name: str, *shape: int) -> tuple[Floats, Floats]:
        """For some values and their gradient."""
        return self.empty(name, *shape), self.empty(f"d_{name}", *shape)

    def zeros(self, name: str, *shape: int) -> Floats:
        array = self.empty(name, *shape)
        array.view(np.uint8).fill(0)  # bytes, for which numpy calls memset
        return array

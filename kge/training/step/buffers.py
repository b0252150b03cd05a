"""Scratch space that every step reuses. Fresh arrays would cost a page fault each 4 KB."""

import math

import numpy as np

from kgeflow.arrays import Floats
from kgeflow.kernels import CACHE_LINE

FLOATS_PER_LINE = CACHE_LINE // 4
FLOATS_PER_BLOCK = 2**22  # numpy asks for huge pages only for large arrays


class Buffers:
    """Hands out float32 arrays by name, aligned for vector loads. A name keeps its memory."""

    def __init__(self) -> None:
        self._flat: dict[str, Floats] = {}
        self._latest: dict[str, Floats] = {}  # most steps ask for the shape that they had before
        self._free: Floats = np.empty(0, np.float32)

    def empty(self, name: str, *shape: int) -> Floats:
        latest = self._latest.get(name)
        if latest is not None and latest.shape == shape:
            return latest
        size = math.prod(shape)
        if name not in self._flat or len(self._flat[name]) < size:
            self._flat[name] = self._allocate(size + size // 8)
        self._latest[name] = self._flat[name][:size].reshape(shape)
        return self._latest[name]

    def pair(self, name: str, *shape: int) -> tuple[Floats, Floats]:
        """Two arrays, for some values and their gradient."""
        return self.empty(name, *shape), self.empty(f"d_{name}", *shape)

    def zeros(self, name: str, *shape: int) -> Floats:
        array = self.empty(name, *shape)
        array.view(np.uint8).fill(0)  # bytes, for which numpy calls memset
        return array

    def _allocate(self, size: int) -> Floats:
        if len(self._free) < size + FLOATS_PER_LINE:
            self._free = np.empty(max(size + FLOATS_PER_LINE, FLOATS_PER_BLOCK), np.float32)
        aligned = self._free[-self._free.ctypes.data % CACHE_LINE // 4 :]
        self._free = aligned[size:]
        return aligned[:size]

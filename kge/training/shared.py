"""Arrays that a parent creates and its workers map, given a descriptor."""

import math
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kgeflow.machine import usable_memory
from kgeflow.training.pages import map_aligned, use_huge_pages

SHARE_OF_MEMORY = 0.75  # arrays beyond it go to files


class Handle(NamedTuple):
    descriptor: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """In bytes; nothing cannot be mapped."""
        return max(1, math.prod(self.shape) * np.dtype(self.dtype).itemsize)

    def map(self) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, map_aligned(self.descriptor, self.size))


class SharedArrays:
    """Named arrays with no name in any file system, so that even SIGKILL leaves nothing behind.

    They are anonymous memory while they fit: /dev/shm is often tiny, and Linux slows the writers
    of a mapped file to the disk's speed. The rest are unlinked files in `spill_folder`.
    """

    def __init__(self, spill_folder: Path) -> None:
        self.handles: dict[str, Handle] = {}
        self._spill_folder = spill_folder
        self._memory_left = SHARE_OF_MEMORY * usable_memory() if hasattr(os, "memfd_create") else 0

    def zeros(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        layout = Handle(-1, np.dtype(dtype).str, shape)
        self.handles[name] = layout._replace(descriptor=self._allocate(name, layout.size))
        return self.handles[name].map()

    def share(self, name: str, array: NDArray[Any]) -> None:
        self.zeros(name, array.shape, array.dtype)[...] = array

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for handle in self.handles.values():
            os.close(handle.descriptor)

    def _allocate(self, name: str, size: int) -> int:
        if size <= self._memory_left:
            self._memory_left -= size
            descriptor = os.memfd_create(f"kgeflow-{name}")
            os.ftruncate(descriptor, size)
            use_huge_pages(map_aligned(descriptor, size))
            return descriptor
        with tempfile.TemporaryFile(dir=self._spill_folder) as file:
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):  # a sparse file on a full disk means SIGBUS later
                os.posix_fallocate(file.fileno(), 0, size)
            return os.dup(file.fileno())

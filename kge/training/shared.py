"""Arrays that a parent creates and its workers map, given a descriptor."""

import math
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kgeflow.training.pages import map_aligned, use_huge_pages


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

    They are anonymous memory: /dev/shm is often tiny, and Linux slows the writers of a mapped file
    to the disk's speed. With `on_disk`, and off Linux, they are unlinked files in `folder`.
    """

    def __init__(self, folder: Path, on_disk: bool = False) -> None:
        self.handles: dict[str, Handle] = {}
        self._folder, self._on_disk = folder, on_disk or not hasattr(os, "memfd_create")

    def zeros(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        layout = Handle(-1, np.dtype(dtype).str, shape)
        self.handles[name] = layout._replace(descriptor=self._allocate(name, layout.size))
        array = self.handles[name].map()
        if not self._on_disk:
            use_huge_pages(array.reshape(-1).view(np.uint8))
        return array

    def share(self, name: str, array: NDArray[Any]) -> None:
        self.zeros(name, array.shape, array.dtype)[...] = array

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for handle in self.handles.values():
            os.close(handle.descriptor)

    def _allocate(self, name: str, size: int) -> int:
        if not self._on_disk:
            descriptor = os.memfd_create(f"kgeflow-{name}")
            os.ftruncate(descriptor, size)
            return descriptor
        with tempfile.TemporaryFile(dir=self._folder) as file:
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):  # a sparse file on a full disk means SIGBUS later
                os.posix_fallocate(file.fileno(), 0, size)
            return os.dup(file.fileno())

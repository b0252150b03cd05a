"""Arrays that one process creates and its workers map, given a file descriptor.

They lie in huge pages where Linux can give them. A step reads thousands of rows at random, and with
small pages nearly each read would miss the TLB.
"""

import ctypes
import math
import mmap
import os
import socket
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kgeflow.arrays import HUGE_PAGE
from kgeflow.runtime import linux

MAP_FIXED = 0x10  # which Python's mmap lacks

Bytes = NDArray[np.uint8]


class Handle(NamedTuple):
    """What another process needs to map a shared array, once it has the descriptor."""

    descriptor: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """In bytes, and at least one, since an empty file cannot be mapped."""
        return max(1, math.prod(self.shape) * np.dtype(self.dtype).itemsize)

    def map(self) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, _map_aligned(self.descriptor, self.size))


class SharedArrays:
    """Creates shared arrays that no file system lists, so that even SIGKILL leaves nothing behind.

    They are anonymous memory: /dev/shm is often tiny, and Linux slows the writers of a mapped file
    to the disk's speed. With `on_disk`, and off Linux, they are unlinked files in `folder`.
    """

    def __init__(self, folder: Path, on_disk: bool = False) -> None:
        self.handles: dict[str, Handle] = {}
        self._folder = folder
        self._on_disk = on_disk

    def zeros(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        layout = Handle(-1, np.dtype(dtype).str, shape)
        self.handles[name] = layout._replace(descriptor=self._create_file(name, layout.size))
        array = self.handles[name].map()
        if not self._on_disk:
            _use_huge_pages(array.reshape(-1).view(np.uint8))
        return array

    def close(self) -> None:
        """Close the descriptors. An array's memory is freed once nothing maps it."""
        for handle in self.handles.values():
            os.close(handle.descriptor)

    def _create_file(self, name: str, size: int) -> int:
        if self._on_disk:
            return linux.unlinked_file(size, self._folder)
        return linux.memory_file(f"kgeflow-{name}", size, self._folder)


def send_descriptors(connection: Connection, handles: Mapping[str, Handle]) -> None:
    """Give the arrays' descriptors to the process at the other end, for `receive_arrays`."""
    with _socket_of(connection) as channel:
        socket.send_fds(channel, [b"."], [handle.descriptor for handle in handles.values()])


def receive_arrays(
    connection: Connection, handles: Mapping[str, Handle]
) -> dict[str, NDArray[Any]]:
    """Map the arrays of another process's `handles`, whose descriptors it is sending."""
    with _socket_of(connection) as channel:
        _, descriptors, _, _ = socket.recv_fds(channel, 1, len(handles))
    arrays = {}
    for (name, handle), descriptor in zip(handles.items(), descriptors, strict=True):
        arrays[name] = handle._replace(descriptor=descriptor).map()
        os.close(descriptor)
    return arrays


def _socket_of(connection: Connection) -> socket.socket:
    channel = socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
    channel.setblocking(True)  # whatever default timeout the user's program has set
    return channel


def _map_aligned(descriptor: int, size: int) -> Bytes:
    """Map a file's first `size` bytes at the start of a huge page."""
    # Python cannot choose an address, so the file is laid over a longer mapping that Python owns.
    space = np.frombuffer(mmap.mmap(-1, size + HUGE_PAGE), np.uint8)
    array = space[-space.ctypes.data % HUGE_PAGE :][:size]
    access = mmap.PROT_READ | mmap.PROT_WRITE
    flags = mmap.MAP_SHARED | MAP_FIXED
    place = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(size)
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    if libc.mmap(*place, access, flags, descriptor, ctypes.c_int64(0)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return array


def _use_huge_pages(zeros: Bytes) -> None:
    for page in zeros[: len(zeros) - len(zeros) % HUGE_PAGE].reshape(-1, HUGE_PAGE):
        page[0] = 0  # a range that was never touched would be skipped
        if not linux.make_huge_page(page.ctypes.data, HUGE_PAGE):
            return

"""Mapping shared memory so that Linux can back it with huge pages.

A step reads thousands of rows at random, and with small pages nearly each is a miss in the TLB.
"""

import ctypes
import mmap
import os

import numpy as np
from numpy.typing import NDArray

HUGE_PAGE = 2**21
MAP_FIXED, MADV_COLLAPSE = 0x10, 25  # which Python's mmap lacks

Bytes = NDArray[np.uint8]


def map_aligned(descriptor: int, size: int) -> Bytes:
    """A file's first `size` bytes, at the start of a huge page."""
    # Python cannot choose an address, so the file is laid over a longer mapping that Python owns.
    space = np.frombuffer(mmap.mmap(-1, size + HUGE_PAGE), np.uint8)
    array = space[-space.ctypes.data % HUGE_PAGE :][:size]
    access, sharing = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | MAP_FIXED
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    if libc.mmap(*_extent(array), access, sharing, descriptor, ctypes.c_int64(0)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return array


def use_huge_pages(zeros: Bytes) -> None:
    """For everyone who maps the same anonymous file. Before Linux 6.1 it changes nothing."""
    libc = ctypes.CDLL(None)
    for page in zeros[: len(zeros) - len(zeros) % HUGE_PAGE].reshape(-1, HUGE_PAGE):
        page[0] = 0  # a stretch with nothing in it would be skipped
        if libc.madvise(*_extent(page), MADV_COLLAPSE):
            return


def _extent(array: Bytes) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    return ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(len(array))

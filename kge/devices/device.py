"""One interface to a CPU or a GPU, for moving arrays and for scoring vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgeflow.arrays import blocks, row_blocks
from kgeflow.devices.discovery import floats_at_once, has_triton
from kgeflow.devices.probing import GRAPHS, is_turned_off
from kgeflow.models.comparators import Comparator


class Device:
    """One of torch's devices.

    Work on a GPU is queued. The host waits for it only in `get`, and in what `mark` returns.
    """

    def __init__(self, name: str) -> None:
        self.torch_device = torch.device(name)
        self.is_gpu = self.torch_device.type == "cuda"
        self.floats_at_once = floats_at_once(name)
        self.has_triton = has_triton(name)
        self.has_graphs = self.is_gpu and not is_turned_off(GRAPHS)

    def make_current(self) -> None:
        """Make it this thread's current GPU, where events, graphs and Triton's kernels go."""
        torch.cuda.set_device(self.torch_device.index if self.is_gpu else -1)

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.torch_device)

    def staging(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Allocate pinned host memory. torch reuses it only once its copies have ended."""
        return torch.empty(shape, dtype=dtype, pin_memory=self.is_gpu)

    def put(self, array: NDArray[Any]) -> Tensor:
        """Start copying an array to the device."""
        staged = self.staging(*array.shape, dtype=torch_type(array.dtype))
        staged.numpy()[...] = array
        return staged.to(self.torch_device, non_blocking=True)

    def put_table(self, table: NDArray[Any]) -> Tensor:
        """Copy a large table to the device in blocks, so that little host memory is pinned."""
        whole = self.zeros(*table.shape)
        for rows in row_blocks(table):
            whole[rows] = self.put(table[rows])
        return whole

    def fetch(self, tensor: Tensor) -> NDArray[Any]:
        """Start copying a tensor to the host. Wait for a later `mark` before reading the copy."""
        staged = self.staging(*tensor.shape, dtype=tensor.dtype)
        return staged.copy_(tensor, non_blocking=True).numpy()

    def mark(self) -> Callable[[], None]:
        """Return a function that waits for the work that has been queued so far."""
        if not self.is_gpu:
            return lambda: None
        event = torch.cuda.current_stream(self.torch_device).record_event()
        return lambda: event.synchronize()

    def get(self, tensor: Tensor) -> NDArray[Any]:
        """Copy a tensor to the host, and wait for it."""
        array = self.fetch(tensor)
        wait = self.mark()
        wait()
        return array

    def is_fused(self, comparator: Comparator) -> bool:
        """Whether `crossed` works without a tensor of queries × candidates × dim."""
        return comparator.is_matrix_product or self._triton_kernel(comparator) is not None

    def crossed(self, comparator: Comparator, queries: Tensor, candidates: Tensor) -> Tensor:
        """Score G groups of queries and candidates: [G, Q, D], [G, C, D] -> [G, Q, C]."""
        compare = self._triton_kernel(comparator) or comparator.crossed
        if self.is_gpu:
            self.make_current()
        if self.is_fused(comparator):
            return compare(queries, candidates)
        size = max(1, self.floats_at_once // candidates.numel())
        parts = [compare(queries[:, part], candidates) for part in blocks(queries.shape[1], size)]
        return torch.cat(parts, 1)

    def _triton_kernel(self, comparator: Comparator) -> Callable[[Tensor, Tensor], Tensor] | None:
        if not self.has_triton:
            return None
        from kgeflow.devices.triton_kernels import KERNELS

        return KERNELS.get(comparator)


def torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found

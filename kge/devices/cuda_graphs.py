"""Recording a function of many small tensor operations as a CUDA graph, and replaying it.

A step is some hundred kernels of a few microseconds each, and Python takes longer to launch one
than a GPU to run it. A graph launches them all at once.
"""

import math
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from kgeflow.devices.device import Device, torch_type

ALIGNMENT = 16  # bytes
Arrays = dict[str, NDArray[Any]]


class Replayer:
    """Calls functions on a device, through a CUDA graph once a call has been seen before.

    The first call with some shapes and options just runs, the second is recorded, and later ones
    are replayed. Without graphs, as on the CPU, they all just run. `compiling` is entered for a
    call that may have kernels to compile.
    """

    def __init__(
        self, device: Device, compiling: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self._device = device
        self._compiling = compiling
        self._calls: dict[Hashable, _Call] = {}
        # Graphs run one at a time and return nothing, so they share memory. That takes one stream.
        self._pool: Any = None
        self._stream = torch.cuda.Stream() if device.is_gpu else None

    def __call__(self, function: Callable[..., None], arrays: Arrays, *options: Hashable) -> None:
        """Call function(tensors, *options), where the tensors are `arrays` on the device.

        It may change only tensors that outlive it, and must not read a value on the host.
        """
        layout = tuple((name, array.shape, array.dtype) for name, array in arrays.items())
        key = (function, options, layout)
        if call := self._calls.get(key):
            call.load(arrays)
            if call.replay is None:
                call.replay = self._record(call.run)
            call.replay()
            return
        call = _Call(self._device, arrays, lambda tensors: function(tensors, *options))
        call.load(arrays)
        with self._compiling():
            call.run()
        self._calls[key] = call

    def clear(self) -> None:
        """Drop every recorded graph, and so free its memory."""
        self._calls = {}
        self._pool = None

    def _record(self, run: Callable[[], None]) -> Callable[[], None]:
        if not self._device.has_graphs:
            return run
        graph = torch.cuda.CUDAGraph()
        with self._compiling(), torch.cuda.graph(graph, self._pool, self._stream):
            run()
        self._pool = graph.pool()
        return graph.replay


class _Call:
    """A function and its arguments, which a graph needs at fixed addresses: all in one buffer."""

    def __init__(
        self, device: Device, arrays: Arrays, function: Callable[[dict[str, torch.Tensor]], None]
    ) -> None:
        sizes = [math.ceil(array.nbytes / ALIGNMENT) * ALIGNMENT for array in arrays.values()]
        self._starts = list(accumulate(sizes, initial=0))[:-1]
        self._device = device
        self._buffer = device.zeros(sum(sizes), dtype=torch.uint8)
        tensors = {}
        for (name, array), start in zip(arrays.items(), self._starts, strict=True):
            memory = self._buffer[start : start + array.nbytes]
            tensors[name] = memory.view(torch_type(array.dtype)).view(array.shape)
        self.run = partial(function, tensors)
        self.replay: Callable[[], None] | None = None

    def load(self, arrays: Arrays) -> None:
        """Fill the buffer with new arguments, in one copy to the device."""
        staged = self._device.staging(len(self._buffer), dtype=torch.uint8)
        memory = staged.numpy()
        for array, start in zip(arrays.values(), self._starts, strict=True):
            np.ndarray(array.shape, array.dtype, memory, start)[...] = array
        self._buffer.copy_(staged, non_blocking=True)

"""The torch back end: autograd on any device. It is the GPU's path, and the kernels' reference.

The host never waits for the step that it has just given to the device. It prepares the next, and
only later collects the loss and the gradients of the rows that live in host memory.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from kgeflow.arrays import Floats
from kgeflow.devices.cuda_graphs import Arrays, Replayer
from kgeflow.devices.device import Device
from kgeflow.models.scorer import Side
from kgeflow.training.status import Loss
from kgeflow.training.step.backend import (
    Backend,
    Gradients,
    Placement,
    RowGradients,
    lr_share,
    optimizer_step,
)
from kgeflow.training.step.batch_rows import BatchRows, penalties_of
from kgeflow.training.step.device_table import DeviceTable, RowLocations
from kgeflow.training.step.limits import max_slots, torch_floats_per_positive
from kgeflow.training.step.sampler import Batch
from kgeflow.training.step.torch_objective import Objective, Tensors, penalties, slices

MAX_PENDING_STEPS = 3  # when no row in host memory is waiting for their gradients


class PendingStep(NamedTuple):
    """A step that the device may still be working on."""

    wait: Callable[[], None]
    loss: Floats
    host_gradients: dict[str, RowGradients]
    batch: Batch
    lr: float


@dataclass(eq=False)
class TorchBackend(Backend):
    """Updates resident rows on the device, and the others on the host, a few steps later."""

    placement: Placement

    def __post_init__(self) -> None:
        scorer = self.scorer
        settings = self.settings
        placement = self.placement
        device = Device(placement.device)
        device.make_current()
        # train.precision decides, though NVIDIA's images turn TF32 on through the environment.
        torch.set_float32_matmul_precision("highest")
        capacities = max_slots(scorer, settings, self.entities, placement.triples)
        floats = torch_floats_per_positive(scorer, settings, device.is_fused(scorer.comparator))

        self._device = device
        self._device_tables = {
            name: DeviceTable(device, table, placement.residents[name], capacities[name])
            for name, table in self.tables.items()
        }
        self._objective = Objective(scorer, settings, device, np.zeros(self.entities, bool))
        self._run = Replayer(device, self.status.compiling)
        self._loss = device.zeros(len(Loss._fields))
        self._slice_size = min(
            max(1, device.floats_at_once // floats), settings.train.batch_size, placement.triples
        )
        self._pending: deque[PendingStep] = deque()
        self._locations: dict[str, RowLocations] = {}  # of the latest batch's rows, by table

    def step(self, batch: Batch, lr: float) -> None:
        gradients = self.gradients(batch)
        self.status.enter("update")
        self._update_residents(lr)
        host_gradients = {
            name: self._device_tables[name].fetch_host_gradients(locations)
            for name, locations in self._locations.items()
            if len(locations.host_ids)
        }
        loss = self._device.fetch(gradients.loss)
        self._pending.append(PendingStep(self._device.mark(), loss, host_gradients, batch, lr))
        may_lag = self.settings.train.staleness if host_gradients else MAX_PENDING_STEPS
        self._finish_pending(leave=may_lag)
        self.status.enter("sample")

    def flush(self) -> None:
        if self.status.is_buffering:
            self._finish_pending(leave=0)
            for table in self._device_tables.values():
                table.store_residents(self.status.beat)
            self.status.end_buffering()

    def gradients(self, batch: Batch, rows: BatchRows | None = None) -> Gradients:
        """If the device runs out of memory, halve the slices. The batch stays whole."""
        self._load_residents()
        rows = rows or self._batch_rows(batch)
        while True:
            try:
                self._forward_and_backward(batch, rows)
                break
            except torch.OutOfMemoryError:
                self._slice_size //= 2
                if not self._slice_size:
                    raise
            self._run.clear()
        tables = {
            name: RowGradients(
                ids,
                self._device_tables[name].gradients[: len(ids)],
                self._locations[name].summed_slots,
            )
            for name, ids in rows.ids.items()
        }
        return Gradients(self._loss / batch.unit_weight, tables)

    def _load_residents(self) -> None:
        """Load them at a round's first step: the trainer may have changed the tables meanwhile."""
        if not self.status.is_buffering:
            tables = self._device_tables.values()
            self.status.begin_buffering(has_rows=any(table.has_residents for table in tables))
            for table in tables:
                table.load_residents(self.status.beat)

    def _forward_and_backward(self, batch: Batch, rows: BatchRows) -> None:
        self._locations = {
            name: self._device_tables[name].locate(ids, rows.summed_slots.get(name, 0))
            for name, ids in rows.ids.items()
        }
        self._run(self._begin, {name: each.positions for name, each in self._locations.items()})
        for name, locations in self._locations.items():
            self._device_tables[name].gather_host_rows(locations)
        for positives, draws in slices(batch, self._slice_size):
            self.status.enter("forward")
            self.status.check_halt()
            inputs = self._objective.inputs(batch, rows, positives, draws)
            self._run(self._add_slice, inputs, batch.side)
        terms = penalties_of(batch, rows, self.scorer, self.settings)
        for table, weights, power, by_modulus in terms:
            padded = np.zeros(len(self._device_tables[table].rows), np.float32)
            padded[: len(weights)] = weights
            self._run(self._add_penalty, {"weights": padded}, table, power, by_modulus)

    def _update_residents(self, lr: float) -> None:
        passes: Arrays = {
            name: table.update_passes(self._locations[name], self.settings.optimizer.is_per_use)
            for name, table in self._device_tables.items()
            if table.has_residents
        }
        if passes:
            self._run(self._optimizer_step, passes | {"lr": np.array(lr, np.float32)})

    def _finish_pending(self, leave: int) -> None:
        """Wait for the oldest steps, update their rows in host memory, and count them."""
        while len(self._pending) > leave:
            step = self._pending.popleft()
            self.status.enter("backward")
            step.wait()
            self.status.enter("update")
            optimizer_step(self.tables, step.host_gradients, step.lr, self.scorer, self.settings)
            self.status.count_step(len(step.batch), Loss(*step.loss.tolist()))

    # The rest run on the device, through `self._run`, and never read a value back.

    def _begin(self, positions: Tensors) -> None:
        self._loss.zero_()
        for name, table in self._device_tables.items():
            table.gather_residents(positions[name])

    def _add_slice(self, inputs: Tensors, side: Side) -> None:
        tables = {
            role: self._device_tables[name]
            for role, name in self._objective.table_of.items()
            if role in inputs
        }
        rows = {role: table.rows[inputs[role]].requires_grad_() for role, table in tables.items()}
        loss, positive_loss = self._objective(inputs, rows, side)
        gradients = torch.autograd.grad(loss, list(rows.values()))
        for (role, table), gradient in zip(tables.items(), gradients, strict=True):
            table.gradients.index_add_(0, inputs[role].flatten(), gradient.flatten(0, -2))
        self._loss[:2] += torch.stack([loss.detach(), positive_loss])

    def _add_penalty(self, inputs: Tensors, name: str, power: int, by_modulus: bool) -> None:
        table = self._device_tables[name]
        rows = table.rows.detach().requires_grad_()
        penalty = inputs["weights"] @ penalties(rows, power, by_modulus)
        table.gradients += torch.autograd.grad(penalty, rows)[0]
        self._loss[::2] += penalty.detach()  # the total, and the penalty

    def _optimizer_step(self, inputs: Tensors) -> None:
        for name, table in self._device_tables.items():
            if name in inputs:
                lr = inputs["lr"] * lr_share(name, self.scorer, self.settings)
                table.update_residents(self.settings.optimizer, inputs[name], lr)

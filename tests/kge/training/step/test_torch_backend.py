"""Where rows live, how far the host runs ahead, and what a full device does."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kgeflow.devices.device import Device
from kgeflow.optimizers import OPTIMIZERS
from kgeflow.training.status import Halted
from kgeflow.training.step.torch_objective import Objective

from steps import Setup, assert_same

SMALL = {"train.batch_size": 8, "negatives.count": 5, "negatives.chunk": 3}
PLACEMENTS = {
    "on the device": {"train.tables": "device"},
    "entities on the host": {"train.tables": "host"},
    "some relations too": {"train.tables": "host", "train.workers": 2},
}
EVERYTHING = {"negatives.mask_known": True, "loss.relation_weight": 1, "regularizer.weight": 0.1}
ON_A_FAKE_GPU = """
import pytest, torch
from torch._subclasses.fake_tensor import FakeTensorMode
from kgeflow.models.comparators import DOT
from kgeflow.models.definitions import MODELS
from kgeflow.models.numbers import Numbers
from kgeflow.settings.schema import LossSettings
from kgeflow.training.step.torch_objective import losses, penalties

class Slicing(torch.overrides.TorchFunctionMode):  # which torch's CPU build refuses on a fake GPU
    def __torch_function__(self, function, _, arguments=(), options=None):
        if function is not torch.Tensor.__getitem__:
            return function(*arguments, **options or {})
        whole, index = arguments
        return whole.new_empty(torch.empty(whole.shape, device="meta")[index].shape)

with FakeTensorMode(), Slicing():
    rows, scores = torch.empty(3, 4, device="cuda"), torch.empty(3, device="cuda")
    found = [penalties(rows, 3, by_modulus=True)]
    for model in MODELS.values():
        relations = rows.new_empty(3, 16 if model.relations is Numbers.MATRIX else 4)
        for operator in (model.tail_query, model.head_query):
            found.append(model.comparator.crossed(operator(rows, relations), rows))
    for name in ("softmax", "logsigmoid", "hinge"):
        loss = LossSettings(name=name, adversarial_temperature=1)
        found += losses(scores, rows, rows > 0, rows, loss)
    assert {tensor.device.type for tensor in found} == {"cuda"}
    with pytest.raises(RuntimeError, match="device"):
        DOT.crossed(rows, torch.empty(3, 4))
"""
each_placement = pytest.mark.parametrize("placement", PLACEMENTS.values(), ids=PLACEMENTS)


@each_placement
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_steps_leave_the_tables_as_the_numba_back_end_does(
    device, model_name, placement, optimizer
):
    overrides = SMALL | placement | {"train.optimizer": optimizer, "model.reciprocal": False}
    fused, plain = setups = [
        Setup(b, model_name, overrides, entities=40) for b in ("numba", device)
    ]
    for setup in setups:
        for steps, lr in ((range(9), 0.02), (range(9, 20), 0.01)):
            for table in setup.tables.values():
                table.state[:] = 1  # the first steps from 0 would magnify rounding
            setup.take(steps, lr)
    for name, table in fused.tables.items():
        assert_allclose(plain.tables[name].rows, table.rows, atol=1e-4)
        assert_allclose(plain.tables[name].state, table.state, rtol=1e-3, atol=1e-4)
    assert_allclose(*(np.hstack(setup.status.totals[:3]) for setup in setups), rtol=1e-4)


@pytest.mark.parametrize("staleness", [0, 1, 3])
def test_an_update_lags_by_the_staleness_and_no_more(device, staleness):
    setup = Setup(device, "ComplEx", SMALL | {"train.tables": "host", "train.staleness": staleness})
    entity = setup.tables["entity"].rows
    for step in range(6):
        before = entity.copy()
        setup.backend.step(setup.sampler.batch(step), 0.1)
        assert setup.status.steps == [max(0, step + 1 - staleness)]
        assert (entity != before).any() == (step >= staleness)
    setup.backend.flush()
    assert setup.status.steps == [6]


def test_only_a_workers_own_relations_stay_on_the_device(device):
    setup = Setup(device, "TransR", PLACEMENTS["some relations too"])
    before = {name: setup.tables[name].rows.copy() for name in ("relation", "projection")}

    def changed():
        return [(setup.tables[name].rows != rows).any(1).tolist() for name, rows in before.items()]

    for step in range(2):
        setup.backend.step(setup.sampler.batch(step), 0.1)
    assert changed() == [[True, False, True] * 2] * 2
    assert setup.status.has_lost_updates
    setup.backend.flush()
    assert changed() == [[True] * 6] * 2
    assert not setup.status.has_lost_updates


def test_a_worker_with_no_rows_of_its_own_can_die_without_tearing_the_tables():
    setup = Setup("cpu", "ComplEx", PLACEMENTS["some relations too"] | {"loss.relation_weight": 1})
    setup.backend.step(setup.sampler.batch(0), 0.1)
    assert setup.status[0].has_pending_update
    assert not setup.status.has_lost_updates


@each_placement
def test_a_halt_keeps_the_steps_before_it_and_takes_no_other(device, placement):
    overrides = SMALL | placement | {"train.staleness": 2}
    halted, undisturbed = (Setup(device, "TransE_l2", overrides) for _ in range(2))
    undisturbed.take(range(3), 0.1)
    for step in range(3):
        halted.backend.step(halted.sampler.batch(step), 0.1)
    halted.status.halt()
    for _ in range(2):
        with pytest.raises(Halted):
            halted.backend.step(halted.sampler.batch(3), 0.1)
        halted.backend.flush()
    assert halted.status.totals.steps == 3
    assert_allclose(halted.tables["entity"].rows, undisturbed.tables["entity"].rows, atol=1e-4)


class OnOneDevice(TorchDispatchMode):
    """`meta` itself lets a stray tensor pass in a product or an index."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if torch.is_tensor(leaf)]
        places = {tensor.device.type for tensor in tensors if tensor.dim()}
        assert len(places) < 2 or operation is torch.ops.aten.copy_.default, operation
        self.operations.append(operation)
        return operation(*arguments, **(options or {}))


@each_placement
@pytest.mark.parametrize("chunk", [1, 3])
def test_a_step_reads_no_value_and_strays_from_no_device(model_name, placement, chunk, monkeypatch):
    """A meta tensor has no values, so `.item()` or a shape that depends on one would raise."""
    monkeypatch.setattr(Device, "fetch", lambda _, tensor: np.zeros(tensor.shape, np.float32))
    extras = {"train.optimizer": "adam"} if chunk == 1 else EVERYTHING
    setup = Setup("meta", model_name, SMALL | placement | extras | {"negatives.chunk": chunk})
    with OnOneDevice() as mode:
        setup.backend.step(setup.sampler.batch(0), 0.1)
    assert torch.ops.aten.index_add_.default in mode.operations


@pytest.mark.slow
def test_the_formulas_keep_a_gpus_tensors_on_it():
    """In a process of its own, which a fake GPU can abort."""
    subprocess.run([sys.executable, "-P", "-c", ON_A_FAKE_GPU], check=True)


@pytest.mark.gpu
@each_placement
def test_torch_finds_no_wait_in_a_step(model_name, placement):
    setup = Setup("cuda:0", model_name, SMALL | placement | EVERYTHING | {"train.staleness": 9})
    setup.take([0, 2], 0.1)  # recording a graph does wait
    torch.cuda.set_sync_debug_mode("error")
    try:
        setup.backend.step(setup.sampler.batch(4), 0.1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert setup.status.steps == [2]


def test_running_out_of_memory_halves_the_slices_and_keeps_the_gradient(device, monkeypatch):
    def in_little_memory(objective, inputs, *rest):
        sizes.append(inputs["anchors"].numel())
        if sizes[-1] > room:
            raise torch.OutOfMemoryError
        return whole(objective, inputs, *rest)

    expected, whole = Setup(device, "RotatE", {}).gradients(), Objective.__call__
    monkeypatch.setattr(Objective, "__call__", in_little_memory)
    sizes, room = [], 10
    assert_same(Setup(device, "RotatE", {}).gradients(), expected)
    assert sizes[:3] == [30, 15, 7]

    room, setup = 0, Setup(device, "RotatE", {})
    before = setup.tables["entity"].rows.copy()
    with pytest.raises(torch.OutOfMemoryError):
        setup.take([0], 0.1)
    assert_array_equal(setup.tables["entity"].rows, before)


@pytest.mark.gpu
def test_a_gpu_that_is_really_full():
    overrides = {"model.dim": 2048, "negatives.count": 1024, "negatives.chunk": 1}
    expected = Setup("numba", "RotatE", overrides, entities=1024).gradients()
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 300e6  # the negatives' rows alone take 250 MB
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        failures = torch.cuda.memory_stats().get("num_ooms", 0)
        setup = Setup("cuda:0", "RotatE", overrides, entities=1024)
        for _ in range(4):
            assert_same(setup.gradients(), expected)
        assert torch.cuda.memory_stats()["num_ooms"] > failures
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

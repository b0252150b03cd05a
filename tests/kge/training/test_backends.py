"""The fused back end against autograd, and autograd against the papers' formulas."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kgeflow.settings.derived import GraphSize, resolve
from kgeflow.training import numba_backend, torch_backend
from kgeflow.training.backend import Stopwatch
from kgeflow.training.numba_backend import NumbaBackend
from kgeflow.training.sampler import Sampler
from kgeflow.training.tables import initialise, lay_out, scorer_for
from kgeflow.training.torch_backend import TorchBackend

from support import FORMULAS, as_complex

RELATIONS = 3
BACKENDS = [NumbaBackend, TorchBackend]
USUAL = {"model.dim": 8, "model.gamma": 3, "model.init": "normal", "model.init_scale": 0.5}

any_settings = st.fixed_dictionaries(
    {
        "model.dim": st.integers(1, 70).map(lambda half: 2 * half),
        "model.reciprocal": st.booleans(),
        "loss.name": st.sampled_from(["softmax", "logsigmoid", "bce", "hinge"]),
        "loss.pairwise": st.booleans(),
        "loss.margin": st.sampled_from([0.3, 2]),
        "regularizer.name": st.sampled_from(["n3", "lp"]),
        "regularizer.power": st.integers(1, 3),
        "loss.adversarial_temperature": st.sampled_from([0, 0.5, 1]),
        "regularizer.weight": st.sampled_from([0, 0.1]),
        "negatives.count": st.integers(1, 70),
        "negatives.chunk": st.integers(1, 40),
        "train.batch_size": st.integers(1, 40),
        "train.seed": st.integers(0, 99),
    }
)


class Setup:
    def __init__(self, backend, model_name, given, entities=12):
        given = USUAL | given | {"model.name": model_name}
        self.settings = resolve(given, GraphSize(entities, 30, 0))
        scorer = scorer_for(self.settings, RELATIONS)
        self.tables = lay_out(
            scorer, entities, self.settings, lambda _, shape: np.zeros(shape, "f4")
        )
        initialise(self.tables, scorer, self.settings)
        part = np.random.default_rng(0).integers(0, (entities, RELATIONS, entities), (30, 3))
        self.sampler = Sampler(part, np.arange(entities), scorer, self.settings, worker=0)
        self.backend = backend(self.tables, scorer, self.settings)

    def gradients(self, step=0):
        return self.backend.gradients(self.sampler.batch(step), Stopwatch())


def assert_same(found, expected):
    assert_allclose(found.loss, expected.loss, rtol=1e-4, atol=1e-4)
    for name, (ids, values) in expected.tables.items():
        assert_array_equal(found.tables[name].ids, ids)
        noise = 1e-4 * float(abs(values).max()) + 1e-6
        assert_allclose(found.tables[name].values, values, rtol=1e-3, atol=noise)


@given(given=any_settings, entities=st.integers(1, 50), step=st.integers(0, 9))
def test_the_back_ends_agree_on_the_loss_and_gradients(model_name, given, entities, step):
    assert_same(*(Setup(b, model_name, given, entities).gradients(step) for b in BACKENDS))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("step", [0, 1])
def test_softmax_over_every_entity_is_one_versus_all_with_n3(backend, model_name, reciprocal, step):
    given = {"negatives.count": 12, "regularizer.weight": 0.3, "model.reciprocal": reciprocal}
    setup = Setup(backend, model_name, given)
    entity, relation = (table.rows.astype(np.float64) for table in setup.tables.values())
    batch = setup.sampler.batch(step)

    anchors, relations = entity[batch.anchors], relation[batch.relations]
    ends = (anchors[:, None], entity) if reciprocal or step == 0 else (entity, anchors[:, None])
    scores = FORMULAS[model_name](ends[0], relations[:, None], ends[1], 3)
    expected = (np.logaddexp.reduce(scores, 1) - scores[range(len(batch)), batch.answers]).sum()
    factors = [anchors, entity[batch.answers]] + ([] if model_name == "RotatE" else [relations])
    numbers = as_complex if model_name in ("ComplEx", "RotatE") else np.asarray
    expected += 0.3 * sum((abs(numbers(rows)) ** 3).sum() for rows in factors)
    assert_allclose(setup.gradients(step).loss, expected, rtol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_slices_of_a_batch_add_up_to_the_same_gradient(backend, model_name, monkeypatch):
    given = {"negatives.count": 5, "negatives.chunk": 11}
    whole = Setup(backend, model_name, given).gradients()
    monkeypatch.setattr(numba_backend, "SCORES_PER_SLICE", 20)
    monkeypatch.setattr(torch_backend, "FLOATS_PER_SLICE", 20)
    assert_same(Setup(backend, model_name, given).gradients(), whole)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("value", [0, 1])
def test_a_distance_of_zero_gives_a_modest_gradient(backend, model_name, value):
    setup = Setup(backend, model_name, {"regularizer.weight": 0.1})
    setup.tables["entity"].rows[:], setup.tables["relation"].rows[:] = value, 0
    for _, values in setup.gradients().tables.values():
        assert float(abs(values).max()) < 10


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("optimizer", ["adagrad", "row_adagrad"])
def test_adagrad_changes_the_touched_rows_and_no_others(backend, optimizer):
    given = {"train.optimizer": optimizer, "train.batch_size": 4, "negatives.count": 3}
    setup = Setup(backend, "ComplEx", given, entities=40)
    rows, sums = setup.tables["entity"].rows.astype(np.float64), np.zeros((40, 8))
    for step in range(5):
        before = setup.tables["entity"].rows.copy()
        gradients = setup.gradients(step)
        ids, values = gradients.tables["entity"]
        values = np.asarray(values).astype(np.float64)
        sums[ids] += values**2 if optimizer == "adagrad" else (values**2).mean(1, keepdims=True)
        rows[ids] -= 0.3 * values / (np.sqrt(sums[ids]) + 1e-10)
        setup.backend.update(gradients, rate=0.3)
        assert_allclose(setup.tables["entity"].rows, rows, atol=1e-5)
        assert_array_equal(
            np.delete(setup.tables["entity"].rows, ids, 0), np.delete(before, ids, 0)
        )


@pytest.mark.parametrize("backend", BACKENDS)
def test_adam_is_torchs_for_each_row_over_the_steps_that_touch_it(backend):
    given = {"train.optimizer": "adam", "train.batch_size": 4, "negatives.count": 3}
    setup = Setup(backend, "DistMult", given, entities=40)
    rows = [torch.tensor(row, requires_grad=True) for row in setup.tables["entity"].rows]
    oracle = torch.optim.Adam(rows, lr=0.03)
    for step in range(12):
        gradients = setup.gradients(step)
        oracle.zero_grad()
        for index, values in zip(*gradients.tables["entity"], strict=True):
            rows[index].grad = torch.asarray(values, copy=True)
        oracle.step()
        setup.backend.update(gradients, rate=0.03)
    assert_allclose(setup.tables["entity"].rows, torch.stack(rows).detach(), atol=1e-5)

"""The numba back end against autograd, and autograd against the papers' formulas."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn.functional import softplus

from kgeflow.models.definitions import MODELS
from kgeflow.training.step import limits
from kgeflow.training.step.sampler import LazyMatrix

from oracles import as_complex
from steps import BACKENDS, RELATIONS, Setup, any_settings, assert_same, even


def cross_entropies(scores, answers):
    return np.logaddexp.reduce(scores, 1) - scores[range(len(answers)), answers]


@given(overrides=any_settings, entities=st.integers(1, 50), step=st.integers(0, 9))
def test_the_back_ends_agree_on_the_loss_and_gradients(
    device, model_name, overrides, entities, step
):
    setups = (
        Setup(b, model_name, even(overrides, model_name), entities, True) for b in ("numba", device)
    )
    assert_same(*(setup.gradients(step) for setup in setups))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("step", [0, 1])
def test_softmax_over_every_entity_is_one_versus_all_with_n3(backend, model_name, reciprocal, step):
    overrides = {"negatives.count": 12, "regularizer.weight": 0.3, "model.reciprocal": reciprocal}
    setup = Setup(backend, model_name, overrides)
    entity, relation, *_ = (table.rows.astype(np.float64) for table in setup.tables.values())
    batch = setup.sampler.batch(step)

    expected = cross_entropies(setup.all_scores(batch), batch.answers).sum()
    factors = [entity[batch.anchors], entity[batch.answers], relation[batch.relations]]
    if model_name == "PairRE":
        del factors[:2]
    of_free_size = {"RotatE": 2, "pRotatE": 0}.get(model_name, 3)
    numbers = as_complex if model_name in ("ComplEx", "RotatE") else np.asarray
    penalty = 0.3 * sum((abs(numbers(rows)) ** 3).sum() for rows in factors[:of_free_size])
    assert_allclose(setup.gradients(step).loss, (expected + penalty, 0, penalty), rtol=1e-5)


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("step", [0, 1])
def test_relation_prediction_adds_a_softmax_over_the_relations(model_name, reciprocal, step):
    overrides = {"model.reciprocal": reciprocal}
    setup = Setup("numba", model_name, overrides | {"loss.relation_weight": 2})
    without = Setup("numba", model_name, overrides).gradients(step).loss
    added = setup.gradients(step).loss.total - without.total

    batch, rows = setup.sampler.batch(step), np.arange(RELATIONS * (1 + reciprocal))
    scores = setup.scores(batch, batch.anchors[:, None], rows, batch.answers[:, None])
    weight = 2 if MODELS[model_name].relation_query else 0
    assert_allclose(added, weight * cross_entropies(scores, batch.relations).sum(), rtol=1e-4)


@pytest.mark.parametrize("chunk", [1, 7])
@pytest.mark.parametrize("step", [0, 1])
def test_the_rotate_codes_objective(chunk, step):
    """Subsampling weights, no known answer among the negatives, a penalty on whole tables."""
    overrides = {"model.reciprocal": False, "negatives.count": 12, "negatives.chunk": chunk}
    overrides |= {"loss.name": "logsigmoid", "loss.subsampling": True, "negatives.mask_known": True}
    overrides |= {"regularizer.name": "lp", "regularizer.power": 3, "regularizer.over": "tables"}
    overrides |= {"loss.adversarial_temperature": 0.5, "regularizer.weight": 0.01}
    setup = Setup("numba", "RotatE", overrides)
    batch, known = setup.sampler.batch(step), setup.triples

    positives, negatives, weights = [], [], []
    rows = zip(batch.anchors, batch.relations, batch.answers, setup.all_scores(batch), strict=True)
    for anchor, r, answer, scores in rows:
        h, t = (answer, anchor) if step else (anchor, answer)
        tails, heads = (
            known[(known[:, :2] == (h, r)).all(1), 2],
            known[(known[:, 1:] == (r, t)).all(1), 0],
        )
        others = np.delete(scores, heads if step else tails)
        shares = np.exp(0.5 * others) / np.exp(0.5 * others).sum()
        positives.append(np.logaddexp(0, -scores[answer]) / 2)
        negatives.append(shares @ np.logaddexp(0, others) / 2)
        weights.append((len(tails) + len(heads) + 6) ** -0.5)
    penalty = 0.01 * sum((abs(table.rows) ** 3).sum() for table in setup.tables.values())
    positive, negative = np.average([positives, negatives], axis=1, weights=weights)
    expected = (positive + negative + penalty, positive, penalty)
    assert_allclose(np.divide(setup.gradients(step).loss, len(batch)), expected, rtol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("step", [0, 1])
def test_a_known_false_answer_adds_a_comparison_with_the_true_one(backend, model_name, step):
    overrides = {"negatives.known_false": "a file", "negatives.known_false_weight": 2}
    setup = Setup(backend, model_name, overrides)
    batch = setup.sampler.batch(step)
    side = batch.side
    false = {(t[side.anchor], t[1], t[side.answer]) for t in setup.sampler.data.known_false}
    queries = list(zip(batch.anchors, batch.relations % RELATIONS, strict=True))
    has_any = [query in {triple[:2] for triple in false} for query in queries]
    drawn = [(*query, e) in false for query, e in zip(queries, batch.false_answers, strict=True)]
    assert drawn == has_any
    assert 0 < sum(has_any) < len(batch)

    scores, rows = setup.all_scores(batch), range(len(batch))
    gaps = scores[rows, batch.false_answers] - scores[rows, batch.answers]
    added = (
        setup.gradients(step).loss.total - Setup(backend, model_name, {}).gradients(step).loss.total
    )
    assert_allclose(added, 2 * np.logaddexp(0, gaps)[has_any].sum(), rtol=1e-3)


def test_an_edge_weight_multiplies_its_triples_loss_once():
    setup = Setup("numba", "TransR", {"negatives.count": 12}, weighted=True)
    setup.triples[:, 0] = np.arange(30) % 12  # so that no two triples are the same
    setup.triples[:, 1] = np.arange(30) // 12
    batch = setup.sampler.batch(0)
    weights = setup.sampler.data.weights[batch.anchors + 12 * batch.relations]
    expected = weights @ cross_entropies(setup.all_scores(batch), batch.answers)
    assert_allclose(setup.gradients().loss.total, expected, rtol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_dgl_kes_step(backend):
    """Its penalty and its update, from a separate autograd leaf for each row that it gathers."""
    overrides = {"model.reciprocal": False, "negatives.count": 10, "negatives.chunk": 10}
    overrides |= {"loss.name": "logsigmoid", "train.optimizer": "per_use_adagrad"}
    overrides |= {"regularizer.name": "lp", "regularizer.power": 3, "regularizer.over": "rows"}
    setup = Setup(backend, "DistMult", overrides | {"regularizer.weight": 0.01})
    batch = setup.sampler.batch(0)
    entity, relation = (torch.tensor(table.rows) for table in setup.tables.values())
    distinct, ends = np.unique([batch.anchors, batch.answers], return_inverse=True)
    groups = [(entity, distinct), (entity, batch.negatives.ravel()), (relation, batch.relations)]
    own, drawn, relations = leaves = [table[ids].requires_grad_() for table, ids in groups]

    queries = own[ends[0]] * relations
    positives = (queries * own[ends[1]]).sum(1)
    negatives = (queries.view(3, 10, 8) @ drawn.view(3, 10, 8).mT).view(30, 10)
    is_answer = batch.negatives.repeat(10, 0) == batch.answers[:, None]
    negatives = negatives.masked_fill(torch.tensor(is_answer), -1e9)
    costs = softplus(-positives) + (negatives.detach().softmax(1) * softplus(negatives)).sum(1)
    (costs.mean() / 2 + 0.01 * sum((leaf.abs() ** 3).sum() for leaf in leaves)).backward()
    sums = {id(entity): torch.zeros(12), id(relation): torch.zeros(RELATIONS)}
    for (table, ids), leaf in zip(groups, leaves, strict=True):
        totals = sums[id(table)].index_add_(0, torch.tensor(ids), (leaf.grad**2).mean(1))
        table.index_add_(0, torch.tensor(ids), -0.1 * leaf.grad / totals[ids, None].sqrt())

    setup.take([0], lr=0.1)
    assert_allclose(setup.tables["entity"].rows, entity, atol=1e-5)
    assert_allclose(setup.tables["relation"].rows, relation, atol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_bfloat16_rounds_dot_products_and_no_distance(backend, model_name):
    exact, rounded = (
        Setup(backend, model_name, {"train.precision": precision}).gradients().tables["entity"]
        for precision in ("fp32", "bf16")
    )
    error = float(abs(rounded.values - exact.values).max() / abs(exact.values).max())
    assert error == 0 if MODELS[model_name].comparator.is_distance else 0 < error < 0.02


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("chunk", [1, 11])
def test_slices_of_a_batch_add_up_to_the_same_gradient(backend, model_name, chunk, monkeypatch):
    overrides = {"negatives.count": 5, "negatives.chunk": chunk, "loss.relation_weight": 1}
    whole = Setup(backend, model_name, overrides).gradients()
    for floats in (40, 300, 1000):
        monkeypatch.setattr("kgeflow.training.step.limits.FLOATS_PER_SLICE", floats)
        monkeypatch.setattr("kgeflow.devices.device.floats_at_once", lambda _, most=floats: most)
        assert_same(Setup(backend, model_name, overrides).gradients(), whole)


@pytest.mark.parametrize("backend", BACKENDS)
@given(overrides=any_settings, step=st.integers(0, 9))
def test_negatives_too_many_to_hold_give_the_same_gradient(backend, overrides, step):
    def by_row(gradients):
        sums = {name: np.zeros_like(table.rows) for name, table in setup.tables.items()}
        for name, (ids, values, _) in gradients.tables.items():
            np.add.at(sums[name], ids, np.asarray(values))
        return gradients.loss, sorted(gradients.tables["entity"].ids), *sums.values()

    setup = Setup(backend, "DistMult", overrides, entities=90)
    expected = by_row(setup.gradients(step))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_NEGATIVES_HELD", 0)
        assert isinstance(setup.sampler.batch(step).negatives, LazyMatrix)
        for found, whole in zip(by_row(setup.gradients(step)), expected, strict=True):
            assert_allclose(found, whole, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("value", [0, 1])
def test_a_distance_of_zero_gives_a_modest_gradient(backend, model_name, value):
    setup = Setup(backend, model_name, {"regularizer.weight": 0.1})
    setup.tables["entity"].rows[:], setup.tables["relation"].rows[:] = value, 0
    for _, values, _ in setup.gradients().tables.values():
        assert float(abs(values).max()) < 10


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("optimizer", ["adagrad", "row_adagrad"])
def test_adagrad_changes_the_touched_rows_and_no_others(backend, optimizer):
    overrides = {"train.optimizer": optimizer, "train.batch_size": 4, "negatives.count": 3}
    setup = Setup(backend, "ComplEx", overrides, entities=40)
    rows, sums = setup.tables["entity"].rows.astype(np.float64), np.zeros((40, 8))
    for step in range(5):
        before = setup.tables["entity"].rows.copy()
        gradients = setup.gradients(step)
        ids, values, _ = gradients.tables["entity"]
        values = np.asarray(values).astype(np.float64)
        sums[ids] += values**2 if optimizer == "adagrad" else (values**2).mean(1, keepdims=True)
        rows[ids] -= 0.3 * values / (np.sqrt(sums[ids]) + 1e-10)
        setup.take([step], lr=0.3)
        assert_allclose(setup.tables["entity"].rows, rows, atol=1e-5)
        assert_array_equal(
            np.delete(setup.tables["entity"].rows, ids, 0), np.delete(before, ids, 0)
        )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("optimizer", ["adam", "dense_adam"])
def test_adam_is_torchs_for_each_row_over_the_steps_that_update_it(backend, optimizer):
    overrides = {"train.optimizer": optimizer, "train.batch_size": 4, "negatives.count": 3}
    setup = Setup(backend, "DistMult", overrides, entities=40)
    rows = [torch.tensor(row, requires_grad=True) for row in setup.tables["entity"].rows]
    oracle = torch.optim.Adam(rows, lr=0.03)
    for step in range(12):
        gradients = setup.gradients(step)
        oracle.zero_grad()
        ids, sums, _ = gradients.tables["entity"]
        assert (len(ids) == 40) == (optimizer == "dense_adam")
        for index, values in zip(ids, sums, strict=True):
            rows[index].grad = torch.asarray(values, copy=True)
        oracle.step()
        setup.take([step], lr=0.03)
    assert_allclose(setup.tables["entity"].rows, torch.stack(rows).detach(), atol=1e-5)

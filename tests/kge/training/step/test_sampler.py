from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgeflow.models.scorer import Side
from kgeflow.settings.derived import GraphSize, resolve
from kgeflow.settings.overrides import merge_overrides
from kgeflow.settings.schema import steps_per_epoch
from kgeflow.training.planning.schedule import (
    is_validation_due,
    lr_at,
    lr_drops_by,
    next_round,
    steps_by_worker,
)
from kgeflow.training.step.negatives import stratified_pool
from kgeflow.training.step.sampler import Sampler
from kgeflow.training.step.train_data import TrainData
from kgeflow.training.tables import scorer_for

CANDIDATES = np.arange(0, 2000, 2)


def sampler(triples, overrides, worker=0):
    settings = resolve(overrides, GraphSize(len(CANDIDATES), triples, 0))
    rows = np.arange(triples)[:, None] * [1, 0, 1] + [0, 1, 1000]
    return Sampler(
        TrainData(rows, CANDIDATES, np.arange(3)), scorer_for(settings, 3), settings, worker
    )


@given(st.integers(1, 200), st.integers(1, 70), st.integers(1, 70), st.integers(0, 3))
def test_an_epoch_presents_each_triple_once_for_each_side(triples, batch_size, chunk, epoch):
    source = sampler(triples, {"train.batch_size": batch_size, "negatives.chunk": chunk})
    steps = steps_per_epoch(triples, batch_size)
    batches = [source.batch(epoch * steps + step) for step in range(steps)]
    for side, first_anchor, relation in ((Side.TAIL, 0, 1), (Side.HEAD, 1000, 1 + 3)):
        own = batches[side::2]
        anchors = [a for b in own for rows, _ in b.slices(5) for a in b.anchors[rows]]
        assert sorted(anchors) == list(range(first_anchor, first_anchor + triples))
        assert {r for batch in own for r in batch.relations} == {relation}
    assert all((abs(batch.answers - batch.anchors) == 1000).all() for batch in batches)
    assert all(np.isin(batch.negatives, CANDIDATES).all() for batch in batches)


def test_negatives_from_the_batch_start_with_the_chunks_own_answers():
    overrides = {"negatives": {"count": 3, "from_batch": 5, "chunk": 4}, "train.batch_size": 10}
    batch = sampler(10, merge_overrides(overrides)).batch(0)
    places = [[0, 1, 2, 3, 4], [4, 5, 6, 7, 8], [8, 9, 0, 1, 2]]
    assert batch.negatives[:, 3:].tolist() == batch.answers[places].tolist()


def test_corrected_negatives_estimate_a_sum_over_all_entities_without_bias():
    source = sampler(8, merge_overrides({"negatives": {"count": 400, "from_batch": 4, "chunk": 2}}))
    source.data.triples[:, 2] = [0, 0, 0, 0, 0, 2, 2, 4]
    values = np.where(np.arange(2000) < 5, 500.0, 1.0)  # the popular hold most of the sum
    batches = [source.batch(2 * epoch) for epoch in range(300)]
    estimates = [(values[b.negatives] * np.exp(b.corrections)).sum(1) for b in batches]
    assert abs(np.mean(estimates) / values[CANDIDATES].sum() - 1) < 0.02


def test_seeds_workers_and_epochs_each_have_their_own_randomness():
    def first_batch(seed=0, worker=0, step=0):
        batch = sampler(100, {"train.seed": seed, "negatives.count": 9}, worker).batch(step)
        return batch.anchors.tobytes(), batch.negatives.tobytes()

    assert first_batch() == first_batch()
    batches = [first_batch(), first_batch(seed=1), first_batch(worker=1), first_batch(step=2)]
    assert [len(set(values)) for values in zip(*batches, strict=True)] == [4, 4]


@given(st.lists(st.integers(0, 300), min_size=1), st.integers(0, 90), st.integers(0, 90))
def test_rounds_hand_out_every_step_and_validate_on_time(steps, validate_every, sync_interval):
    done, validated, dropped = np.zeros(len(steps), int), [], []
    overrides = {
        "validate_every": validate_every,
        "sync_interval": sync_interval,
        "lr_drop_step": 70,
    }
    train = resolve(merge_overrides({"train": overrides}), GraphSize(9, 400, 9)).train
    while done.sum() < sum(steps):
        shares = next_round(done.tolist(), steps, train)
        assert min(shares) >= 0
        assert 0 < sum(shares) <= (sync_interval or sum(steps))
        done += shares
        validated += [done.sum()] * is_validation_due(int(done.sum()), sum(steps), train)
        dropped += [done.sum()] * (lr_drops_by(done.sum(), train) - len(dropped))
    assert dropped == [70 * 3**n for n in range(9) if 70 * 3**n <= sum(steps)]
    assert done.tolist() == steps
    due = range(validate_every, sum(steps) + 1, validate_every) if validate_every else []
    assert validated == list(due)


def test_a_workers_steps_are_in_proportion_to_its_part():
    def steps(overrides):
        train = resolve(overrides | {"train.batch_size": 10}, GraphSize(9, 400, 0)).train
        return steps_by_worker(train, [300, 0, 100])

    assert steps({"train.steps": 40}) == [30, 0, 10]
    assert steps({"train.epochs": 2}) == [120, 0, 40]


@given(st.lists(st.integers(0, 9), min_size=1).filter(sum), st.integers(0, 50), st.integers(0, 5))
def test_a_raised_length_takes_no_step_away_from_a_worker(sizes, length, more):
    shorter, longer = (
        resolve({"train.steps": steps}, GraphSize(9, 400, 0)).train
        for steps in (length, length + more)
    )
    done = steps_by_worker(shorter, sizes)
    planned = np.array(steps_by_worker(longer, sizes, done))
    assert (planned.sum(), (planned >= done).all()) == (length + more, True)
    assert not planned[np.equal(sizes, 0)].any()


def test_the_rate_holds_and_then_falls_to_zero():
    def rates(share):
        train = resolve({"train.lr": 2, "train.lr_decay_share": share}, GraphSize(9, 400, 0)).train
        return [lr_at(done, train) for done in (0, 0.5, 0.75, 1)]

    assert rates(0) == [2, 2, 2, 2]
    assert rates(0.5) == [2, 2, 1, 0]
    assert rates(1) == [2, 1, 0.5, 0]


@pytest.mark.parametrize("share", [0.5, 1])
def test_typed_negatives_have_the_answers_types_and_exact_corrections(share):
    sizes = [5, 20, 75]
    kinds = np.repeat(range(3), sizes)
    spans = np.searchsorted(kinds, kinds[:, None] + [0, 1])
    triples = np.stack([np.full(24, 99), np.zeros(24, int), np.arange(24) % 12], axis=1)
    data = TrainData(
        triples, np.arange(100), np.arange(1), by_kind=np.arange(100), kind_spans=spans
    )
    overrides = {"negatives": {"count": 8, "chunk": 8, "typed": share}, "train.batch_size": 24}
    settings = resolve(merge_overrides(overrides), GraphSize(100, 24, 0))
    source = Sampler(data, scorer_for(settings, 1), settings, 0)

    batches = [source.batch(2 * step) for step in range(1500)]
    assert kinds[batches[0].answers].tolist() == [0] * 10 + [1] * 14
    drawn = np.stack([batch.negatives for batch in batches])
    assert (kinds[drawn[:, 0, : round(8 * share)]] == 0).all()
    assert (kinds[drawn] == 2).any() == (share < 1)
    expected = np.exp(-np.stack([batch.corrections for batch in batches]))
    for chunk in range(3):
        counts = np.bincount(drawn[:, chunk].ravel()) / len(batches)
        assert counts[drawn[:, chunk]].mean() == pytest.approx(expected[:, chunk].mean(), rel=0.03)
        np.testing.assert_allclose(counts[drawn[:, chunk]], expected[:, chunk], rtol=0.5)


def stratified(degrees, count, chunk):
    """A sampler of batches of 6, whose entities with a negative degree are inactive."""
    overrides = {"negatives": {"sampler": "stratified", "count": count, "chunk": chunk}}
    source = sampler(6, merge_overrides(overrides, {"train.batch_size": 6}))
    pool, log_shares = stratified_pool(np.flatnonzero(np.array(degrees) >= 0), np.array(degrees))
    return replace(source, data=source.data._replace(pool=pool, log_shares=log_shares))


@given(st.lists(st.integers(-9, 500), max_size=30), st.integers(1, 40), st.integers(1, 6))
def test_each_stratified_pass_estimates_every_active_entitys_score_once(degrees, count, chunk):
    degrees = [0, *degrees]
    source = stratified(degrees, count, chunk)
    size = len(source.data.pool)
    batches = [source.batch(step) for step in range(2 * size // count + 1)]
    drawn = np.concatenate([batch.negatives for batch in batches], None)
    weights = np.exp(np.concatenate([batch.corrections for batch in batches], None))
    for own in (slice(size), slice(size, 2 * size)):
        totals = np.bincount(drawn[own], weights[own], len(degrees)) * count / size
        np.testing.assert_allclose(totals, np.array(degrees) >= 0, atol=1e-5)


def test_stratified_passes_follow_the_root_of_the_degree_and_are_shuffled_anew():
    source = stratified([0, 3, 8, 35] * 10, count=120, chunk=6)
    first, second = (source.batch(step).negatives[0] for step in range(2))
    assert np.bincount(first).tolist() == np.bincount(second).tolist() == [1, 2, 3, 6] * 10
    assert first.tolist() != second.tolist()
    assert first.tolist() != replace(source, worker=1).batch(0).negatives[0].tolist()


def test_stratified_negatives_that_are_too_many_to_hold_are_the_same(monkeypatch):
    source = stratified(range(50), count=7, chunk=2)
    whole = source.batch(3)
    monkeypatch.setattr("kgeflow.training.step.limits.MAX_NEGATIVES_HELD", 7)
    lazy = source.batch(3)
    assert lazy.negatives[1:3].tolist() == whole.negatives[1:3].tolist()
    assert lazy.corrections[1:3].tolist() == whole.corrections[1:3].tolist()

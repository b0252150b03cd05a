import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kgeflow.models.scorer import Side
from kgeflow.settings.derived import GraphSize, resolve
from kgeflow.settings.schema import steps_per_epoch
from kgeflow.training.sampler import Sampler
from kgeflow.training.schedule import rate_at, rounds, steps_by_worker
from kgeflow.training.tables import scorer_for

CANDIDATES = np.arange(0, 2000, 2)


def sampler(triples, given, worker=0):
    settings = resolve(given, GraphSize(len(CANDIDATES), triples, 0))
    part = np.arange(triples)[:, None] * [1, 0, 1] + [0, 1, 1000]
    return Sampler(part, CANDIDATES, scorer_for(settings, 3), settings, worker)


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


def test_seeds_workers_and_epochs_each_have_their_own_randomness():
    def first_batch(seed=0, worker=0, step=0):
        batch = sampler(100, {"train.seed": seed, "negatives.count": 9}, worker).batch(step)
        return batch.anchors.tobytes(), batch.negatives.tobytes()

    assert first_batch() == first_batch()
    batches = [first_batch(), first_batch(seed=1), first_batch(worker=1), first_batch(step=2)]
    assert [len(set(values)) for values in zip(*batches, strict=True)] == [4, 4]


@given(st.lists(st.integers(0, 300), min_size=1), st.integers(0, 90), st.integers(0, 90))
def test_rounds_hand_out_every_step_and_validate_on_time(steps, validate_every, sync_interval):
    done, validated = np.zeros(len(steps), int), []
    for shares, validate in rounds(steps, validate_every, sync_interval):
        assert min(shares) >= 0
        assert 0 < sum(shares) <= (sync_interval or sum(steps))
        done += shares
        validated += [done.sum()] * validate
    assert done.tolist() == steps
    due = range(validate_every, sum(steps) + 1, validate_every) if validate_every else []
    assert validated == list(due)


def test_a_workers_steps_are_in_proportion_to_its_part():
    def steps(given):
        train = resolve(given | {"train.batch_size": 10}, GraphSize(9, 400, 0)).train
        return steps_by_worker(train, [300, 0, 100])

    assert steps({"train.steps": 40}) == [30, 0, 10]
    assert steps({"train.epochs": 2}) == [120, 0, 40]


def test_the_rate_holds_and_then_falls_to_zero():
    def rates(share):
        train = resolve({"train.lr": 2, "train.lr_decay_share": share}, GraphSize(9, 400, 0)).train
        return [rate_at(done, train) for done in (0, 0.5, 0.75, 1)]

    assert rates(0) == [2, 2, 2, 2]
    assert rates(0.5) == [2, 2, 1, 0]
    assert rates(1) == [2, 1, 0.5, 0]

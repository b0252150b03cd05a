from itertools import combinations_with_replacement, pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kgeflow.settings.schema import TrainSettings
from kgeflow.training.buckets.layout import ALIGNED_ROWS, EMPTY, BucketLayout


@st.composite
def layouts(draw, max_entities=10**8):
    buckets = draw(st.integers(2, 24))
    return BucketLayout(draw(st.integers(1, max_entities)), buckets, draw(st.integers(2, buckets)))


@given(layouts())
def test_every_pair_of_buckets_meets_and_each_state_needs_one_read(layout):
    held = [sorted(set(state) - {EMPTY}) for state in layout.states.tolist()]
    assert {len(own) for own in held} == {layout.held}
    met = {pair for own in held for pair in combinations_with_replacement(own, 2)}
    assert met == set(combinations_with_replacement(range(layout.buckets), 2))
    for before, after in pairwise(layout.states):
        [slot] = np.flatnonzero((before != after) & (after != EMPTY))
        assert before[slot] == EMPTY
    train = TrainSettings.model_construct(buckets=layout.buckets, buckets_in_memory=layout.held)
    assert train.swaps == len(layout.states) - 1


def test_a_quarter_of_16_buckets_takes_42_swaps_where_38_is_the_bound():
    assert len(BucketLayout(1000, 16, 4).states) - 1 == 42


@given(layouts())
def test_the_buckets_cover_the_table_with_little_padding(layout):
    blocks = layout.shuffle_blocks(np.random.default_rng(0))
    assert sorted(blocks.ravel()) == list(range(layout.padded_rows // layout.block_rows))
    assert layout.entities <= layout.padded_rows <= 1.04 * layout.entities + layout.buckets
    assert layout.block_rows < ALIGNED_ROWS or layout.block_rows % ALIGNED_ROWS == 0


@given(layouts())
def test_a_pair_goes_only_to_states_that_hold_it_and_to_each_of_them(layout):
    generator = np.random.default_rng(0)
    heads, tails = generator.integers(layout.buckets, size=(2, 300))
    chosen = layout.states[layout.choose_states(heads, tails, generator)]
    assert (chosen == heads[:, None]).any(axis=1).all()
    assert (chosen == tails[:, None]).any(axis=1).all()
    zeros = np.zeros(2000, np.int64)
    with_zero = np.flatnonzero((layout.states == 0).any(axis=1))
    assert set(layout.choose_states(zeros, zeros, generator)) == set(with_zero)

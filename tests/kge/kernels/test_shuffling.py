import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kgeflow.kernels.shuffling import draw, key_for, permute

keys = st.integers(0, 2**62 - 1)


@given(st.integers(1, 5000), keys)
def test_every_key_gives_a_permutation(size, key):
    assert sorted(permute(np.arange(size), size, key)) == list(range(size))


@given(st.integers(2**31, 2**40), keys)
def test_a_huge_range_needs_no_memory(size, key):
    found = permute(np.arange(size - 100, size), size, key)
    assert len(set(found)) == 100
    assert 0 <= found.min() <= found.max() < size


@given(st.integers(1, 60), st.integers(1, 60), keys)
def test_a_draw_repeats_nothing_before_it_has_to(count, size, key):
    for sample in draw(3, count, size, key):
        uses = np.bincount(sample, minlength=size)
        assert (len(uses), uses.sum()) == (size, count)
        assert uses.max() - uses.min() <= 1


def test_neighbouring_draws_are_uniform_and_independent():
    size, samples = 23, 200_000
    pairs = draw(samples, 2, size, key_for("test"))
    counts = np.bincount(pairs[:, 0] * size + pairs[:, 1], minlength=size**2).reshape(size, size)
    counts = counts[~np.eye(size, dtype=bool)]
    chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert chi_square < len(counts) + 5 * np.sqrt(2 * len(counts))
    assert abs(np.corrcoef(pairs[:-1, 0], pairs[1:, 0])[0, 1]) < 0.01

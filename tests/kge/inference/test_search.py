import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kgeflow.inference.search import NumpyDevice, Pairs, SearchOptions, TopK


@given(
    seed=st.integers(0, 10**6),
    queries=st.integers(1, 4),
    count=st.integers(1, 900),
    width=st.sampled_from([7, 64, 256]),
    top=st.sampled_from([1, 2, 5, 70, 1000]),
    distinct_scores=st.sampled_from([1, 9, 10**6]),
)
def test_the_top_k_is_the_start_of_a_stable_sort(seed, queries, count, width, top, distinct_scores):
    generator = np.random.default_rng(seed)
    ids = 2 * np.arange(count)
    scores = generator.integers(0, distinct_scores, (queries, count)).astype(np.float32)
    banned = generator.integers(0, 2 * count, (queries, count // 3))
    excluded = Pairs(np.arange(queries).repeat(count // 3), banned.ravel())
    top_k = TopK(queries, SearchOptions(top, excluded=excluded), NumpyDevice())
    for start in range(0, count, width):
        top_k.add(scores[:, start : start + width].copy(), ids[start : start + width])
    for found, own, its_banned in zip(top_k.best().by_query(queries), scores, banned, strict=True):
        order = ids[np.argsort(-own, kind="stable")]
        assert found.tolist() == order[~np.isin(order, its_banned)][:top].tolist()

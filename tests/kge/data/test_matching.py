from collections import Counter
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kgeflow.data import matching

TRIPLES = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2), st.integers(0, 4)), max_size=40)


@given(TRIPLES, TRIPLES, st.sampled_from([(5, 3), (2**27 - 1, 2**14)]), st.integers(1, 100))
def test_matches_are_those_of_sets_whatever_the_buckets(old, new, sizes, keys_per_bucket):
    """The ids are spread up to the largest. With the second size, a whole key needs 71 bits."""
    entities, relations = sizes
    entity_ids = np.linspace(0, entities - 1, 5).astype(int).tolist()
    relation_ids = [0, 1, relations - 1]
    old, new = (
        [(entity_ids[h], relation_ids[r], entity_ids[t]) for h, r, t in graph]
        for graph in (old, new)
    )
    batches = [np.array_split(np.array(graph, np.int64).reshape(-1, 3), 2) for graph in (old, new)]
    with patch.object(matching, "KEYS_PER_BUCKET", keys_per_bucket):
        buckets = list(matching.match_triples(*batches, entities, relations, len(old + new)))

    def gather(select):
        return sorted(tuple(triple) for each in buckets for triple in select(each).tolist())

    removed = set(old) - set(new)
    added = set(new) - set(old)
    assert gather(lambda each: each.removed) == sorted(removed)
    assert gather(lambda each: each.added) == sorted(added)
    swapped = sorted(triple for triple in removed if triple[::-1] in added)
    assert gather(lambda each: each.removed[each.is_reversed]) == swapped
    kept = sum((each.kept for each in buckets), np.zeros(relations))
    assert Counter({r: kept[r] for r in relation_ids}) == Counter(
        r for _, r, _ in set(old) & set(new)
    )

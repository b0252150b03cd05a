from collections import Counter
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import kgeflow
from kgeflow.data.dataset import Dataset
from kgeflow.evaluation.baseline import PopularityRanker
from kgeflow.evaluation.queries import Queries

from support import random_splits, write_source


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), triples=st.integers(5, 150), every=st.integers(1, 3))
def test_ranks_by_popularity_match_brute_force(tmp_path_factory, seed, triples, every):
    folder = tmp_path_factory.mktemp("graph")
    source = write_source(folder / "source", **random_splits(seed, 8, 3, triples))
    dataset = Dataset.open(kgeflow.ingest(source, folder / "dataset").path)
    train, valid = (np.concatenate(list(dataset.stream(split))) for split in ("train", "valid"))
    known = {tuple(triple) for batch in dataset.stream_known() for triple in batch.tolist()}
    candidates = np.arange(0, len(dataset.entities), every)

    def rank(triple, column):
        counts = Counter(train[train[:, 1] == triple[1], column].tolist())
        rivals = [
            counts[entity]
            for entity in candidates
            if (*triple[:column], entity, *triple[column + 1 :]) not in known
        ]
        own = counts[triple[column]]
        return 1 + sum(count > own for count in rivals) + rivals.count(own) / 2

    queries = Queries.with_known_answers(valid, dataset.stream_known())
    expected = [[rank(triple, 2), rank(triple, 0)] for triple in valid.tolist()]
    assert (
        PopularityRanker(dataset.stream("train", 7)).ranks(queries, candidates).tolist() == expected
    )
    shuffled = np.random.default_rng(seed).permutation(train)[:, None]
    with patch("kgeflow.evaluation.baseline.MAX_HELD_BYTES", 16):
        assert PopularityRanker(shuffled).ranks(queries, candidates).tolist() == expected

"""Which triples are ranked, and against whom. No seed or number of shards changes either."""

from collections.abc import Iterator

import numpy as np

from kgeflow.arrays import Bools, Ints
from kgeflow.data.dataset import Dataset
from kgeflow.kernels.shuffling import key_for, permute

TRIPLES_PER_DRAW = 256


def is_in_sample(positions: Ints, size: int, total: int) -> Bools:
    """Whether each position in a split of `total` triples is among the `size` that are chosen."""
    chosen: Bools = permute(positions, total, key_for("validation")) < size
    return chosen


def sample_of(dataset: Dataset, split: str, size: int) -> Ints:
    """Of a split that is not empty."""
    total, position, chosen = dataset.sizes[split], 0, []
    for triples in dataset.stream(split):
        chosen.append(triples[is_in_sample(position + np.arange(len(triples)), size, total)])
        position += len(triples)
    return np.concatenate(chosen)


def candidate_draws(
    positions: Ints, entities: Ints, count: int, ends: Ints, by_degree: int
) -> Iterator[tuple[Ints, Ints]]:
    """Groups of indices into `positions`, each with its own distinct `entities`, rising.

    `count` are drawn uniformly, and `by_degree` among the ends of the training triples, of which
    `ends` is the running count over `entities`.
    """
    draws, first_ends = positions // TRIPLES_PER_DRAW, np.arange(min(by_degree, ends[-1]))
    for number in np.unique(draws).tolist():
        drawn = permute(np.arange(count), len(entities), key_for("candidates", number))
        met = permute(first_ends, ends[-1], key_for("ends", number))
        drawn = np.union1d(drawn, np.searchsorted(ends, met, side="right"))
        yield np.flatnonzero(draws == number), entities[drawn]

"""The arrays that a worker draws its batches from."""

from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Floats, Ints


class TrainData(NamedTuple):
    """A worker's triples, and what its negatives come from. Arrays that go unused are None."""

    triples: Ints  # [triples, 3]
    entities: Ints  # the ids of the active ones
    relations: Ints  # likewise
    weights: Floats | None = None  # [triples]
    spans: Ints | None = None  # [triples, side, 2]: where in `known` a query's answers lie
    known: Ints | None = None  # the answers in the whole training split
    by_kind: Ints | None = None  # the active entities, with those of the same types side by side
    kind_spans: Ints | None = None  # [entities, 2]: where in `by_kind` each one's kind lies
    pool: Ints | None = None  # the active entities, each as often as a stratified pass draws it
    log_shares: Floats | None = None  # [entities]: the log of each one's share of `pool`
    known_false: Ints | None = None  # [n, 3]: the user's own negatives

    def subset(self, rows: slice) -> "TrainData":
        return self._replace(
            triples=self.triples[rows],
            weights=None if self.weights is None else self.weights[rows],
            spans=None if self.spans is None else self.spans[rows],
        )

    def dummy(self) -> "TrainData":
        """Arrays of the same kinds, for one triple of entity 0 and relation 0."""
        dummy = TrainData._make(
            None if array is None else np.zeros((1, *array.shape[1:]), array.dtype)
            for array in self
        )
        if dummy.kind_spans is not None:
            dummy.kind_spans[:, 1] = 1
        return dummy

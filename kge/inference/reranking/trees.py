"""Gradient-boosted trees as plain arrays, so that scoring with them needs only numpy."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Floats, Ints, blocks

NODES_AT_ONCE = 2**14  # rows × trees, so that the arrays stay in the cache


@dataclass(frozen=True)
class Trees:
    """T complete binary trees. The root is node 1, and node i has the children 2i and 2i + 1.

    A row goes to the second child if its feature is above the threshold.
    """

    features: Ints  # [T, leaves], by node
    thresholds: Floats  # [T, leaves], by node
    values: Floats  # [T, leaves], by leaf

    def __len__(self) -> int:
        return len(self.values)

    def predict(self, columns: Floats) -> Floats:
        """Sum the values of the leaves that n rows reach: float32 [features, n] -> float64 [n]."""
        count = columns.shape[1]
        leaves = self.values.shape[1]
        flat = columns.ravel()
        offsets = self.features.astype(np.intp) * count
        rows = np.arange(count)
        # The values are multiples of 2⁻²⁴. Their sums are exact, so no batch changes a score.
        total = np.zeros(count)
        for trees in blocks(len(self), max(1, NODES_AT_ONCE // max(1, count))):
            roots = leaves * np.arange(trees.start, trees.stop)[:, None]
            nodes = np.ones((len(roots), 1), np.intp)
            for _ in range(leaves.bit_length() - 1):
                at = roots + nodes
                is_above = flat.take(offsets.take(at) + rows) > self.thresholds.take(at)
                nodes = 2 * nodes + is_above
            total += self.values.take(roots + nodes - leaves).sum(axis=0, dtype=np.float64)
        return total

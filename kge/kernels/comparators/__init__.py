"""Twins of `models.comparators`, with their gradients. Each module has the same four functions.

`paired` scores queries[i] against entity[answers[i]]; its backward adds to d_queries[i] and to
d_entity[slots[i]]. `crossed` scores every query against every candidate; its backward overwrites
d_queries and d_candidates, and may use up d_scores. None holds queries × candidates × dim.
"""

from collections.abc import Callable

import numpy as np

from kgeflow.arrays import Floats


def backward_by_column(
    pull: Callable[[Floats, Floats, Floats, Floats, Floats], None],
    queries: Floats,
    candidates: Floats,
    d_scores: Floats,
    d_queries: Floats,
    d_candidates: Floats,
) -> None:
    """With candidates as the inner loop, a query's gradient stays in registers: twice as fast."""
    columns = np.ascontiguousarray(candidates.T)
    d_columns = np.zeros_like(columns)
    pull(queries, columns, d_scores, d_queries, d_columns)
    d_candidates[:] = d_columns.T

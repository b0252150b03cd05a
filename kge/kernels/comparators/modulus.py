"""The negated distance −Σ |q − c| over D/2 complex numbers, of RotatE (Sun et al. 2019).

A query's number is a + bi, a candidate's is c + di, and their difference is x + yi.
"""

import numpy as np
from numpy import float32

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import inline, kernel, prefetch_after
from kgeflow.kernels.comparators import termwise
from kgeflow.kernels.products import Product
from kgeflow.kernels.vectors import Lanes

TINY = float32(1e-30)


@inline
def _distance(q: Floats, c: Floats) -> float32:
    half = len(q) // 2
    total = float32(0)
    for k in range(half):
        x, y = q[k] - c[k], q[half + k] - c[half + k]
        total += np.sqrt(x * x + y * y)
    return total


@kernel
def paired(queries: Floats, table: Floats, ids: Ints, scores: Floats) -> None:
    per_query = len(ids) // len(queries)
    for i in range(len(ids)):
        prefetch_after(table, ids, i)
        scores[i] = -_distance(queries[i // per_query], table[ids[i]])


@kernel
def paired_backward(
    queries: Floats,
    table: Floats,
    ids: Ints,
    scores: Floats,
    d_scores: Floats,
    d_queries: Floats,
    slots: Ints,
    d_table: Floats,
) -> None:
    per_query = len(ids) // len(queries)
    for i in range(len(ids)):
        q = queries[i // per_query]
        e = table[ids[i]]
        dq = d_queries[i // per_query]
        de = d_table[slots[i]]
        half = len(q) // 2
        weight = d_scores[i]
        for k in range(half):
            x, y = q[k] - e[k], q[half + k] - e[half + k]
            factor = weight / np.sqrt(x * x + y * y + TINY)
            dq[k] -= factor * x
            dq[half + k] -= factor * y
            de[k] += factor * x
            de[half + k] += factor * y


def _square(x: Lanes, y: Lanes) -> Lanes:
    return x.times_plus(x, y.times_plus(y, float(TINY)))


def _add_term(total: Lanes, a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Lanes:
    return total.plus_twice_root(_square(a - c, b - d))


def _add_derivatives(
    sums: list[Lanes], weight: Lanes, a: Lanes, b: Lanes, c: Lanes, d: Lanes
) -> list[Lanes]:
    x, y = a - c, b - d
    # Its error is far below the noise of sampling the negatives.
    factor = weight * _square(x, y).rough_inverse_root()
    return [
        factor.times_plus(slope, total) for slope, total in zip((x, y, -x, -y), sums, strict=True)
    ]


_forward = termwise.make_forward(2, _add_term)
_backward = termwise.make_backward(2, _add_derivatives)


def crossed(product: Product, queries: Floats, candidates: Floats, scores: Floats) -> None:
    _crossed(queries, candidates, scores)


def crossed_backward(
    product: Product,
    queries: Floats,
    candidates: Floats,
    scores: Floats,
    d_scores: Floats,
    d_queries: Floats,
    d_candidates: Floats,
) -> None:
    _crossed_backward(queries, candidates, d_scores, d_queries, d_candidates)


@kernel
def _crossed(queries: Floats, candidates: Floats, scores: Floats) -> None:
    _forward(queries, candidates, scores)


@kernel
def _crossed_backward(
    queries: Floats, candidates: Floats, d_scores: Floats, d_queries: Floats, d_candidates: Floats
) -> None:
    _backward(queries, candidates, d_scores, d_queries, d_candidates)

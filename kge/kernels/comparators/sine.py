"""−Σ |Im(q·conj(c))| over complex numbers"""

from numpy import float32

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import inline, kernel, prefetch_after, signed
from kgeflow.kernels.comparators import termwise
from kgeflow.kernels.products import Product
from kgeflow.kernels.vectors import Lanes


@inline
def _distance(q: Floats, c: Floats) -> float32:
    half, total = len(q) // 2, float32(0)
    for k in range(half):
        total += abs(q[half + k] * c[k] - q[k] * c[half + k])
    return total


@kernel
def paired(queries: Floats, table: Floats, ids: Ints, scores: Floats) -> None:
    each = len(ids) // len(queries)
    for i in range(len(ids)):
        prefetch_after(table, ids, i)
        scores[i] = -_distance(queries[i // each], table[ids[i]])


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
    each = len(ids) // len(queries)
    for i in range(len(ids)):
        q, e, dq, de = queries[i // each], table[ids[i]], d_queries[i // each], d_table[slots[i]]
        half, weight = len(q) // 2, d_scores[i]
        for k in range(half):
            a, b, c, d = q[k], q[half + k], e[k], e[half + k]
            pull = signed(weight, b * c - a * d)
            dq[k] += pull * d
            dq[half + k] -= pull * c
            de[k] -= pull * b
            de[half + k] += pull * a


def _term(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Lanes:
    return abs(b * c - a * d)


def _pull(weight: Lanes, a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> list[Lanes]:
    slope = weight.signed(b * c - a * d)
    return [-(slope * d), slope * c, slope * b, -(slope * a)]


_distances, _pulls = termwise.distances(2, _term), termwise.pulls(2, _pull)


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
    _distances(queries, candidates, scores)


@kernel
def _crossed_backward(
    queries: Floats, candidates: Floats, d_scores: Floats, d_queries: Floats, d_candidates: Floats
) -> None:
    _pulls(queries, candidates, d_scores, d_queries, d_candidates)

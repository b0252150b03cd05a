"""The negated distance −Σ |Im(q·conj(c))| over D/2 complex numbers, of pRotatE (Sun et al. 2019).

A query's number is a + bi and a candidate's is c + di, so a term is |b·c − a·d|.
"""

from numpy import float32

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import inline, kernel, prefetch_after, signed
from kgeflow.kernels.comparators import termwise
from kgeflow.kernels.products import Product
from kgeflow.kernels.vectors import Lanes


@inline
def _distance(q: Floats, c: Floats) -> float32:
    half = len(q) // 2
    total = float32(0)
    for k in range(half):
        total += abs(q[half + k] * c[k] - q[k] * c[half + k])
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
            a, b = q[k], q[half + k]
            c, d = e[k], e[half + k]
            slope = signed(weight, b * c - a * d)
            dq[k] += slope * d
            dq[half + k] -= slope * c
            de[k] -= slope * b
            de[half + k] += slope * a


def _add_term(total: Lanes, a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Lanes:
    return abs(b * c - a * d).times_plus(2.0, total)


def _add_derivatives(
    sums: list[Lanes], weight: Lanes, a: Lanes, b: Lanes, c: Lanes, d: Lanes
) -> list[Lanes]:
    factor = weight.signed(b * c - a * d)
    return [
        factor.times_plus(slope, total) for slope, total in zip((-d, c, b, -a), sums, strict=True)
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

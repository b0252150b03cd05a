"""The negated L1 distance −‖q − c‖₁, of TransE (Bordes et al. 2013) and TransR.

`crossed` expands |q − c| into 2·max(q, c) − q − c, and its backward expands sign(q − c) into
2·[q > c] − 1. Only the first term of each needs both vectors. That leaves five instructions for a
pair of floats, of seven.
"""

import numpy as np
from numpy import float32

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import inline, kernel, prefetch_after, signed
from kgeflow.kernels.comparators import termwise
from kgeflow.kernels.products import Product
from kgeflow.kernels.vectors import Lanes


@inline
def _distance(q: Floats, c: Floats) -> float32:
    total = float32(0)
    for k in range(len(q)):
        total += abs(q[k] - c[k])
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
        weight = d_scores[i]
        for k in range(len(q)):
            slope = signed(weight, q[k] - e[k])
            dq[k] -= slope
            de[k] += slope


def _add_term(total: Lanes, q: Lanes, c: Lanes) -> Lanes:
    """The term is 2·max(q, c)."""
    return q.larger(c).times_plus(4.0, total)


def _add_derivatives(sums: list[Lanes], weight: Lanes, q: Lanes, c: Lanes) -> list[Lanes]:
    """The derivatives are ±2·[q > c]."""
    return [
        q.if_above(c, weight.times_plus(slope, total), total)
        for slope, total in zip((2.0, -2.0), sums, strict=True)
    ]


_forward = termwise.make_forward(1, _add_term)
_backward = termwise.make_backward(1, _add_derivatives)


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
    candidate_sums = _row_sums(candidates)
    for i, query_sum in enumerate(_row_sums(queries)):
        row = scores[i]
        for j in range(len(row)):
            row[j] += query_sum + candidate_sums[j]


@kernel
def _crossed_backward(
    queries: Floats, candidates: Floats, d_scores: Floats, d_queries: Floats, d_candidates: Floats
) -> None:
    _backward(queries, candidates, d_scores, d_queries, d_candidates)
    candidate_addends = np.zeros(len(candidates), float32)
    for weights in d_scores:
        candidate_addends -= weights
    _add_to_rows(d_queries, _row_sums(d_scores))
    _add_to_rows(d_candidates, candidate_addends)


@inline
def _row_sums(matrix: Floats) -> Floats:
    sums = np.empty(len(matrix), float32)
    for i in range(len(matrix)):
        row = matrix[i]
        total = float32(0)
        for k in range(len(row)):
            total += row[k]
        sums[i] = total
    return sums


@inline
def _add_to_rows(matrix: Floats, addends: Floats) -> None:
    for i, addend in enumerate(addends):
        row = matrix[i]
        for k in range(len(row)):
            row[k] += addend

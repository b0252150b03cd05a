"""Twins of `models.comparators`, with their gradients.

`*_paired` scores queries[i] against entity[answers[i]]; its backward adds to d_queries[i] and to
d_entity[slots[i]]. `*_crossed` scores every query against every candidate; its backward overwrites
d_queries and d_candidates, and may use up d_scores. Neither holds queries × candidates × dim.
"""

import numpy as np
from numpy import float32

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import inline, kernel
from kgeflow.kernels.products import Product

EPSILON = float32(2.0**-23)
TINY = float32(1e-30)


@kernel
def dot_paired(queries: Floats, entity: Floats, answers: Ints, scores: Floats) -> None:
    for i in range(len(queries)):
        q, e = queries[i], entity[answers[i]]
        total = float32(0)
        for k in range(len(q)):
            total += q[k] * e[k]
        scores[i] = total


@kernel
def dot_paired_backward(
    queries: Floats,
    entity: Floats,
    answers: Ints,
    scores: Floats,
    d_scores: Floats,
    d_queries: Floats,
    slots: Ints,
    d_entity: Floats,
) -> None:
    for i in range(len(queries)):
        q, e, dq, de = queries[i], entity[answers[i]], d_queries[i], d_entity[slots[i]]
        weight = d_scores[i]
        for k in range(len(q)):
            dq[k] += weight * e[k]
            de[k] += weight * q[k]


def dot_crossed(product: Product, queries: Floats, candidates: Floats, scores: Floats) -> None:
    product(queries, candidates, True, scores)


def dot_crossed_backward(
    product: Product,
    queries: Floats,
    candidates: Floats,
    scores: Floats,
    d_scores: Floats,
    d_queries: Floats,
    d_candidates: Floats,
) -> None:
    product(d_scores, candidates, False, d_queries)
    product(d_scores.T, queries, False, d_candidates)


@kernel
def euclidean_paired(queries: Floats, entity: Floats, answers: Ints, scores: Floats) -> None:
    for i in range(len(queries)):
        q, e = queries[i], entity[answers[i]]
        square = TINY
        for k in range(len(q)):
            square += (q[k] - e[k]) * (q[k] - e[k])
        scores[i] = -np.sqrt(square)


@kernel
def euclidean_paired_backward(
    queries: Floats,
    entity: Floats,
    answers: Ints,
    scores: Floats,
    d_scores: Floats,
    d_queries: Floats,
    slots: Ints,
    d_entity: Floats,
) -> None:
    for i in range(len(queries)):
        q, e, dq, de = queries[i], entity[answers[i]], d_queries[i], d_entity[slots[i]]
        weight = d_scores[i] / scores[i]
        for k in range(len(q)):
            pull = weight * (q[k] - e[k])
            dq[k] += pull
            de[k] -= pull


def euclidean_crossed(
    product: Product, queries: Floats, candidates: Floats, scores: Floats
) -> None:
    dot_crossed(product, queries, candidates, scores)
    _products_to_distances(np.vecdot(queries, queries), np.vecdot(candidates, candidates), scores)


def euclidean_crossed_backward(
    product: Product,
    queries: Floats,
    candidates: Floats,
    scores: Floats,
    d_scores: Floats,
    d_queries: Floats,
    d_candidates: Floats,
) -> None:
    # With w = d_score / distance, a query's gradient is Σ w·c − q·Σ w, and a candidate's likewise.
    query_weights, candidate_weights = _divide_by_distances(d_scores, scores)
    dot_crossed_backward(product, queries, candidates, scores, d_scores, d_queries, d_candidates)
    _subtract_scaled(d_queries, query_weights, queries)
    _subtract_scaled(d_candidates, candidate_weights, candidates)


@kernel
def _products_to_distances(query_squares: Floats, candidate_squares: Floats, out: Floats) -> None:
    for i in range(len(out)):
        row, query_square = out[i], query_squares[i]
        for j in range(len(row)):
            lengths = query_square + candidate_squares[j]
            row[j] = -np.sqrt(max(lengths - float32(2) * row[j], EPSILON * lengths) + TINY)


@kernel
def _divide_by_distances(d_scores: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Returns the sums of the quotients' rows and columns."""
    row_sums, column_sums = np.empty(len(scores), float32), np.zeros(scores.shape[1], float32)
    for i in range(len(scores)):
        weights, row, total = d_scores[i], scores[i], float32(0)
        for j in range(len(row)):
            weight = -weights[j] / row[j]
            weights[j] = weight
            column_sums[j] += weight
            total += weight
        row_sums[i] = total
    return row_sums, column_sums


@kernel
def _subtract_scaled(target: Floats, factors: Floats, rows: Floats) -> None:
    for i in range(len(target)):
        out, factor, row = target[i], factors[i], rows[i]
        for k in range(len(row)):
            out[k] -= factor * row[k]


@inline
def _modulus_distance(q: Floats, c: Floats) -> float32:
    half, total = len(q) // 2, float32(0)
    for k in range(half):
        x, y = q[k] - c[k], q[half + k] - c[half + k]
        total += np.sqrt(x * x + y * y)
    return total


@kernel
def modulus_paired(queries: Floats, entity: Floats, answers: Ints, scores: Floats) -> None:
    for i in range(len(queries)):
        scores[i] = -_modulus_distance(queries[i], entity[answers[i]])


@kernel
def modulus_paired_backward(
    queries: Floats,
    entity: Floats,
    answers: Ints,
    scores: Floats,
    d_scores: Floats,
    d_queries: Floats,
    slots: Ints,
    d_entity: Floats,
) -> None:
    for i in range(len(queries)):
        q, e, dq, de = queries[i], entity[answers[i]], d_queries[i], d_entity[slots[i]]
        half, weight = len(q) // 2, d_scores[i]
        for k in range(half):
            x, y = q[k] - e[k], q[half + k] - e[half + k]
            pull = weight / np.sqrt(x * x + y * y + TINY)
            dq[k] -= pull * x
            dq[half + k] -= pull * y
            de[k] += pull * x
            de[half + k] += pull * y


def modulus_crossed(product: Product, queries: Floats, candidates: Floats, scores: Floats) -> None:
    _modulus_distances(queries, candidates, scores)


@kernel
def _modulus_distances(queries: Floats, candidates: Floats, scores: Floats) -> None:
    for i in range(len(queries)):
        for j in range(len(candidates)):
            scores[i, j] = -_modulus_distance(queries[i], candidates[j])


def modulus_crossed_backward(
    product: Product,
    queries: Floats,
    candidates: Floats,
    scores: Floats,
    d_scores: Floats,
    d_queries: Floats,
    d_candidates: Floats,
) -> None:
    # With candidates as the inner loop, a query's gradient stays in registers: twice as fast.
    columns = np.ascontiguousarray(candidates.T)
    d_columns = np.zeros_like(columns)
    _modulus_backward_by_column(queries, columns, d_scores, d_queries, d_columns)
    d_candidates[:] = d_columns.T


@kernel
def _modulus_backward_by_column(
    queries: Floats, columns: Floats, d_scores: Floats, d_queries: Floats, d_columns: Floats
) -> None:
    half = len(columns) // 2
    for k in range(half):
        real, d_real = columns[k], d_columns[k]
        imaginary, d_imaginary = columns[half + k], d_columns[half + k]
        for i in range(len(queries)):
            a, b, weights = queries[i, k], queries[i, half + k], d_scores[i]
            d_a = d_b = float32(0)
            for j in range(len(weights)):
                x, y = a - real[j], b - imaginary[j]
                pull = weights[j] / np.sqrt(x * x + y * y + TINY)
                d_a -= pull * x
                d_b -= pull * y
                d_real[j] += pull * x
                d_imaginary[j] += pull * y
            d_queries[i, k], d_queries[i, half + k] = d_a, d_b

"""−Σ |q − c| over complex numbers"""

import numpy as np
from numpy import float32

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import inline, kernel
from kgeflow.kernels.comparators import backward_by_column
from kgeflow.kernels.products import Product

TINY = float32(1e-30)


@inline
def _distance(q: Floats, c: Floats) -> float32:
    half, total = len(q) // 2, float32(0)
    for k in range(half):
        x, y = q[k] - c[k], q[half + k] - c[half + k]
        total += np.sqrt(x * x + y * y)
    return total


@kernel
def paired(queries: Floats, entity: Floats, answers: Ints, scores: Floats) -> None:
    for i in range(len(queries)):
        scores[i] = -_distance(queries[i], entity[answers[i]])


@kernel
def paired_backward(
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


def crossed(product: Product, queries: Floats, candidates: Floats, scores: Floats) -> None:
    _all_distances(queries, candidates, scores)


@kernel
def _all_distances(queries: Floats, candidates: Floats, scores: Floats) -> None:
    for i in range(len(queries)):
        for j in range(len(candidates)):
            scores[i, j] = -_distance(queries[i], candidates[j])


def crossed_backward(
    product: Product,
    queries: Floats,
    candidates: Floats,
    scores: Floats,
    d_scores: Floats,
    d_queries: Floats,
    d_candidates: Floats,
) -> None:
    backward_by_column(_pull_columns, queries, candidates, d_scores, d_queries, d_candidates)


@kernel
def _pull_columns(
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

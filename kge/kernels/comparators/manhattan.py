"""−‖q − c‖₁"""

from numpy import float32

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import inline, kernel
from kgeflow.kernels.comparators import backward_by_column
from kgeflow.kernels.products import Product


@inline
def _distance(q: Floats, c: Floats) -> float32:
    total = float32(0)
    for k in range(len(q)):
        total += abs(q[k] - c[k])
    return total


@inline
def _signed(weight: float32, difference: float32) -> float32:
    return (weight if difference > 0 else float32(0)) - (weight if difference < 0 else float32(0))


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
        weight = d_scores[i]
        for k in range(len(q)):
            pull = _signed(weight, q[k] - e[k])
            dq[k] -= pull
            de[k] += pull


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
    for k in range(len(columns)):
        column, d_column = columns[k], d_columns[k]
        for i in range(len(queries)):
            value, weights, total = queries[i, k], d_scores[i], float32(0)
            for j in range(len(weights)):
                pull = _signed(weights[j], value - column[j])
                total -= pull
                d_column[j] += pull
            d_queries[i, k] = total

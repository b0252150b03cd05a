"""Twins of the operators in `models.algebra`, which read their rows in place.

Forward: queries[i] = entity[anchors[i]] ∘ relation[relations[i]]. Backward adds the gradient of
each row to d_entity[slots[i]] and d_relation[relations[i]]. A `sign` of −1 negates the relation in
a sum, and conjugates it in a product.
"""

from numpy import float32

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import kernel, prefetch_after


@kernel
def add(
    entity: Floats, anchors: Ints, relation: Floats, relations: Ints, sign: float, queries: Floats
) -> None:
    for i in range(len(queries)):
        prefetch_after(entity, anchors, i)
        e, r, q = entity[anchors[i]], relation[relations[i]], queries[i]
        for k in range(len(q)):
            q[k] = e[k] + float32(sign) * r[k]


@kernel
def add_backward(
    entity: Floats,
    anchors: Ints,
    relation: Floats,
    relations: Ints,
    sign: float,
    d_queries: Floats,
    slots: Ints,
    d_entity: Floats,
    d_relation: Floats,
) -> None:
    for i in range(len(d_queries)):
        dq, de, dr = d_queries[i], d_entity[slots[i]], d_relation[relations[i]]
        for k in range(len(dq)):
            de[k] += dq[k]
            dr[k] += float32(sign) * dq[k]


@kernel
def multiply(
    entity: Floats, anchors: Ints, relation: Floats, relations: Ints, sign: float, queries: Floats
) -> None:
    for i in range(len(queries)):
        prefetch_after(entity, anchors, i)
        e, r, q = entity[anchors[i]], relation[relations[i]], queries[i]
        for k in range(len(q)):
            q[k] = e[k] * r[k]


@kernel
def multiply_backward(
    entity: Floats,
    anchors: Ints,
    relation: Floats,
    relations: Ints,
    sign: float,
    d_queries: Floats,
    slots: Ints,
    d_entity: Floats,
    d_relation: Floats,
) -> None:
    for i in range(len(d_queries)):
        e, r = entity[anchors[i]], relation[relations[i]]
        dq, de, dr = d_queries[i], d_entity[slots[i]], d_relation[relations[i]]
        for k in range(len(dq)):
            de[k] += dq[k] * r[k]
            dr[k] += dq[k] * e[k]


@kernel
def multiply_complex(
    entity: Floats, anchors: Ints, relation: Floats, relations: Ints, sign: float, queries: Floats
) -> None:
    for i in range(len(queries)):
        prefetch_after(entity, anchors, i)
        e, r, q = entity[anchors[i]], relation[relations[i]], queries[i]
        half = len(q) // 2
        for k in range(half):
            a, b, c, d = e[k], e[half + k], r[k], float32(sign) * r[half + k]
            q[k] = a * c - b * d
            q[half + k] = b * c + a * d


@kernel
def multiply_complex_backward(
    entity: Floats,
    anchors: Ints,
    relation: Floats,
    relations: Ints,
    sign: float,
    d_queries: Floats,
    slots: Ints,
    d_entity: Floats,
    d_relation: Floats,
) -> None:
    for i in range(len(d_queries)):
        e, r = entity[anchors[i]], relation[relations[i]]
        dq, de, dr = d_queries[i], d_entity[slots[i]], d_relation[relations[i]]
        half = len(dq) // 2
        # Two loops, since one would need more aliasing checks than LLVM will pay to vectorise it.
        for k in range(half):
            x, y, c, d = dq[k], dq[half + k], r[k], float32(sign) * r[half + k]
            de[k] += x * c + y * d
            de[half + k] += y * c - x * d
        for k in range(half):
            x, y, a, b = dq[k], dq[half + k], e[k], e[half + k]
            dr[k] += x * a + y * b
            dr[half + k] += float32(sign) * (y * a - x * b)

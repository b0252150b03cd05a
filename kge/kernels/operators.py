"""Compiled twins of the operators in `models.algebra`, which read their rows in place.

An operator writes queries [B, D], each from e = entity[anchors[i]] and r = relation[relations[i]].
Its backward adds their gradients to d_entity[slots[i]] and d_relation[relations[i]]. A `sign` of 1
gives the tail query, and −1 the head query.
"""

import numpy as np
from numpy import float32

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import inline, kernel, prefetch_after


@kernel
def add(
    entity: Floats, anchors: Ints, relation: Floats, relations: Ints, sign: float, queries: Floats
) -> None:
    """q = e ± r: TransE (Bordes et al. 2013)."""
    for i in range(len(queries)):
        prefetch_after(entity, anchors, i)
        e = entity[anchors[i]]
        r = relation[relations[i]]
        q = queries[i]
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
        prefetch_after(d_entity, slots, i)
        dq = d_queries[i]
        de = d_entity[slots[i]]
        dr = d_relation[relations[i]]
        for k in range(len(dq)):
            de[k] += dq[k]
            dr[k] += float32(sign) * dq[k]


@kernel
def multiply(
    entity: Floats, anchors: Ints, relation: Floats, relations: Ints, sign: float, queries: Floats
) -> None:
    """q = e·r, for either sign: DistMult (Yang et al. 2015)."""
    for i in range(len(queries)):
        prefetch_after(entity, anchors, i)
        e = entity[anchors[i]]
        r = relation[relations[i]]
        q = queries[i]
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
        prefetch_after(entity, anchors, i)
        prefetch_after(d_entity, slots, i)
        e = entity[anchors[i]]
        r = relation[relations[i]]
        dq = d_queries[i]
        de = d_entity[slots[i]]
        dr = d_relation[relations[i]]
        for k in range(len(dq)):
            de[k] += dq[k] * r[k]
            dr[k] += dq[k] * e[k]


@kernel
def multiply_complex(
    entity: Floats, anchors: Ints, relation: Floats, relations: Ints, sign: float, queries: Floats
) -> None:
    """q = e·r or e·conj(r), with e = a + bi and r = c + di: ComplEx (Trouillon et al. 2016)."""
    for i in range(len(queries)):
        prefetch_after(entity, anchors, i)
        e = entity[anchors[i]]
        r = relation[relations[i]]
        q = queries[i]
        half = len(q) // 2
        for k in range(half):
            a, b = e[k], e[half + k]
            c, d = r[k], float32(sign) * r[half + k]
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
        prefetch_after(entity, anchors, i)
        prefetch_after(d_entity, slots, i)
        e = entity[anchors[i]]
        r = relation[relations[i]]
        dq = d_queries[i]
        de = d_entity[slots[i]]
        dr = d_relation[relations[i]]
        half = len(dq) // 2
        # Two loops, since one would need more aliasing checks than LLVM will pay to vectorise it.
        for k in range(half):
            x, y = dq[k], dq[half + k]
            c, d = r[k], float32(sign) * r[half + k]
            de[k] += x * c + y * d
            de[half + k] += y * c - x * d
        for k in range(half):
            x, y = dq[k], dq[half + k]
            a, b = e[k], e[half + k]
            dr[k] += x * a + y * b
            dr[half + k] += float32(sign) * (y * a - x * b)


@inline
def _add_hamilton(left: Floats, right: Floats, signs: tuple[float, float], out: Floats) -> None:
    """out += left ⊗ right, by quarters. A factor whose sign, s or t, is −1 is conjugated."""
    n = len(out) // 4
    s, t = float32(signs[0]), float32(signs[1])
    a, b, c, d = left[:n], left[n:], left[2 * n :], left[3 * n :]
    p, q, u, v = right[:n], right[n:], right[2 * n :], right[3 * n :]
    real, i, j, k = out[:n], out[n:], out[2 * n :], out[3 * n :]
    # A loop for each part, since one would need too many aliasing checks to be vectorised.
    for m in range(n):
        real[m] += a[m] * p[m] - s * t * (b[m] * q[m] + c[m] * u[m] + d[m] * v[m])
    for m in range(n):
        i[m] += t * a[m] * q[m] + s * b[m] * p[m] + s * t * (c[m] * v[m] - d[m] * u[m])
    for m in range(n):
        j[m] += t * a[m] * u[m] + s * c[m] * p[m] + s * t * (d[m] * q[m] - b[m] * v[m])
    for m in range(n):
        k[m] += t * a[m] * v[m] + s * d[m] * p[m] + s * t * (b[m] * u[m] - c[m] * q[m])


@kernel
def multiply_quaternions(
    entity: Floats, anchors: Ints, relation: Floats, relations: Ints, sign: float, queries: Floats
) -> None:
    """q = e ⊗ r or e ⊗ conj(r): QuatE (Zhang et al. 2019)."""
    queries[:] = 0
    for i in range(len(queries)):
        prefetch_after(entity, anchors, i)
        _add_hamilton(entity[anchors[i]], relation[relations[i]], (1.0, sign), queries[i])


@kernel
def multiply_quaternions_backward(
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
        prefetch_after(d_entity, slots, i)
        e = entity[anchors[i]]
        dq = d_queries[i]
        _add_hamilton(dq, relation[relations[i]], (1.0, -sign), d_entity[slots[i]])
        conjugated, other = (e, dq) if sign > 0 else (dq, e)
        _add_hamilton(conjugated, other, (-1.0, 1.0), d_relation[relations[i]])


@kernel
def quaternions_between(
    entity: Floats, anchors: Ints, relation: Floats, relations: Ints, sign: float, queries: Floats
) -> None:
    """q = conj(r) ⊗ e, where e is a tail and r a head: the relation query of QuatE."""
    queries[:] = 0
    for i in range(len(queries)):
        _add_hamilton(relation[relations[i]], entity[anchors[i]], (-1.0, 1.0), queries[i])


@kernel
def quaternions_between_backward(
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
        _add_hamilton(relation[relations[i]], d_queries[i], (1.0, 1.0), d_entity[slots[i]])
        _add_hamilton(entity[anchors[i]], d_queries[i], (1.0, -1.0), d_relation[relations[i]])


@kernel
def cross(
    entity: Floats, anchors: Ints, relation: Floats, relations: Ints, sign: float, queries: Floats
) -> None:
    """q = ½ (e₂·r₂, e₁·r₁) or ½ (e₂·r₁, e₁·r₂), by halves: SimplE (Kazemi and Poole 2018)."""
    for i in range(len(queries)):
        prefetch_after(entity, anchors, i)
        e = entity[anchors[i]]
        r = relation[relations[i]]
        q = queries[i]
        half = len(q) // 2
        first, second = (r[half:], r[:half]) if sign > 0 else (r[:half], r[half:])
        for k in range(half):
            q[k] = float32(0.5) * e[half + k] * first[k]
            q[half + k] = float32(0.5) * e[k] * second[k]


@kernel
def cross_backward(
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
        prefetch_after(entity, anchors, i)
        prefetch_after(d_entity, slots, i)
        e = entity[anchors[i]]
        r = relation[relations[i]]
        dq = d_queries[i]
        de = d_entity[slots[i]]
        dr = d_relation[relations[i]]
        half = len(dq) // 2
        for query_start in (0, half):
            entity_start = half - query_start
            relation_start = entity_start if sign > 0 else query_start
            gradient = dq[query_start:]
            factor = r[relation_start:]
            d_factor = dr[relation_start:]
            role = e[entity_start:]
            d_role = de[entity_start:]
            for k in range(half):
                d_role[k] += float32(0.5) * gradient[k] * factor[k]
                d_factor[k] += float32(0.5) * gradient[k] * role[k]


@inline
def _add_product(vector: Floats, matrix: Floats, transposed: bool, out: Floats) -> None:
    """out [D] += vector [D] @ matrix, or @ matrix.T. The matrix is flat: [D·D]."""
    dim = len(out)
    for j in range(dim):
        row = matrix[j * dim : (j + 1) * dim]
        if transposed:
            total = float32(0)
            for k in range(dim):
                total += row[k] * vector[k]
            out[j] += total
        else:
            factor = vector[j]
            for k in range(dim):
                out[k] += factor * row[k]


@kernel
def matvec(
    entity: Floats, anchors: Ints, relation: Floats, relations: Ints, sign: float, queries: Floats
) -> None:
    """q = eᵀ·M or M·e, where r [D·D] holds the matrix M: RESCAL (Nickel et al. 2011)."""
    queries[:] = 0
    for i in np.argsort(relations):  # so that a matrix's uses come while it is in cache
        _add_product(entity[anchors[i]], relation[relations[i]], sign < 0, queries[i])


@kernel
def matvec_backward(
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
    dim = d_queries.shape[1]
    for i in np.argsort(relations):
        e = entity[anchors[i]]
        dq = d_queries[i]
        dr = d_relation[relations[i]]
        _add_product(dq, relation[relations[i]], sign > 0, d_entity[slots[i]])
        left, right = (e, dq) if sign > 0 else (dq, e)
        for j in range(dim):
            factor = left[j]
            row = dr[j * dim : (j + 1) * dim]
            for k in range(dim):
                row[k] += factor * right[k]

"""The models' operators and transforms, in array operations that numpy and torch share.

An operator takes entities e [..., D] and relations r, and returns queries [..., D]. A relation is
[..., D] unless it is a matrix. A complex vector is D/2 real parts and then D/2 imaginary parts, and
a vector of quaternions has four such parts.
"""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a numpy array or a torch tensor; vectors run along the last axis


def library_of(array: Array) -> Any:
    """The module, numpy or torch, whose functions take `array`."""
    return sys.modules["torch"] if type(array).__module__.startswith("torch") else np


def halves(vectors: Array) -> tuple[Array, Array]:
    """The real and the imaginary parts of complex vectors: [..., D] -> two of [..., D/2]."""
    half = vectors.shape[-1] // 2
    return vectors[..., :half], vectors[..., half:]


def quarters(vectors: Array) -> tuple[Array, Array, Array, Array]:
    """The real, i, j and k parts of vectors of quaternions: [..., D] -> four of [..., D/4]."""
    first, second = halves(vectors)
    return *halves(first), *halves(second)


def join(*parts: Array) -> Array:
    return library_of(parts[0]).concatenate(parts, -1)


def root(squares: Array) -> Array:
    """A square root whose gradient is finite at zero."""
    return library_of(squares).sqrt(squares + 1e-30)


def moduli(vectors: Array) -> Array:
    """|z| of each complex number: [..., D] -> [..., D/2]."""
    real, imaginary = halves(vectors)
    return root(real * real + imaginary * imaginary)


def on_circle(angles: Array) -> Array:
    """exp(iθ), the complex numbers of modulus 1 at these angles: [..., n] -> [..., 2n]."""
    library = library_of(angles)
    return join(library.cos(angles), library.sin(angles))


def add(entities: Array, relations: Array) -> Array:
    """e + r: the tail query of TransE (Bordes et al. 2013) and TransR (Lin et al. 2015)."""
    return entities + relations


def subtract(entities: Array, relations: Array) -> Array:
    """e − r: the head query of TransE and TransR."""
    return entities - relations


def multiply(entities: Array, relations: Array) -> Array:
    """e·r, number by number: both queries of DistMult (Yang et al. 2015)."""
    return entities * relations


def multiply_complex(entities: Array, relations: Array) -> Array:
    """e·r in complex numbers: the tail query of ComplEx and RotatE.

    Trouillon et al. 2016; Sun et al. 2019.
    """
    a, b = halves(entities)
    c, d = halves(relations)
    return join(a * c - b * d, b * c + a * d)


def multiply_conjugate(entities: Array, relations: Array) -> Array:
    """e·conj(r) in complex numbers: the head query of ComplEx and RotatE."""
    a, b = halves(entities)
    c, d = halves(relations)
    return join(a * c + b * d, b * c - a * d)


def multiply_quaternions(entities: Array, relations: Array) -> Array:
    """e ⊗ r, Hamilton's product: the tail query of QuatE (Zhang et al. 2019)."""
    a, b, c, d = quarters(entities)
    p, q, u, v = quarters(relations)
    return join(
        a * p - b * q - c * u - d * v,
        a * q + b * p + c * v - d * u,
        a * u - b * v + c * p + d * q,
        a * v + b * u - c * q + d * p,
    )


def multiply_conjugate_quaternions(entities: Array, relations: Array) -> Array:
    """e ⊗ conj(r): the head query of QuatE."""
    return multiply_quaternions(entities, _conjugate_quaternions(relations))


def quaternions_between(tails: Array, heads: Array) -> Array:
    """conj(h) ⊗ t: the relation query of QuatE."""
    return multiply_quaternions(_conjugate_quaternions(heads), tails)


def multiply_swapped(entities: Array, relations: Array) -> Array:
    """e·(r₂, r₁), by halves: the head query of PairRE (Chao et al. 2021)."""
    first, second = halves(relations)
    return entities * join(second, first)


def cross_from_head(heads: Array, relations: Array) -> Array:
    """½ (h₂·r₂, h₁·r₁): the tail query of SimplE (Kazemi and Poole 2018).

    An entity's halves are its roles as a head and as a tail. A relation's are it and its inverse.
    """
    h1, h2 = halves(heads)
    r1, r2 = halves(relations)
    return join(h2 * r2, h1 * r1) / 2


def cross_from_tail(tails: Array, relations: Array) -> Array:
    """½ (t₂·r₁, t₁·r₂): the head query of SimplE."""
    t1, t2 = halves(tails)
    r1, r2 = halves(relations)
    return join(t2 * r1, t1 * r2) / 2


def times_matrix(entities: Array, relations: Array) -> Array:
    """eᵀ·M, for matrices [..., D·D]: the tail query of RESCAL (Nickel et al. 2011)."""
    return (entities[..., None, :] @ _matrices(entities, relations))[..., 0, :]


def matrix_times(entities: Array, relations: Array) -> Array:
    """M·e, for matrices [..., D·D]: the head query of RESCAL."""
    return (_matrices(entities, relations) @ entities[..., None])[..., 0]


def project(entities: Array, rows: Array) -> Array:
    """e·P, the transform of TransR (Lin et al. 2015): [..., n, D], [..., D·D] -> [..., n, D]."""
    return entities @ _matrices(entities, rows)


def project_back(vectors: Array, rows: Array) -> Array:
    """v·Pᵀ, which carries a gradient back through `project`."""
    return vectors @ _matrices(vectors, rows).mT


def stretch(entities: Array, rows: Array) -> Array:
    """e·√|m|, the transform of pRotatE (Sun et al. 2019): [..., n, D], [..., 1] -> [..., n, D].

    The comparator multiplies two such vectors, so its result gains the factor |m|.
    """
    return entities * root(abs(rows))[..., None]


def _conjugate_quaternions(vectors: Array) -> Array:
    real, i, j, k = quarters(vectors)
    return join(real, -i, -j, -k)


def _matrices(entities: Array, rows: Array) -> Array:
    """View rows [..., D·D] as row-major matrices [..., D, D]."""
    dim = entities.shape[-1]
    return rows.reshape(*rows.shape[:-1], dim, dim)

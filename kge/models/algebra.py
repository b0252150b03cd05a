"""Array operations that numpy and torch share, so that a formula is written once."""

import sys
from typing import Any, TypeAlias

Array: TypeAlias = Any  # a numpy array or a torch tensor; vectors run along the last axis


def library_of(array: Array) -> Any:
    """The module, numpy or torch, whose functions take `array`."""
    return sys.modules[type(array).__module__.partition(".")[0]]


def halves(vectors: Array) -> tuple[Array, Array]:
    """The real and imaginary parts of complex vectors."""
    half = vectors.shape[-1] // 2
    return vectors[..., :half], vectors[..., half:]


def joined(first: Array, second: Array) -> Array:
    return library_of(first).concatenate([first, second], -1)


def root(squares: Array) -> Array:
    """A square root whose gradient is finite at zero."""
    return library_of(squares).sqrt(squares + 1e-30)


def moduli(vectors: Array) -> Array:
    real, imaginary = halves(vectors)
    return root(real * real + imaginary * imaginary)


def on_circle(angles: Array) -> Array:
    """Complex numbers of modulus 1."""
    library = library_of(angles)
    return joined(library.cos(angles), library.sin(angles))


def add(entities: Array, relations: Array) -> Array:
    return entities + relations


def subtract(entities: Array, relations: Array) -> Array:
    return entities - relations


def multiply(entities: Array, relations: Array) -> Array:
    return entities * relations


def multiply_complex(entities: Array, relations: Array) -> Array:
    (a, b), (c, d) = halves(entities), halves(relations)
    return joined(a * c - b * d, b * c + a * d)


def multiply_conjugate(entities: Array, relations: Array) -> Array:
    (a, b), (c, d) = halves(entities), halves(relations)
    return joined(a * c + b * d, b * c - a * d)


def cross_from_head(heads: Array, relations: Array) -> Array:
    """SimplE's halves are an entity's two roles, and a relation and its inverse."""
    (h1, h2), (r1, r2) = halves(heads), halves(relations)
    return joined(h2 * r2, h1 * r1) / 2


def cross_from_tail(tails: Array, relations: Array) -> Array:
    (t1, t2), (r1, r2) = halves(tails), halves(relations)
    return joined(t2 * r1, t1 * r2) / 2


def times_matrix(entities: Array, relations: Array) -> Array:
    """eᵀM, where a relation's row is the square matrix M, row-major."""
    return (entities[..., None, :] @ _matrices(entities, relations))[..., 0, :]


def matrix_times(entities: Array, relations: Array) -> Array:
    return (_matrices(entities, relations) @ entities[..., None])[..., 0]


def project(entities: Array, rows: Array) -> Array:
    """Several entities [..., n, D], each times the square matrix that a row [..., D·D] holds."""
    return entities @ _matrices(entities, rows)


def stretch(entities: Array, rows: Array) -> Array:
    """Several entities [..., n, D], each times √|m|, so that a product of two gains |m|."""
    return entities * root(abs(rows))[..., None]


def _matrices(entities: Array, rows: Array) -> Array:
    dim = entities.shape[-1]
    return rows.reshape(*rows.shape[:-1], dim, dim)

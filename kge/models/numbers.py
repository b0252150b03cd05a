"""What the floats of a table's row stand for, and how a row becomes the vector that is scored."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from .algebra import Array, halves, join, library_of, on_circle, root


class Numbers(Enum):
    """What the floats of a table's row stand for.

    Attributes:
        REAL: Plain numbers.
        COMPLEX: Complex numbers: the real half, and then the imaginary half.
        PAIRED: Two real vectors, one after the other.
        QUATERNION: Quaternions: the real quarter, and then those of i, j and k.
        MATRIX: For relations, a matrix of `model.dim` × `model.dim`, row by row.
        PHASE: Angles, which operators see as complex numbers of modulus 1.
        DIRECTION: A vector, which operators see scaled to length 1 and followed by as many ones.
    """

    REAL = "real"
    COMPLEX = "complex"
    PAIRED = "paired"
    QUATERNION = "quaternion"
    MATRIX = "matrix"
    PHASE = "phase"
    DIRECTION = "direction"


# Into how many equal parts a row is cut, where it is.
PARTS = {Numbers.COMPLEX: 2, Numbers.PAIRED: 2, Numbers.QUATERNION: 4}


class Lift(NamedTuple):
    """Turns stored rows into vectors of a fixed length. `backward` carries a gradient back."""

    apply: Callable[[Array], Array]  # rows [..., n] -> vectors [..., 2n]
    backward: Callable[[Array, Array, Array], Array]  # rows, vectors, their gradient -> [..., n]


def _on_circle_backward(_: Array, vectors: Array, slopes: Array) -> Array:
    cos, sin = halves(vectors)
    d_cos, d_sin = halves(slopes)
    return cos * d_sin - sin * d_cos


def _dots(left: Array, right: Array) -> Array:
    return (left * right).sum(-1)[..., None]


def _direction(rows: Array) -> Array:
    return join(rows / root(_dots(rows, rows)), library_of(rows).ones_like(rows))


def _direction_backward(rows: Array, vectors: Array, slopes: Array) -> Array:
    units, _ = halves(vectors)
    d_units, _ = halves(slopes)
    return (d_units - units * _dots(units, d_units)) / root(_dots(rows, rows))


LIFTS = {
    Numbers.PHASE: Lift(on_circle, _on_circle_backward),
    Numbers.DIRECTION: Lift(_direction, _direction_backward),
}


def widening(numbers: Numbers) -> int:
    """How many floats of a vector each float of a row gives."""
    return 2 if numbers in LIFTS else 1

"""What the floats of a table's row stand for, and how a row becomes the vector that is scored."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from .algebra import Array, dots, halves, join, library_of, on_circle, quaternion_dots, root


class Numbers(Enum):
    """What the floats of a table's row stand for.

    Attributes:
        REAL: Plain numbers.
        COMPLEX: Complex numbers: the real half, and then the imaginary half.
        PAIRED: Two real vectors, one after the other.
        QUATERNION: Quaternions: the real quarter, and then those of i, j and k.
        MATRIX: For relations, a matrix of `model.dim` × `model.dim`, row by row.
        PHASE: Angles, which operators see as complex numbers of modulus 1.
        UNIT_QUATERNION: Quaternions, each of which operators see scaled to length 1.
        DIRECTION: A vector, which operators see scaled to length 1 and followed by as many ones.
    """

    REAL = "real"
    COMPLEX = "complex"
    PAIRED = "paired"
    QUATERNION = "quaternion"
    MATRIX = "matrix"
    PHASE = "phase"
    UNIT_QUATERNION = "unit quaternion"
    DIRECTION = "direction"


# Into how many equal parts a row is cut, where it is.
PARTS = {Numbers.COMPLEX: 2, Numbers.PAIRED: 2, Numbers.QUATERNION: 4, Numbers.UNIT_QUATERNION: 4}


class Lift(NamedTuple):
    """Turns stored rows into vectors of a fixed size. `backward` carries a gradient back."""

    apply: Callable[[Array], Array]  # rows [..., n] -> vectors [..., widening × n]
    backward: Callable[[Array, Array, Array], Array]  # rows, vectors, their gradient -> [..., n]
    widening: int


def _on_circle_backward(_: Array, vectors: Array, slopes: Array) -> Array:
    cos, sin = halves(vectors)
    d_cos, d_sin = halves(slopes)
    return cos * d_sin - sin * d_cos


def _unit_quaternions(rows: Array) -> Array:
    return rows / root(quaternion_dots(rows, rows))


def _unit_quaternions_backward(rows: Array, units: Array, slopes: Array) -> Array:
    return (slopes - units * quaternion_dots(units, slopes)) / root(quaternion_dots(rows, rows))


def _direction(rows: Array) -> Array:
    return join(rows / root(dots(rows, rows)), library_of(rows).ones_like(rows))


def _direction_backward(rows: Array, vectors: Array, slopes: Array) -> Array:
    units, _ = halves(vectors)
    d_units, _ = halves(slopes)
    return (d_units - units * dots(units, d_units)) / root(dots(rows, rows))


LIFTS = {
    Numbers.PHASE: Lift(on_circle, _on_circle_backward, widening=2),
    Numbers.UNIT_QUATERNION: Lift(_unit_quaternions, _unit_quaternions_backward, widening=1),
    Numbers.DIRECTION: Lift(_direction, _direction_backward, widening=2),
}


def widening(numbers: Numbers) -> int:
    """How many floats of a vector each float of a row gives."""
    return LIFTS[numbers].widening if numbers in LIFTS else 1

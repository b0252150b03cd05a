"""A batch's negatives may be too many to hold. They are then drawn again for each slice."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from kgeflow.arrays import blocks

MOST_AT_ONCE = 2**21


@dataclass(frozen=True)
class OnDemand:
    """A matrix whose rows are computed whenever they are asked for."""

    shape: tuple[int, ...]
    rows: Callable[[slice], NDArray[Any]]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        return self.rows(slice(*rows.indices(self.shape[0])))


Matrix = NDArray[Any] | OnDemand


def matrix(shape: tuple[int, ...], rows: Callable[[slice], NDArray[Any]]) -> Matrix:
    """Computed at once, if it is small."""
    return rows(slice(0, shape[0])) if math.prod(shape) <= MOST_AT_ONCE else OnDemand(shape, rows)


def in_blocks(whole: Matrix) -> Iterator[NDArray[Any]]:
    height, width = whole.shape
    return (whole[rows] for rows in blocks(height, max(1, MOST_AT_ONCE // width)))

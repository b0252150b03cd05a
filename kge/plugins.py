"""What a package needs to add a model to kgeflow, through the entry point group `kgeflow.models`.

The comparators are `DOT`, `EUCLIDEAN`, `MANHATTAN`, `MODULUS` and `SINE`. The transforms are
`PROJECTION`, a matrix for each relation, and `RADIUS`, one factor for the whole model.
"""

from kgeflow.models.comparators import DOT, EUCLIDEAN, MANHATTAN, MODULUS, SINE
from kgeflow.models.definitions import PROJECTION, RADIUS, Definition
from kgeflow.models.numbers import Numbers

__all__ = [
    "DOT",
    "EUCLIDEAN",
    "MANHATTAN",
    "MODULUS",
    "PROJECTION",
    "RADIUS",
    "SINE",
    "Definition",
    "Numbers",
]

"""Sorting more records than memory holds into numbered files."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgeflow.arrays import Ints


def append_by_file(folder: Path, numbers: Ints, records: NDArray[Any]) -> None:
    """Append records[i] to the file in `folder` that is named numbers[i]. They keep their order."""
    counts = np.bincount(numbers)
    narrow = numbers.astype(np.min_scalar_type(len(counts)))  # which sorts much faster
    ordered = records.take(np.argsort(narrow, kind="stable"), axis=0)
    for number, part in enumerate(np.split(ordered, np.cumsum(counts)[:-1])):
        if len(part):
            with (folder / str(number)).open("ab") as file:
                file.write(part.data)

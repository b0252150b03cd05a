"""Writing a model folder. `models.folder` reads it."""

from pathlib import Path

import numpy as np

from kgeflow.arrays import Floats, row_blocks
from kgeflow.errors import DivergedError
from kgeflow.models.scorer import Scorer
from kgeflow.storage import Json


def diverged(what: str, step: int) -> DivergedError:
    return DivergedError(
        f"Training diverged: {what} is not finite after {step:,} steps. "
        "Lower train.lr or model.init_scale, or raise regularizer.weight."
    )


def save_array(path: Path, array: Floats) -> None:
    """Unlike `np.save`, it heeds a signal at once, and names a full disk as such."""
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        for rows in row_blocks(array):
            file.write(array[rows].data)


def describe_tables(scorer: Scorer, entities: int) -> Json:
    phase_scale = {} if scorer.phase_scale is None else {"phase_scale": scorer.phase_scale}
    return {"tables": scorer.table_shapes(entities), **phase_scale}

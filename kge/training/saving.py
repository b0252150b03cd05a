"""Writing a model folder. `models.folder` reads it."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgeflow.arrays import TRIPLE_COLUMNS, Floats, first_non_finite_row, row_blocks
from kgeflow.data.dataset import SPLITS, Dataset
from kgeflow.errors import DivergedError
from kgeflow.models.folder import KNOWN_TRIPLES
from kgeflow.models.labels import ENTITIES, RELATIONS
from kgeflow.settings.schema import Settings
from kgeflow.storage import Json
from kgeflow.training.tables import Tables, scorer_for

KNOWN_SCHEMA = pa.schema(
    [*((name, pa.int32()) for name in TRIPLE_COLUMNS), ("trained", pa.bool_())]
)


def diverged(what: str, step: int) -> DivergedError:
    return DivergedError(
        f"Training diverged: {what} is not finite after {step:,} steps. "
        "Lower train.lr or model.init_scale, or raise regularizer.weight."
    )


def check_finite(tables: Tables, step: int) -> None:
    for name, table in tables.items():
        if first_non_finite_row(table.rows) is not None:
            raise diverged(f"the {name} table", step)


def save_tables(folder: Path, tables: Tables) -> None:
    for name, table in tables.items():
        save_array(folder / f"{name}.npy", table.rows)


def save_array(path: Path, array: Floats) -> None:
    """Unlike `np.save`, it heeds a signal at once, and names a full disk as such."""
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        for rows in row_blocks(array):
            file.write(array[rows].data)


def save_graph(folder: Path, dataset: Dataset) -> None:
    """The labels, so that embeddings are never parted from their names, and the known triples."""
    for name in (ENTITIES, RELATIONS):
        shutil.copyfile(dataset.path / name, folder / name)
    with pq.ParquetWriter(folder / KNOWN_TRIPLES, KNOWN_SCHEMA) as writer:
        for split in SPLITS:
            for triples in dataset.stream(split):
                columns = [*triples.T.astype(np.int32), np.full(len(triples), split == "train")]
                writer.write_table(pa.table(columns, schema=KNOWN_SCHEMA))


def describe_tables(settings: Settings, dataset: Dataset) -> Json:
    scorer = scorer_for(settings, len(dataset.relations))
    phase_scale = {} if scorer.phase_scale is None else {"phase_scale": scorer.phase_scale}
    return {"tables": scorer.table_shapes(len(dataset.entities)), **phase_scale}

"""Writing a model folder. `models.folder` reads it."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgeflow.arrays import TRIPLE_COLUMNS, first_non_finite_row
from kgeflow.data.dataset import SPLITS, Dataset
from kgeflow.models.folder import KNOWN_TRIPLES
from kgeflow.models.labels import ENTITIES, RELATIONS
from kgeflow.models.scorer import Scorer
from kgeflow.storage import Json
from kgeflow.training.history import diverged
from kgeflow.training.tables import Tables

KNOWN_SCHEMA = pa.schema(
    [*((name, pa.int32()) for name in TRIPLE_COLUMNS), ("trained", pa.bool_())]
)


def check_finite(tables: Tables, step: int) -> None:
    for name, table in tables.items():
        if first_non_finite_row(table.rows) is not None:
            raise diverged(f"the {name} table", step)


def save_tables(folder: Path, tables: Tables) -> None:
    for name, table in tables.items():
        np.save(folder / f"{name}.npy", table.rows)


def save_graph(folder: Path, dataset: Dataset) -> None:
    """The labels, so that embeddings are never parted from their names, and the known triples."""
    for name in (ENTITIES, RELATIONS):
        shutil.copyfile(dataset.path / name, folder / name)
    with pq.ParquetWriter(folder / KNOWN_TRIPLES, KNOWN_SCHEMA) as writer:
        for split in SPLITS:
            for triples in dataset.stream(split):
                columns = [*triples.T.astype(np.int32), np.full(len(triples), split == "train")]
                writer.write_table(pa.table(columns, schema=KNOWN_SCHEMA))


def describe_tables(scorer: Scorer, entity_count: int) -> Json:
    phase_scale = {} if scorer.phase_scale is None else {"phase_scale": scorer.phase_scale}
    return {"tables": scorer.table_shapes(entity_count), **phase_scale}

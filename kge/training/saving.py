"""Writing the files of a model's folder. `models.folder` reads them."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kgeflow.arrays import TRIPLE_COLUMNS, Ints, scan_rows
from kgeflow.data.alignment import Alignment
from kgeflow.data.dataset import SPLITS, Dataset
from kgeflow.io.folders import Json, write_json
from kgeflow.models.folder import DEFINITION, HISTORY, KNOWN_TRIPLES, MODEL, StoredModel
from kgeflow.models.labels import ENTITIES, RELATIONS
from kgeflow.models.portable import definition_to_json
from kgeflow.models.scorer import Scorer

if TYPE_CHECKING:
    from kgeflow.training.planning.plan import TrainingPlan

Renumber = Callable[[Ints], Ints]  # triples in a dataset's ids -> in the model's

KNOWN_SCHEMA = pa.schema(
    [*((name, pa.int32()) for name in TRIPLE_COLUMNS), ("trained", pa.bool_())]
)
MERGE_KNOWN = """
    COPY (
        SELECT head, relation, tail, bool_or(trained) AS trained, bool_or(active) AS active
        FROM gathered GROUP BY ALL ORDER BY relation, head, tail
    ) TO $file (FORMAT parquet)
"""


def save_array(path: Path, array: NDArray[Any]) -> None:
    """Write a .npy file. Unlike `np.save`, this stops at once on a signal and names a full disk."""
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        table = array.reshape(len(array), math.prod(array.shape[1:]))
        for rows in scan_rows(table):
            file.write(table[rows].data)


def save_manifest(folder: Path, plan: TrainingPlan, history: Json, report: Json) -> None:
    """Write history.json, with the curves and trials, and model.json."""
    write_json(folder / HISTORY, history)
    manifest = {
        **plan.settings.for_training(),
        **describe_tables(plan.scorer, len(plan.dataset.entities)),
        "dataset_digest": plan.dataset.digest,
        "fingerprint": plan.fingerprint,
        **({"lineage": plan.lineage} if plan.lineage else {}),
        "report": report,
    }
    MODEL.write_manifest(folder, manifest)


def describe_tables(scorer: Scorer, entities: int) -> Json:
    """The entries of model.json that say how to read the tables."""
    entries: Json = {"tables": scorer.table_shapes(entities)}
    if scorer.phase_scale is not None:
        entries["phase_scale"] = scorer.phase_scale
    if not scorer.definition.is_built_in:
        entries[DEFINITION] = definition_to_json(scorer.definition, scorer.dim)
    return entries


def save_graph(folder: Path, plan: TrainingPlan) -> None:
    """Write the labels, so that embeddings are never parted from them, and the known triples."""
    for name in (ENTITIES, RELATIONS):
        shutil.copyfile(plan.dataset.path / name, folder / name)
    if plan.warm_start:
        _save_known_with_history(folder, plan.dataset, plan.warm_start.model)
    else:
        save_known(folder, plan.dataset)


def save_known(folder: Path, dataset: Dataset, renumber: Renumber = np.asarray) -> None:
    """Write every triple of the dataset, marked with whether it is in the training split."""
    with pq.ParquetWriter(folder / KNOWN_TRIPLES, KNOWN_SCHEMA) as writer:
        for table in _present_triples(dataset, renumber):
            writer.write_table(table)


def _save_known_with_history(folder: Path, dataset: Dataset, source: StoredModel) -> None:
    """Add the triples that earlier models trained on, which must never be held out later."""
    # Imported here, since a cold start needs no DuckDB.
    from kgeflow.data.ingest.numbering import open_database, query_arrow, query_count

    by_activity = {"true": _present_triples(dataset), "false": _past_triples(dataset, source)}
    with TemporaryDirectory(dir=folder) as scratch, open_database(Path(scratch)) as database:
        database.execute(
            "CREATE TABLE gathered (head INT, relation INT, tail INT, trained BOOL, active BOOL)"
        )
        for active, tables in by_activity.items():
            for table in tables:
                query_arrow(
                    database, f"INSERT INTO gathered SELECT *, {active} FROM arrived", table
                )
        query_count(database, MERGE_KNOWN, file=str(folder / KNOWN_TRIPLES))


def _present_triples(dataset: Dataset, renumber: Renumber = np.asarray) -> Iterator[pa.Table]:
    for split in SPLITS:
        for triples in dataset.stream(split):
            yield _as_table(renumber(triples), trained=split == "train")


def _past_triples(dataset: Dataset, source: StoredModel) -> Iterator[pa.Table]:
    """What `source` or its ancestors trained on, except triples with a label the dataset lacks."""
    for triples in Alignment(source, dataset).stream_known("trained"):
        yield _as_table(triples, trained=True)


def _as_table(triples: Ints, trained: bool) -> pa.Table:
    columns = [*triples.T.astype(np.int32), np.full(len(triples), trained)]
    return pa.table(columns, schema=KNOWN_SCHEMA)

"""The last step of ingestion: writing the numbered graph as a dataset's Parquet files."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from kgeflow.arrays import HEAD, RELATION, TAIL, blocks
from kgeflow.data.dataset import SPLIT_FILES, WEIGHT, read_triples
from kgeflow.data.ingest.numbering import query_count
from kgeflow.io.folders import Json, fingerprint_of
from kgeflow.models.labels import (
    COLUMNS,
    DESCRIPTION,
    ENTITIES,
    NAME,
    RELATIONS,
    TYPE,
    Labels,
    join_chunks,
)

LABELS_PER_HASH = 2**16  # changing it would change the digests of large graphs

COPY_SPLIT = """
    COPY (SELECT {columns} FROM triples WHERE split = $split ORDER BY relation, head, tail)
    TO $file (FORMAT parquet)
"""

LabelTables = dict[str, pa.Table]  # by file name, ordered by id. Only `label` must be a column


def write_triples(database: DuckDBPyConnection, folder: Path) -> Json:
    """Write each split's file, sorted, and return the manifest's entries on them."""
    is_weighted = WEIGHT in database.table("triples").columns
    columns = "head, relation, tail, weight" if is_weighted else "head, relation, tail"
    query = COPY_SPLIT.format(columns=columns)
    sizes = {}
    for index, (split, name) in enumerate(SPLIT_FILES.items()):
        file = folder / name
        file.parent.mkdir()
        sizes[split] = query_count(database, query, split=index, file=str(file))
    return {"triples": sizes, "weighted": is_weighted}


def fetch_labels(database: DuckDBPyConnection) -> LabelTables:
    tables = {ENTITIES: "entities", RELATIONS: "relations"}
    return {name: pa.table(database.table(table).order("id")) for name, table in tables.items()}


def write_labels(labels: LabelTables, folder: Path) -> Json:
    """Write the label files, and return the manifest's counts and the dataset's digest.

    Call `write_triples` first: one pass over its files gives both the degrees and the digest.
    """
    digest = hashlib.sha256()
    for name, table in labels.items():
        digest.update(name.encode())
        digest.update("".join(hash_labels(table["label"])).encode())
        for attribute in sorted({TYPE, NAME, DESCRIPTION} & set(table.column_names)):
            digest.update("".join([attribute, *hash_labels(table[attribute])]).encode())
    is_held_out = np.zeros(len(labels[ENTITIES]), bool)
    degrees = {name: np.zeros(len(table), np.int64) for name, table in labels.items()}
    for split, name in SPLIT_FILES.items():
        digest.update(split.encode())
        for triples, weights in read_triples(folder / name):
            rows = triples
            if split == "train" and weights is not None:  # a released digest covers no others
                rows = np.c_[triples, weights.view(np.int32)]
            digest.update(rows.astype("<i8", order="C", copy=False).data)
            if split == "train":
                np.add.at(degrees[ENTITIES], triples[:, HEAD], 1)
                np.add.at(degrees[RELATIONS], triples[:, RELATION], 1)
                np.add.at(degrees[ENTITIES], triples[:, TAIL], 1)
            else:
                is_held_out[triples[:, [HEAD, TAIL]]] = True

    for name, table in labels.items():
        replace(as_labels(table), train_degree=degrees[name]).write(folder / name)
    return {
        "entities": len(labels[ENTITIES]),
        "relations": len(labels[RELATIONS]),
        "unseen_entities": int((is_held_out & (degrees[ENTITIES] == 0)).sum()),
        "digest": digest.hexdigest(),
    }


def hash_labels(labels: pa.Array) -> list[str]:
    """Hash labels a block at a time, so that they are never all Python strings at once."""
    return [
        fingerprint_of(_to_list(labels[block])) for block in blocks(len(labels), LABELS_PER_HASH)
    ]


def as_labels(table: pa.Table) -> Labels:
    """Take one of the `LabelTables` as `Labels` whose degrees are still zero."""
    active = np.ones(len(table), bool)
    if "active" in table.column_names:  # only a predecessor leaves inactive labels
        active = np.array(table["active"])
    further = [name for name in table.column_names if name not in COLUMNS]
    attributes = {name: join_chunks(table[name]) for name in further}
    return Labels(table["label"], active, np.zeros(len(table), np.int64), attributes)


def _to_list(values: pa.Array) -> list[object]:
    if pa.types.is_list(values.type):
        return list(values.to_pylist())
    return list(values.to_numpy(zero_copy_only=False).tolist())  # which is several times quicker

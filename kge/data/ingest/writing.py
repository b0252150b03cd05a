"""The last step of ingestion: writing the numbered graph as a dataset's Parquet files."""

import hashlib
from pathlib import Path

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from kgeflow.arrays import HEAD, RELATION, TAIL, Bools, blocks
from kgeflow.data.dataset import SPLIT_FILES, WEIGHT, read_triples
from kgeflow.data.ingest.numbering import query_count
from kgeflow.io.folders import Json, fingerprint_of
from kgeflow.models.labels import ENTITIES, RELATIONS, Labels

LABELS_PER_HASH = 2**16  # changing it would change the digests of large graphs

COPY_SPLIT = """
    COPY (SELECT {columns} FROM triples WHERE split = $split ORDER BY relation, head, tail)
    TO $file (FORMAT parquet)
"""

LabelTables = dict[str, pa.Table]  # by file name, with id, label and perhaps active, ordered by id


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

    active = {name: _are_active(table) for name, table in labels.items()}
    for name, table in labels.items():
        Labels(table["label"], active[name], degrees[name]).write(folder / name)
    return {
        "entities": len(labels[ENTITIES]),
        "relations": len(labels[RELATIONS]),
        "unseen_entities": int((active[ENTITIES] & (degrees[ENTITIES] == 0)).sum()),
        "digest": digest.hexdigest(),
    }


def hash_labels(labels: pa.Array) -> list[str]:
    """Hash labels a block at a time, so that they are never all Python strings at once."""
    return [
        fingerprint_of(labels[block].to_numpy(zero_copy_only=False).tolist())
        for block in blocks(len(labels), LABELS_PER_HASH)
    ]


def _are_active(labels: pa.Table) -> Bools:
    if "active" in labels.column_names:  # only a predecessor leaves labels that no triple has
        return np.array(labels["active"])
    return np.ones(len(labels), bool)

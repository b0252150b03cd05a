"""Making a dataset in which every triple of another is in train, under the same ids."""

import glob
from pathlib import Path

import pyarrow.parquet as pq

from kgeflow.data.dataset import DATASET, SPLIT_FILES, SPLITS, Dataset
from kgeflow.data.ingest.numbering import open_database
from kgeflow.data.ingest.readers.checks import MAX_WEIGHT
from kgeflow.data.ingest.stage import ensure_dataset
from kgeflow.data.ingest.writing import write_labels, write_triples
from kgeflow.io.folders import Json, fingerprint_of
from kgeflow.models.labels import ENTITIES, RELATIONS

MERGE_SPLITS = """
    CREATE TABLE triples AS
    SELECT 0 AS split, head, relation, tail,
        least(max({weight} * if(filename = $train, 1, $emphasis)), $limit)::FLOAT AS weight
    FROM read_parquet($files, union_by_name = true, filename = true, hive_partitioning = false)
    GROUP BY ALL
"""


def merge_splits(dataset: Dataset, target: Path, keeps_weights: bool, emphasis: float) -> Dataset:
    """Write the merged dataset to `target`, unless it is there already.

    A triple's weight is its own if it `keeps_weights`, and else 1. If it was held out, that is
    multiplied by `emphasis`.
    """
    weight = "coalesce(weight, 1)" if keeps_weights and dataset.is_weighted else "1"

    def build(folder: Path, scratch: Path) -> Json:
        files = [glob.escape(str(dataset.path / name)) for name in SPLIT_FILES.values()]
        train = str(dataset.path / SPLIT_FILES["train"])
        parameters = {"files": files, "train": train, "emphasis": emphasis, "limit": MAX_WEIGHT}
        with open_database(scratch) as database:
            database.execute(MERGE_SPLITS.format(weight=weight), parameters)
            manifest = write_triples(database, folder)
        labels = {name: pq.read_table(dataset.path / name) for name in (ENTITIES, RELATIONS)}
        manifest |= write_labels(labels, folder)
        none = dict.fromkeys(SPLITS, 0)
        return manifest | {"duplicates": none, "also_in_train": none}

    fingerprint = fingerprint_of([DATASET.version, dataset.digest, weight, emphasis])
    ensure_dataset(target, fingerprint, build)
    return Dataset.open(target)

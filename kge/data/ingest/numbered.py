"""Making a dataset from a graph that has its ids already, as DGL-KE's and RotatE's graphs do."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from kgeflow.arrays import TRIPLE_COLUMNS, Floats, Ints
from kgeflow.data.dataset import DATASET, SPLITS, WEIGHT
from kgeflow.data.ingest.numbering import WEIGHTS, open_database, query_arrow
from kgeflow.data.ingest.report import IngestReport
from kgeflow.data.ingest.splitting import measure_leakage
from kgeflow.data.ingest.stage import ensure_dataset
from kgeflow.data.ingest.writing import hash_labels, write_labels, write_triples
from kgeflow.io.folders import Json, fingerprint_of
from kgeflow.models.labels import ENTITIES, RELATIONS

LOCK_TIMEOUT_SECONDS = 3600  # for another run that is writing the same dataset
CREATE_TRIPLES = """
    CREATE TABLE triples AS SELECT split, head, relation, tail {weight} FROM arrived GROUP BY ALL
"""


@dataclass(frozen=True)
class NumberedGraph:
    """A graph in memory whose ids and splits are kept. Labels that no triple has stay active."""

    entities: pa.Array  # labels, by id
    relations: pa.Array
    splits: dict[str, Ints]  # [n, 3] each; only train must be there
    weights: Floats | None = None  # of train

    @property
    def labels(self) -> tuple[pa.Array, pa.Array]:
        return self.entities, self.relations

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes when the dataset would."""
        labels = list(map(hash_labels, self.labels))
        arrays = self.splits | ({} if self.weights is None else {WEIGHT: self.weights})
        digests = {
            name: hashlib.sha256(np.ravel(array).data).hexdigest() for name, array in arrays.items()
        }
        return fingerprint_of([DATASET.version, labels, digests])

    def write_to(self, target: Path) -> IngestReport:
        """Write the dataset, unless `target` has it already."""
        return ensure_dataset(target, self.fingerprint, self._build, LOCK_TIMEOUT_SECONDS)

    def _build(self, folder: Path, scratch: Path) -> Json:
        labels = {ENTITIES: _label_table(self.entities), RELATIONS: _label_table(self.relations)}
        triples = pa.concat_tables(map(self._split_table, self.splits), promote_options="default")
        weight = "" if self.weights is None else WEIGHTS["max"]
        with open_database(scratch) as database:
            query_arrow(database, CREATE_TRIPLES.format(weight=weight), triples)
            query_arrow(database, "CREATE TABLE relations AS FROM arrived", labels[RELATIONS])
            manifest = write_triples(database, folder)
            manifest |= measure_leakage(database)
        manifest |= write_labels(labels, folder)
        manifest["duplicates"] = {
            split: len(self.splits.get(split, ())) - manifest["triples"][split] for split in SPLITS
        }
        return manifest

    def _split_table(self, split: str) -> pa.Table:
        triples = self.splits[split].astype(np.int32, copy=False)
        columns = {"split": np.full(len(triples), SPLITS.index(split), np.int8)}
        columns |= dict(zip(TRIPLE_COLUMNS, triples.T, strict=True))
        if split == "train" and self.weights is not None:
            return pa.table({**columns, WEIGHT: self.weights})
        return pa.table(columns)


def _label_table(labels: pa.Array) -> pa.Table:
    return pa.table({"id": np.arange(len(labels), dtype=np.int32), "label": labels})

"""Ingesting with --previous: the new dataset keeps an earlier one's ids and training history.

A label keeps its id for good, and becomes inactive once no triple has it. A triple that was trained
on is remembered, so that kgeflow never holds it out later.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from kgeflow.arrays import TRIPLE_COLUMNS, Ints
from kgeflow.data.dataset import RETIRED, Dataset
from kgeflow.data.ingest.numbering import query_arrow, query_count
from kgeflow.io.folders import Json, PathLike, absolute, file_digest
from kgeflow.models.folder import KNOWN_TRIPLES, MODEL, StoredModel
from kgeflow.models.known import stream_known
from kgeflow.models.labels import ENTITIES, RELATIONS, Labels

# `arrived` has the earlier labels. New labels follow them, in their own order. `provisional` is the
# id that a label got from numbering this source alone.
RENUMBER_LABELS = """
    CREATE OR REPLACE TABLE {kind} AS
    SELECT arrived.id::INTEGER AS id, label, present.id AS provisional
    FROM arrived LEFT JOIN {kind} AS present USING (label)
    UNION ALL
    SELECT ((SELECT count(*) FROM arrived) + row_number() OVER (ORDER BY id) - 1)::INTEGER,
        label, id
    FROM {kind} ANTI JOIN arrived USING (label)
"""
RENUMBER_TRIPLES = """
    CREATE OR REPLACE TABLE triples AS
    SELECT triples.* REPLACE (heads.id AS head, relations.id AS relation, tails.id AS tail)
    FROM triples
    JOIN entities AS heads ON heads.provisional = head
    JOIN relations ON relations.provisional = relation
    JOIN entities AS tails ON tails.provisional = tail;

    CREATE OR REPLACE TABLE entities AS
    SELECT id, label, provisional NOTNULL AS active FROM entities;

    CREATE OR REPLACE TABLE relations AS
    SELECT id, label, provisional NOTNULL AS active FROM relations;
"""
CREATE_RETIRED = """
    CREATE TABLE retired AS
    FROM trained ANTI JOIN (FROM triples WHERE split = 0) USING (head, relation, tail)
"""
COPY_RETIRED = "COPY (FROM retired ORDER BY relation, head, tail) TO $file (FORMAT parquet)"
COUNT_RETIRED_HELD_OUT = """
    SELECT count(*) FROM retired SEMI JOIN triples USING (head, relation, tail)
"""


@dataclass(frozen=True)
class Predecessor:
    """The earlier dataset or model that a new dataset follows."""

    graph: Dataset | StoredModel

    @classmethod
    def open(cls, folder: PathLike) -> "Predecessor":
        is_model = (absolute(folder) / MODEL.manifest).exists()
        return cls(StoredModel.open(folder) if is_model else Dataset.open(folder))

    @property
    def digests(self) -> list[str]:
        """Hashes of all that a new dataset takes from it, for that dataset's fingerprint."""
        files = [self.graph.path / name for name in (ENTITIES, RELATIONS, KNOWN_TRIPLES, RETIRED)]
        triples = [self.graph.digest] if isinstance(self.graph, Dataset) else []
        return triples + [file_digest(file) for file in files if file.exists()]

    @property
    def texts(self) -> dict[str, pa.Array]:
        """Its active labels, under "entities" and "relations"."""
        return {kind: own.texts.filter(own.active) for kind, own in self._labels.items()}

    def carry_over(self, database: DuckDBPyConnection) -> None:
        """Give the earlier labels their earlier ids, and fill the table `trained`."""
        for kind, labels in self._labels.items():
            earlier = pa.table({"id": np.arange(len(labels)), "label": labels.texts})
            query_arrow(database, RENUMBER_LABELS.format(kind=kind), earlier)
        database.execute(RENUMBER_TRIPLES)
        database.execute("CREATE TABLE trained (head INTEGER, relation INTEGER, tail INTEGER)")
        for triples in self._stream_trained():
            table = pa.table(list(triples.T), names=TRIPLE_COLUMNS)
            query_arrow(database, "INSERT INTO trained FROM arrived", table)

    def write_history(self, database: DuckDBPyConnection, folder: Path) -> Json:
        """Write the trained triples that train lacks, and return the manifest's changes."""
        database.execute(CREATE_RETIRED)
        database.execute(COPY_RETIRED, {"file": str(folder / RETIRED)}).fetchall()
        changes = {}
        for kind, labels in self._labels.items():
            total = query_count(database, f"SELECT count(*) FROM {kind}")
            inactive = query_count(database, f"SELECT count(*) FROM {kind} WHERE NOT active")
            changes[kind] = {"new": total - len(labels), "inactive": inactive}
        return {"changes": changes, "trained_before": query_count(database, COUNT_RETIRED_HELD_OUT)}

    @property
    def _labels(self) -> dict[str, Labels]:
        return {"entities": self.graph.entities, "relations": self.graph.relations}

    def _stream_trained(self) -> Iterator[Ints]:
        if isinstance(self.graph, StoredModel):
            yield from stream_known(self.graph, "trained")
        else:
            yield from self.graph.stream("train")
            yield from self.graph.stream_retired()

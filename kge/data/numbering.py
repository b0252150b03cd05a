"""Giving labels their ids in DuckDB, and writing the triples as ids."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa

from kgeflow.data.dataset import SPLITS, WEIGHT
from kgeflow.machine import usable_cores, usable_memory
from kgeflow.models.labels import ENTITIES, RELATIONS

MOST_MEMORY = 2 * 2**30  # beyond it DuckDB spills to disk

COLLECT = """
    CREATE TABLE labelled (split TINYINT, head TEXT, relation TEXT, tail TEXT, weight FLOAT)
"""
# Ids follow the labels' bytewise order, so they do not depend on the order of the rows.
NUMBER_LABELS = """
    CREATE TABLE entities AS
    SELECT (row_number() OVER (ORDER BY label) - 1)::INTEGER AS id, label
    FROM (SELECT head AS label FROM labelled UNION SELECT tail FROM labelled);

    CREATE TABLE relations AS
    SELECT (row_number() OVER (ORDER BY label) - 1)::INTEGER AS id, label
    FROM (SELECT DISTINCT relation AS label FROM labelled);

    CREATE TABLE triples AS
    SELECT split, heads.id AS head, relations.id AS relation, tails.id AS tail,
        max(weight) AS weight
    FROM labelled
    JOIN entities AS heads ON heads.label = labelled.head
    JOIN relations ON relations.label = labelled.relation
    JOIN entities AS tails ON tails.label = labelled.tail
    GROUP BY ALL;

    DROP TABLE labelled;
"""
SPLIT = """
    SELECT {columns} FROM triples WHERE split = $split ORDER BY relation, head, tail
"""
LABELS = """
    SELECT id, label, true AS active, coalesce(uses, 0) AS train_degree
    FROM {table} LEFT JOIN (
        SELECT id, count(*) AS uses
        FROM (SELECT unnest([{columns}]) AS id FROM triples WHERE split = 0)
        GROUP BY id
    ) USING (id)
    ORDER BY id
"""
ALSO_IN_TRAIN = """
    SELECT count(*) FROM (FROM triples WHERE split = $split)
    SEMI JOIN (FROM triples WHERE split = 0) USING (head, relation, tail)
"""


class Numbering:
    """Collects labelled triples, then writes the Parquet files of a dataset."""

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database
        self.is_weighted = False
        database.execute(COLLECT)

    def add(self, split: str, triples: pa.Table) -> None:
        """Only train's weights are kept. Of a repeated triple's, that is the largest."""
        weighted = split == "train" and WEIGHT in triples.column_names
        self.is_weighted |= weighted
        columns = f"{SPLITS.index(split)}, head, relation, tail, {WEIGHT if weighted else 'NULL'}"
        self._database.from_arrow(triples).project(columns).insert_into("labelled")

    def assign_ids(self) -> None:
        self._database.execute(NUMBER_LABELS)

    def write_entities(self, folder: Path) -> int:
        return self._write(LABELS.format(table="entities", columns="head, tail"), folder / ENTITIES)

    def write_relations(self, folder: Path) -> int:
        return self._write(LABELS.format(table="relations", columns="relation"), folder / RELATIONS)

    def write_split(self, split: str, file: Path) -> int:
        columns = (
            "* EXCLUDE split" if self.is_weighted and split == "train" else "head, relation, tail"
        )
        return self._write(SPLIT.format(columns=columns), file, split=SPLITS.index(split))

    def also_in_train(self, split: str) -> int:
        return self._count(ALSO_IN_TRAIN, split=SPLITS.index(split))

    def _write(self, query: str, file: Path, **parameters: int) -> int:
        file.parent.mkdir(exist_ok=True)
        return self._count(
            f"COPY ({query}) TO $file (FORMAT parquet)", file=str(file), **parameters
        )

    def _count(self, query: str, **parameters: int | str) -> int:
        [(count,)] = self._database.execute(query, parameters).fetchall()
        return int(count)


@contextmanager
def numbering_in(folder: Path) -> Iterator[Numbering]:
    """A numbering that spills, if it must, inside `folder`."""
    with TemporaryDirectory(dir=folder) as scratch:
        config: dict[str, str | bool | int | float | list[str]] = {
            "threads": usable_cores(),
            "memory_limit": f"{min(MOST_MEMORY, usable_memory() // 2)}B",
            "temp_directory": scratch,
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=config) as database:
                # The bar prints to standard output. A notebook without ipywidgets has no bar,
                # and there DuckDB refuses the setting.
                with suppress(duckdb.InvalidInputException):
                    database.execute("SET enable_progress_bar = false")
                yield Numbering(database)
        except duckdb.IOException as error:
            raise OSError(str(error)) from error

"""Giving labels their ids in DuckDB, and writing the triples as ids."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from kgeflow.data.dataset import SPLIT_FILES, SPLITS, WEIGHT
from kgeflow.machine import usable_cores, usable_memory
from kgeflow.models.labels import ENTITIES, RELATIONS
from kgeflow.progress import log
from kgeflow.storage import Json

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
    CREATE TABLE {rows} AS
    SELECT id, label, true AS active, coalesce(uses, 0) AS train_degree
    FROM {table} LEFT JOIN (
        SELECT id, count(*) AS uses
        FROM (SELECT unnest([{columns}]) AS id FROM triples WHERE split = 0)
        GROUP BY id
    ) USING (id)
"""


@contextmanager
def database_in(scratch: Path) -> Iterator[DuckDBPyConnection]:
    """One in memory that spills, if it must, inside `scratch`."""
    config: dict[str, Any] = {
        "threads": usable_cores(),
        "memory_limit": f"{min(MOST_MEMORY, usable_memory() // 2)}B",
        "temp_directory": str(scratch / "spill"),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    try:
        with duckdb.connect(config=config) as database:
            # The bar prints to standard output. A notebook without ipywidgets has no bar, and there
            # DuckDB refuses the setting.
            with suppress(duckdb.InvalidInputException):
                database.execute("SET enable_progress_bar = false")
            yield database
    except duckdb.IOException as error:
        raise OSError(str(error)) from error


def number(
    database: DuckDBPyConnection, batches: Iterable[tuple[str, pa.Table]], keeps_splits: bool
) -> bool:
    """Fill the tables entities, relations and triples. Returns whether train has weights.

    Of a repeated triple's weights the largest is kept, and a triple without one has 1.
    """
    is_weighted, rows = False, 0
    database.execute(COLLECT)
    for name, triples in batches:
        split = SPLITS.index(name) if keeps_splits else 0
        has_weights = not split and WEIGHT in triples.column_names
        is_weighted, rows = is_weighted or has_weights, rows + len(triples)
        columns = f"{split}, head, relation, tail, {WEIGHT if has_weights else 1}"
        database.from_arrow(triples).project(columns).insert_into("labelled")
    log.info("Numbering the labels of %s triples", f"{rows:,}")
    database.execute(NUMBER_LABELS)
    return is_weighted


def write(database: DuckDBPyConnection, folder: Path, is_weighted: bool) -> Json:
    """A dataset's Parquet files. Returns their sizes."""

    def copy(query: str, file: Path, **parameters: int) -> int:
        file.parent.mkdir(exist_ok=True)
        return count(
            database, f"COPY ({query}) TO $file (FORMAT parquet)", file=str(file), **parameters
        )

    triples = {}
    for index, (split, file) in enumerate(SPLIT_FILES.items()):
        columns = "* EXCLUDE split" if is_weighted and not index else "head, relation, tail"
        triples[split] = copy(SPLIT.format(columns=columns), folder / file, split=index)
    database.execute(LABELS.format(rows="entity_rows", table="entities", columns="head, tail"))
    database.execute(LABELS.format(rows="relation_rows", table="relations", columns="relation"))
    return {
        "entities": copy("FROM entity_rows ORDER BY id", folder / ENTITIES),
        "relations": copy("FROM relation_rows ORDER BY id", folder / RELATIONS),
        "triples": triples,
        "weighted": is_weighted,
    }


def count(database: DuckDBPyConnection, query: str, **parameters: int | str) -> int:
    [(found,)] = database.execute(query, parameters).fetchall()
    return int(found)


def with_arrow(database: DuckDBPyConnection, query: str, earlier: dict[str, Any]) -> None:
    """Run a query that reads those columns as the table `earlier`."""
    database.register("earlier", pa.table(earlier)).execute(query).unregister("earlier")

"""The third step of ingestion: giving labels their integer ids, in a temporary DuckDB database.

It leaves three tables there for the later steps:

    entities (id, label)
    relations (id, label)
    triples (split, head, relation, tail), without duplicates

`split` is an index into SPLITS, so 0 is train. `triples` also has a weight if train has any, and
with --time each triple's first time.
"""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.data.dataset import SPLITS
from kgeflow.data.ingest.readers.checks import MAX_WEIGHT
from kgeflow.errors import KgeflowError
from kgeflow.runtime.machine import usable_cores, usable_memory
from kgeflow.runtime.progress import format_bytes, log

USUAL_MEMORY = 2 * 2**30
MEMORY_SHARE = 0.45  # at most, since the labels are also held outside DuckDB
BYTES_PER_GROUPED_ROW = 80  # in the hash table that drops repeated triples
MAX_PARTS = 100
BYTES_PER_WRITE = 2**24
ROWS_PER_GROUP = 2**17

LOADED_COLUMNS = {
    "split": pa.int8(),
    **dict.fromkeys(TRIPLE_COLUMNS, pa.large_string()),
    "weight": pa.float32(),
}
COUNT_TRAIN_WEIGHTS = "SELECT count(weight) FROM labelled WHERE split = 0"
# A triple's weight, from those of its rows, for each value of --duplicates.
WEIGHTS = {
    "max": ", max(coalesce(weight, 1)) AS weight",
    "sum": f", least(sum(coalesce(weight, 1)), {MAX_WEIGHT})::FLOAT AS weight",
    "count": ", count(*)::FLOAT AS weight",
}
# DuckDB cannot always spill what it needs to drop repeats. So these two take a part at a time.
DISTINCT_ENTITIES = """
    SELECT DISTINCT label FROM (
        SELECT head AS label FROM labelled UNION ALL SELECT tail FROM labelled UNION ALL FROM listed
    ) WHERE {parts} = 1 OR hash(label) // 256 % {parts} = {part}
"""
DISTINCT_TRIPLES = """
    SELECT split, head, relation, tail {further} FROM numbered
    WHERE (head::BIGINT + tail) % {parts} = {part} GROUP BY ALL
"""
# Ids follow the labels' bytewise order, so they do not depend on the order of the rows.
NUMBER_LABELS = """
    CREATE TABLE entities AS
    SELECT (row_number() OVER (ORDER BY label) - 1)::INTEGER AS id, label FROM distinct_entities;
    DROP TABLE distinct_entities;

    CREATE TABLE relations AS
    SELECT (row_number() OVER (ORDER BY label) - 1)::INTEGER AS id, label
    FROM (SELECT DISTINCT relation AS label FROM labelled);

    CREATE TABLE numbered AS
    SELECT split, heads.id AS head, relations.id AS relation, tails.id AS tail {columns}
    FROM labelled
    JOIN entities AS heads ON heads.label = labelled.head
    JOIN relations ON relations.label = labelled.relation
    JOIN entities AS tails ON tails.label = labelled.tail;
"""


def load_rows(
    database: DuckDBPyConnection,
    batches: Iterable[tuple[str, pa.Table]],
    keeps_splits: bool,
    time_columns: Iterable[str],
    scratch: Path,
) -> int:
    """Load rows as the view `labelled`, for `number_triples`. Unless `keeps_splits`, all are train.

    They lie in a Parquet file. As a table they would take twice the room, and crowd out the rest.
    Return its size in bytes.
    """
    schema = pa.schema(LOADED_COLUMNS | dict.fromkeys(time_columns, pa.float64()))
    file = scratch / "loaded.parquet"
    plain = {"compression": "none", "use_dictionary": ["split", "relation"]}
    rows = 0
    with (
        file.open("wb") as out,
        pq.ParquetWriter(out, schema, write_statistics=False, **plain) as writer,
        ThreadPoolExecutor(1) as pool,  # so that reading goes on meanwhile
    ):
        pending: Future[None] = pool.submit(lambda: None)
        for table in _combine_batches(batches, keeps_splits, schema):
            rows += len(table)
            pending.result()
            pending = pool.submit(writer.write_table, table, ROWS_PER_GROUP)
        pending.result()
    database.read_parquet(str(file), hive_partitioning=False).create_view("loaded")
    database.execute("CREATE VIEW labelled AS FROM loaded")
    log.info("Numbering the labels of %s triples", f"{rows:,}")
    return file.stat().st_size


def load_listed(database: DuckDBPyConnection, labels: pa.Array) -> None:
    """Load the labels that become entities even if no triple has them, for `number_triples`."""
    query_arrow(database, "CREATE TABLE listed AS FROM arrived", pa.table({"label": labels}))


def number_triples(
    database: DuckDBPyConnection, size: int, duplicates: str, time_reading: str | None
) -> None:
    """Fill the three tables from `size` bytes of loaded rows. `duplicates` is a key of WEIGHTS."""
    memory = _memory_limit(size)
    database.execute(f"SET memory_limit = '{memory}B'")
    is_weighted = duplicates != "max" or query_count(database, COUNT_TRAIN_WEIGHTS)
    weight = WEIGHTS[duplicates] if is_weighted else ""
    time = ", min(time) AS time" if time_reading else ""
    columns = ", weight" * bool(weight) + f", {time_reading} AS time" * bool(time_reading)
    _create_in_parts(database, "distinct_entities", DISTINCT_ENTITIES, math.ceil(size / memory))
    database.execute(NUMBER_LABELS.format(columns=columns))
    rows = query_count(database, "SELECT count(*) FROM numbered")
    parts = math.ceil(BYTES_PER_GROUPED_ROW * rows / memory)
    _create_in_parts(database, "triples", DISTINCT_TRIPLES, parts, further=weight + time)
    database.execute("DROP TABLE numbered")


def _create_in_parts(
    database: DuckDBPyConnection, table: str, query: str, parts: int, **fields: str
) -> None:
    """Fill a table from so many parts of a query, or from more if memory runs out even so."""
    try:
        for part in range(parts):
            statement = f"INSERT INTO {table}" if part else f"CREATE OR REPLACE TABLE {table} AS"
            database.execute(f"{statement} {query.format(parts=parts, part=part, **fields)}")
    except duckdb.OutOfMemoryException:
        if parts >= MAX_PARTS:
            raise
        _create_in_parts(database, table, query, 3 * parts, **fields)


def _memory_limit(size: int = 0) -> int:
    """The bytes that DuckDB may hold for data of some size. Beyond them it spills to disk."""
    return min(max(USUAL_MEMORY, size), int(MEMORY_SHARE * usable_memory()))


def _combine_batches(
    batches: Iterable[tuple[str, pa.Table]], keeps_splits: bool, schema: pa.Schema
) -> Iterator[pa.Table]:
    """Yield tables that are large enough to be worth a write, with all the schema's columns."""
    buffer = []
    for name, table in batches:
        columns = {field.name: pa.nulls(len(table), field.type) for field in schema}
        columns |= {column: table[column] for column in table.column_names}
        columns["split"] = np.full(
            len(table), SPLITS.index(name if keeps_splits else "train"), "i1"
        )
        buffer.append(pa.table(columns).cast(schema))
        if sum(buffered.nbytes for buffered in buffer) > BYTES_PER_WRITE:
            yield pa.concat_tables(buffer)
            buffer = []
    if buffer:
        yield pa.concat_tables(buffer)


@contextmanager
def open_database(scratch: Path) -> Iterator[DuckDBPyConnection]:
    """Open an in-memory DuckDB database, which spills into the folder `scratch` if it must."""
    config: dict[str, Any] = {
        "threads": usable_cores(),
        "memory_limit": f"{_memory_limit()}B",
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
    except duckdb.OutOfMemoryException as error:
        raise KgeflowError(
            f"This graph cannot be sorted within the {format_bytes(usable_memory())} of memory "
            "that may be used here. Use a larger machine, or raise any train.memory_gb."
        ) from error


def query_count(database: DuckDBPyConnection, query: str, **parameters: int | str) -> int:
    """Run a query whose result is one integer: a count, or the rows that a COPY wrote."""
    [(result,)] = database.execute(query, parameters).fetchall()
    return int(result)


def query_arrow(database: DuckDBPyConnection, query: str, table: pa.Table) -> None:
    """Run a query that reads an Arrow table under the name `arrived`."""
    database.register("arrived", table).execute(query).fetchall()
    database.unregister("arrived")

"""The third step of ingestion: giving labels their integer ids, in a temporary DuckDB database.

It leaves three tables there for the later steps:

    entities (id, label)
    relations (id, label)
    triples (split, head, relation, tail), without duplicates

`split` is an index into SPLITS, so 0 is train. `triples` also has a weight if train has any, and
with --time each triple's first time.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from kgeflow.data.dataset import SPLITS
from kgeflow.data.ingest.readers.checks import MAX_WEIGHT
from kgeflow.runtime.machine import usable_cores, usable_memory
from kgeflow.runtime.progress import log

MAX_MEMORY = 2 * 2**30  # beyond it DuckDB spills to disk
BYTES_PER_INSERT = 2**24

CREATE_LABELLED = """
    CREATE TABLE labelled (split TINYINT, head TEXT, relation TEXT, tail TEXT, weight FLOAT {times})
"""
INSERT_LABELLED = "INSERT INTO labelled BY NAME FROM arrived"
COUNT_TRAIN_WEIGHTS = "SELECT count(weight) FROM labelled WHERE split = 0"
# A triple's weight, from those of its rows, for each value of --duplicates.
WEIGHTS = {
    "max": ", max(coalesce(weight, 1)) AS weight",
    "sum": f", least(sum(coalesce(weight, 1)), {MAX_WEIGHT})::FLOAT AS weight",
    "count": ", count(*)::FLOAT AS weight",
}
# Ids follow the labels' bytewise order, so they do not depend on the order of the rows.
NUMBER_LABELS = """
    CREATE TABLE entities AS
    SELECT (row_number() OVER (ORDER BY label) - 1)::INTEGER AS id, label
    FROM (SELECT head AS label FROM labelled UNION SELECT tail FROM labelled UNION FROM listed);

    CREATE TABLE relations AS
    SELECT (row_number() OVER (ORDER BY label) - 1)::INTEGER AS id, label
    FROM (SELECT DISTINCT relation AS label FROM labelled);

    CREATE TABLE triples AS
    SELECT split, heads.id AS head, relations.id AS relation, tails.id AS tail {further}
    FROM labelled
    JOIN entities AS heads ON heads.label = labelled.head
    JOIN relations ON relations.label = labelled.relation
    JOIN entities AS tails ON tails.label = labelled.tail
    GROUP BY ALL;

    DROP TABLE labelled;
"""


def load_rows(
    database: DuckDBPyConnection,
    batches: Iterable[tuple[str, pa.Table]],
    keeps_splits: bool,
    time_columns: Iterable[str],
) -> None:
    """Load labelled rows, for `number_triples`. Unless `keeps_splits`, all go to train."""
    create = CREATE_LABELLED.format(times="".join(f", {name} DOUBLE" for name in time_columns))
    rows = 0
    with ThreadPoolExecutor(1) as pool:  # so that reading goes on while DuckDB inserts
        pending: Future[Any] = pool.submit(database.execute, create)
        for table in _combine_batches(batches, keeps_splits):
            rows += len(table)
            pending.result()
            pending = pool.submit(query_arrow, database, INSERT_LABELLED, table)
        pending.result()
    log.info("Numbering the labels of %s triples", f"{rows:,}")


def load_listed(database: DuckDBPyConnection, labels: pa.Array) -> None:
    """Load the labels that become entities even if no triple has them, for `number_triples`."""
    query_arrow(database, "CREATE TABLE listed AS FROM arrived", pa.table({"label": labels}))


def number_triples(database: DuckDBPyConnection, duplicates: str, time_reading: str | None) -> None:
    """Fill the three tables from the loaded rows. `duplicates` is a key of WEIGHTS."""
    is_weighted = duplicates != "max" or query_count(database, COUNT_TRAIN_WEIGHTS)
    weight = WEIGHTS[duplicates] if is_weighted else ""
    time = f", min({time_reading}) AS time" if time_reading else ""
    database.execute(NUMBER_LABELS.format(further=weight + time))


def _combine_batches(
    batches: Iterable[tuple[str, pa.Table]], keeps_splits: bool
) -> Iterator[pa.Table]:
    """Yield tables large enough to be worth an INSERT, with a `split` column."""
    buffer = []
    for name, table in batches:
        split = SPLITS.index(name if keeps_splits else "train")
        buffer.append(table.append_column("split", [np.full(len(table), split, np.int8)]))
        if sum(buffered.nbytes for buffered in buffer) > BYTES_PER_INSERT:
            yield pa.concat_tables(buffer, promote_options="default")
            buffer = []
    if buffer:
        yield pa.concat_tables(buffer, promote_options="default")


@contextmanager
def open_database(scratch: Path) -> Iterator[DuckDBPyConnection]:
    """Open an in-memory DuckDB database, which spills into the folder `scratch` if it must."""
    config: dict[str, Any] = {
        "threads": usable_cores(),
        "memory_limit": f"{min(MAX_MEMORY, usable_memory() // 2)}B",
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


def query_count(database: DuckDBPyConnection, query: str, **parameters: int | str) -> int:
    """Run a query whose result is one integer: a count, or the rows that a COPY wrote."""
    [(result,)] = database.execute(query, parameters).fetchall()
    return int(result)


def query_arrow(database: DuckDBPyConnection, query: str, table: pa.Table) -> None:
    """Run a query that reads an Arrow table under the name `arrived`."""
    database.register("arrived", table).execute(query).fetchall()
    database.unregister("arrived")

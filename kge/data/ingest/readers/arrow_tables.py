"""Reading Parquet, DuckDB and SQLite files, whose tables arrive as Arrow record batches.

A database is opened read-only, and can reach no other file.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.data.dataset import TRIPLES_PER_READ
from kgeflow.data.ingest.readers.columns.entities import ID
from kgeflow.data.ingest.readers.context import BATCH_ROWS, SAMPLE_ROWS, Batch, ReadContext, Row
from kgeflow.models.labels import TYPE
from kgeflow.models.types import TYPE_LIST

PANDAS_INDEX_PREFIX = "__index_level_"
SQLITE_TABLES = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
DUCKDB_TABLES = "SELECT table_schema, table_name FROM information_schema.tables ORDER BY ALL"

QueryResult = tuple[list[str], Iterator[pa.RecordBatch]]  # the columns' names, and the rows
# An open database: the SELECT of each table, so that --table only picks one and is never SQL, and
# a function that runs a query.
Database = tuple[dict[str, str], Callable[[str], QueryResult]]


def read_parquet(context: ReadContext) -> Iterator[Batch]:
    file = context.file
    with (
        file.explain_errors(pa.ArrowException),
        pq.ParquetFile(file.path, pre_buffer=False) as parquet,
    ):
        names = parquet.schema_arrow.names
        header = [name for name in names if not name.startswith(PANDAS_INDEX_PREFIX)]
        yield from _to_batches(header, parquet.iter_batches(TRIPLES_PER_READ), context)


def read_database(context: ReadContext) -> Iterator[Batch]:
    with _open_database(context) as (tables, run):

        def has_header(table: str) -> bool:
            header, _ = run(tables[table])
            return context.roles.looks_like_header(header, [], context)

        query = context.options.query or tables[context.choose_table(list(tables), has_header)]
        header, record_batches = run(query)
        yield from _to_batches(header, record_batches, context)


def list_tables(context: ReadContext) -> list[str]:
    with _open_database(context) as (tables, _):
        return list(tables)


def _to_batches(
    header: Sequence[str], record_batches: Iterable[pa.RecordBatch], context: ReadContext
) -> Iterator[Batch]:
    indices = None
    first_row = 1
    for records in filter(len, record_batches):
        if indices is None:
            indices = context.roles.map_columns(header, len(header), _sample(records), context)
        columns = {
            role: _cast_to_text(records.column(index), role, context)
            for role, index in indices.items()
        }
        yield Batch(columns, range(first_row, first_row + len(records)))
        first_row += len(records)


def _sample(records: pa.RecordBatch) -> list[Row]:
    columns = [column[:SAMPLE_ROWS].to_pylist() for column in records.columns]
    rows = zip(*columns, strict=True)
    return [["" if value is None else str(value) for value in row] for row in rows]


def _cast_to_text(column: pa.Array, role: str, context: ReadContext) -> pa.Array:
    """Accept integers as labels, but not floats: 1.10 would have become 1.1."""
    dtype = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if role == TYPE and (pa.types.is_list(dtype) or pa.types.is_large_list(dtype)):
        return pc.binary_join(column.cast(TYPE_LIST), "|")
    is_label = role in (*TRIPLE_COLUMNS, ID)
    if pa.types.is_nested(dtype) or (pa.types.is_floating(dtype) and is_label):
        raise context.error(
            f"has values of type {dtype} in its {role} column, {context.column_names[role]!r}. "
            "Store labels as text or integers, or choose other columns."
        )
    return column.cast(pa.string())


@contextmanager
def _open_database(context: ReadContext) -> Iterator[Database]:
    connect = _open_sqlite if context.format == "sqlite" else _open_duckdb
    try:
        with connect(context.file.path) as database:
            yield database
    except (sqlite3.Error, duckdb.Error, pa.ArrowException, OSError) as error:
        advice = "the query" if context.options.query else "that it is whole and not being written"
        raise context.error(f"cannot be read: {str(error).rstrip('.')}. Check {advice}.") from error


@contextmanager
def _open_sqlite(path: Path) -> Iterator[Database]:
    def run(query: str) -> QueryResult:
        cursor = connection.execute(query)
        header = [name for name, *_ in cursor.description or ()]
        blocks = iter(lambda: cursor.fetchmany(BATCH_ROWS), [])
        return header, (pa.record_batch(_sqlite_columns(rows), names=header) for rows in blocks)

    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        names = [name for [name] in connection.execute(SQLITE_TABLES)]
        tables = {name: _select_all(name) for name in names if not name.startswith("sqlite_")}
        yield tables, run


def _sqlite_columns(rows: list[tuple[object, ...]]) -> list[pa.Array]:
    """Turn rows into text columns, since SQLite's types belong to values and not to columns."""

    def to_text(value: object) -> str | None:
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        return None if value is None else str(value)

    return [pa.array(map(to_text, column), pa.string()) for column in zip(*rows, strict=True)]


@contextmanager
def _open_duckdb(path: Path) -> Iterator[Database]:
    def run(query: str) -> QueryResult:
        kinds = [statement.type for statement in duckdb.extract_statements(query)]
        if kinds != [duckdb.StatementType.SELECT]:
            raise duckdb.InvalidInputException("--query must be one SELECT")
        reader = pa.RecordBatchReader.from_stream(connection.sql(query))
        return reader.schema.names, iter(reader)

    with duckdb.connect(
        path, read_only=True, config={"autoinstall_known_extensions": False}
    ) as connection:
        connection.execute("SET enable_external_access = false")  # not even for a view
        tables = {
            name if schema == "main" else f"{schema}.{name}": _select_all(schema, name)
            for schema, name in connection.execute(DUCKDB_TABLES).fetchall()
        }
        yield tables, run


def _select_all(*qualified_name: str) -> str:
    """Quote a name from the catalogue into a SELECT. No database takes a table as a parameter."""
    identifier = ".".join('"' + part.replace('"', '""') + '"' for part in qualified_name)
    return f"SELECT * FROM {identifier}"

"""Copying the result of a query on a PostgreSQL server into a local Parquet file.

Errors are raised `from None`, because a library's own exception may show the URL's credentials.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from kgeflow.data.ingest.sources.credentials import CREDENTIALS_VARIABLE, Url
from kgeflow.data.ingest.sources.files import File
from kgeflow.data.ingest.sources.outages import SourceDownError, is_outage
from kgeflow.errors import InputError, list_if_few
from kgeflow.runtime.progress import Progress, log

SCHEMES = ("postgresql://", "postgres://")
ROWS_PER_FETCH = 2**15
CONNECT_TIMEOUT_SECONDS = 60
FETCH_TIMEOUT_SECONDS = 6 * 3600  # a query may have to sort everything before its first row
OUTAGE_STATES = ("08", "53", "57P")  # the connection, the server's resources, and its shutdown
FLOAT_TYPES = ("float4", "float8")  # which stay numbers, so that they are refused as labels
LIST_TABLES = """
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND pg_table_is_visible(oid)
        AND relnamespace <> 'pg_catalog'::regnamespace
"""


def copy_result(
    url: Url, query: str | None, table: str | None, target: Path, limit: int | None = None
) -> File:
    """Run the query, or read the table, in a transaction that cannot write."""
    import asyncpg
    from anyio.from_thread import start_blocking_portal

    log.info("Querying %s", url.public)
    try:
        with start_blocking_portal() as portal:  # a notebook's own event loop is running already
            portal.call(_copy, url, query, table, target, limit)
    except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError, ValueError) as error:
        problem = f"Cannot read {url.public}: {url.redact(str(error)).rstrip('.') or 'timed out'}."
        state = getattr(error, "sqlstate", None) or ""
        if state.startswith(OUTAGE_STATES) or is_outage(error):
            raise SourceDownError(f"{problem} Check the server, and try again.") from None
        advice = "Check the query, which must be one SELECT that writes nothing."
        if state.startswith(("28", "3D")) or not state:
            advice = f"Check the address and the password, in the URL or in {CREDENTIALS_VARIABLE}."
        raise InputError(f"{problem} {advice}") from None
    return File(target, PurePosixPath("query.parquet"), url.public, is_query_result=True)


async def _copy(
    url: Url, query: str | None, table: str | None, target: Path, limit: int | None
) -> None:
    import asyncpg

    user, password = url.basic_auth or (None, None)
    connection = await asyncpg.connect(
        url.scheme + url.host + quote(url.path, safe="/%") + url.query,
        user=user,
        password=password or None,
        timeout=CONNECT_TIMEOUT_SECONDS,
        command_timeout=FETCH_TIMEOUT_SECONDS,
    )
    try:
        await connection.transaction(readonly=True).start()
        select = query.strip().rstrip(";") if query else await _select_all(connection, table, url)
        # A prepared statement is only one, and a subquery can only select.
        rows = f"LIMIT {limit}" if limit else ""
        statement = await connection.prepare(f"SELECT * FROM (\n{select}\n) AS result {rows}")
        schema = _schema(statement.get_attributes())
        cursor = await statement.cursor()
        with (
            pq.ParquetWriter(target, schema) as writer,
            Progress("query", None, "rows") as progress,
        ):
            while records := await cursor.fetch(ROWS_PER_FETCH):
                columns = zip(schema.types, zip(*records, strict=True), strict=True)
                arrays = [
                    own if kind == pa.float64() else list(map(_to_text, own))
                    for kind, own in columns
                ]
                writer.write_batch(pa.record_batch(arrays, schema))
                progress.advance(len(records))
    finally:
        connection.terminate()


async def _select_all(connection: Any, table: str | None, url: Url) -> str:
    """The server quotes the table's name, so that it is never taken for SQL."""
    names = [name for [name] in await connection.fetch(LIST_TABLES)]
    find = "SELECT coalesce(to_regclass(quote_ident($1)), to_regclass($1))::text"
    if name := await connection.fetchval(find, table) if table else None:
        return f"SELECT * FROM {name}"
    problem = f"has no table {table!r}" if table else "is a database"
    raise InputError(
        f"{url.public} {problem}.{list_if_few('tables', names)} Give one as --table, or a SELECT "
        "as --query."
    )


def _schema(attributes: Sequence[Any]) -> pa.Schema:
    """A join may give two columns one name, which Parquet cannot read."""
    seen: Counter[str] = Counter()
    fields = []
    for own in attributes:
        seen[own.name] += 1
        name = own.name if seen[own.name] == 1 else f"{own.name} ({seen[own.name]})"
        fields.append((name, pa.float64() if own.type.name in FLOAT_TYPES else pa.string()))
    return pa.schema(fields)


def _to_text(value: object) -> str | None:
    if isinstance(value, list):
        return "|".join(map(str, value))
    return None if value is None else str(value)

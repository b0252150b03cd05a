"""Writing a table of recommendations as its rows come, as Parquet or as CSV."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from kgeflow.errors import InputError, WriteError
from kgeflow.io.atomic import atomic_file
from kgeflow.runtime.progress import log

ROWS_PER_GROUP = 2**17
FORMULA = r"^'*[=+\-@\t\r]"  # with the apostrophes, so that no two labels end up alike
NUMBER = r"^[+-][\d.]+$"


def check_table_path(path: Path) -> None:
    if path.suffix.lower() not in WRITERS or path.is_dir():
        raise InputError(
            f"Cannot write a table to {path}. Name a file that ends in .parquet or .csv."
        )


def write_table(path: Path, schema: pa.Schema, parts: Iterable[pa.Table]) -> int:
    """Write the parts as one table, which appears whole or not at all. Return its rows."""
    rows = 0

    def counted() -> Iterable[pa.Table]:
        nonlocal rows
        for part in parts:
            rows += len(part)
            yield part

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as draft, draft.open("wb") as file:
            WRITERS[path.suffix.lower()](file, schema, counted())
    except OSError as error:
        raise WriteError(
            f"Cannot write {path}: {error.strerror or error}. What was there is unchanged. Check "
            "that the disk has room, and that the folder can be written."
        ) from error
    return rows


def _write_parquet(file: IO[bytes], schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(file, schema) as writer:
        waiting: list[pa.Table] = []
        for part in parts:
            waiting.append(part)
            if sum(map(len, waiting)) >= ROWS_PER_GROUP:
                writer.write_table(pa.concat_tables(waiting))
                waiting.clear()
        if waiting:
            writer.write_table(pa.concat_tables(waiting))


def _write_csv(file: IO[bytes], schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
    """A spreadsheet would run a label such as =1+1, so that gets an apostrophe before it."""
    changed = 0
    with pyarrow.csv.CSVWriter(file, schema) as writer:
        for part in parts:
            columns = [column.combine_chunks() for column in part.columns]
            for index, column in enumerate(columns):
                if column.type == pa.string():
                    is_formula = pc.and_not(*(_matches(column, each) for each in (FORMULA, NUMBER)))
                    quoted = pc.utf8_replace_slice(column, 0, 0, "'")
                    columns[index] = pc.if_else(is_formula, quoted, column)
                    changed += is_formula.true_count
            writer.write_table(pa.table(columns, schema=schema))
    if changed:
        log.warning(
            "%s cells start as a formula does, so each has an apostrophe before it. Parquet keeps "
            "labels as they are.",
            f"{changed:,}",
        )


def _matches(column: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(column, pattern)


WRITERS: dict[str, Callable[[IO[bytes], pa.Schema, Iterable[pa.Table]], None]] = {
    ".parquet": _write_parquet,
    ".csv": _write_csv,
}

"""Reading CSV, TSV and other delimited text, with every label exactly as typed.

The dialect and the header are inferred from the first lines. After those, Arrow's fast parser takes
each block of lines in which nothing is odd. Any other block is parsed row by row, to skip what is
blank and to name what is wrong.
"""

import csv
import re
from collections.abc import Iterator
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from kgeflow.data.ingest.readers import tabular, text
from kgeflow.data.ingest.readers.context import Batch, NumberedRow, ReadContext, Row, are_blank
from kgeflow.data.ingest.readers.detection import FileStart
from kgeflow.data.ingest.readers.dialects import SEP_LINE, SPACE, TAB, Dialect, detect_dialect
from kgeflow.data.ingest.readers.tabular import TableSchema
from kgeflow.data.ingest.readers.text import Lines

SAMPLE_CHARACTERS = 2**17


def detect(start: FileStart, _: str) -> bool:
    return not (start.is_xml or start.is_binary)


def read(context: ReadContext) -> Iterator[Batch]:
    encoding = text.find_encoding(context)
    with text.open_text(context.file, encoding) as file:
        lines = Lines(file, context)
        first_block = _read_first_block(lines)
        if first_block.strip() in ("", "0"):  # an empty file of OpenKE's has its count, 0
            return
        first_lines = first_block.split("\n")[:-1]
        dialect = detect_dialect(first_lines, encoding, context)
        sample = dialect.parse_sample(first_lines)
        if SEP_LINE.fullmatch(first_lines[0]):
            sample = sample[1:]
        if not sample:
            list(_parse_rows(first_block, 1, dialect, lines, context))  # to report the bad rows
            return

        schema = tabular.infer_schema(sample, context)
        rows = _parse_rows(first_block, 1, dialect, lines, context, skip=schema.first_line - 1)
        yield from tabular.to_batches(rows, schema, context)
        for first_line, block in lines.blocks():
            line_numbers = range(first_line, lines.count + 1)
            if columns := _parse_with_arrow(block, len(line_numbers), dialect, schema):
                yield Batch(columns, line_numbers)
            else:
                rows = _parse_rows(block, first_line, dialect, lines, context)
                yield from tabular.to_batches(rows, schema, context)


def _read_first_block(lines: Lines) -> str:
    """Read on until a block is not blank. Earlier lines stay, empty, to keep the numbering."""
    start = ""
    while not start.strip() and (block := lines.read(SAMPLE_CHARACTERS)):
        start = "\n" * start.count("\n") + block
    return start


def _parse_with_arrow(
    block: str, line_count: int, dialect: Dialect, schema: TableSchema
) -> dict[str, pa.Array] | None:
    """Parse a block quickly. Return None if that might differ from parsing it row by row."""
    has_quotes = dialect.has_quotes and '"' in block
    has_padding = dialect.is_padded or (dialect.delimiter == SPACE and TAB in block)
    has_spare_columns = not schema.header and schema.used_width < schema.width
    if has_quotes or has_padding or has_spare_columns or "\0" in block or "\ufeff" in block:
        return None
    names = {role: str(index) for role, index in schema.columns.items()}
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(block.encode()),
            arrow_csv.ReadOptions(column_names=list(map(str, range(schema.width)))),
            arrow_csv.ParseOptions(delimiter=dialect.delimiter, quote_char=False),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names.values(), pa.string()),
                include_columns=list(names.values()),
            ),
        )
    except (ValueError, pa.ArrowException):  # a UnicodeError too
        return None
    columns = {role: table[name].combine_chunks() for role, name in names.items()}
    role, index = next(iter(schema.columns.items()))  # any will do to find the odd rows
    if len(table) != line_count or are_blank(columns[role]).true_count:
        return None
    if schema.header and pc.equal(columns[role], schema.header[index]).true_count:
        return None  # the header may come again
    return columns


def _parse_rows(
    block: str, first_line: int, dialect: Dialect, later: Lines, context: ReadContext, skip: int = 0
) -> Iterator[NumberedRow]:
    """Parse a block row by row, after `skip` lines. A quoted field may run on into `later`."""
    lines = block.split("\n")[:-1]
    start = end = skip  # the current row is lines[start:end]

    def take_lines() -> Iterator[str]:
        nonlocal end
        for index in count(start):
            if index == len(lines):
                lines.extend(later.read(1).split("\n")[:-1])
            if index == len(lines):
                return
            end = index + 1
            yield lines[index]

    while start < len(lines):
        try:
            row = dialect.parse_row(take_lines())
            problem = text.encoding_problem("".join(row))
            if end > start + 1 and _look_like_rows(lines[start:end], len(row), dialect):
                raise csv.Error("they take in lines that look like rows")
            if end > start + 1:
                row = _with_endings(row, map(later.ending, count(first_line + start)))
        except csv.Error as error:
            end = start + 1  # an unclosed quote must not take the next rows with it
            problem = f"its quotes are unbalanced ({error}; see --quotes)"
        if problem:
            context.reject(first_line + start, problem)
        else:
            yield first_line + start, row
        start = end


def _with_endings(row: Row, endings: Iterator[str]) -> Row:
    """Give the line breaks in a row's quoted fields the form that they have in the file."""
    return [re.sub("\n", lambda _: next(endings), cell) for cell in row]


def _look_like_rows(lines: list[str], width: int, dialect: Dialect) -> bool:
    return width > 1 and all(line.count(dialect.delimiter) == width - 1 for line in lines)

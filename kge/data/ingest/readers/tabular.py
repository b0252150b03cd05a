"""Inferring the schema of rows of cells, as delimited text, spreadsheets and JSON give them.

From a sample of the first rows it finds the header, any title or comments above it, and the number
of columns. Where a row may be either a header or a triple, it asks for --header. A sample has no
blank rows.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from kgeflow.data.ingest.readers.columns.headers import has_only_role_names
from kgeflow.data.ingest.readers.context import (
    BATCH_ROWS,
    Batch,
    ColumnMap,
    NumberedRow,
    ReadContext,
    Row,
)
from kgeflow.errors import excerpt

HEADER_SEARCH_ROWS = 50
MAX_TITLE_ROWS = 3  # that are as full as the header below them
FULL_STOP = "."  # after each triple, in imitation of N-Triples
COMMENT_MARKS = ("#", "%", "//")
UNDERLINE = re.compile(r"[-=+:| ]*--[-=+:| ]*")  # under a header, as SQL clients draw it
PLAIN_WORD = re.compile("[A-Z]?[a-z_]{3,}")
DIGIT = re.compile(r"\d")


class TableSchema(NamedTuple):
    """Says where a table's triples start, how wide its rows are, and which columns to take."""

    first_line: int
    width: int
    used_width: int  # without the empty cells that spreadsheets pad rows with
    columns: ColumnMap
    header: Row | None

    def repeats_header(self, row: Row) -> bool:
        """Tell a header that comes again where files were concatenated, perhaps with a BOM."""
        return bool(self.header) and [row[0].removeprefix("\ufeff"), *row[1:]] == self.header

    def width_problem(self, row: Row) -> str | None:
        """Return the cause to reject a row for, if it has too few fields or too many."""
        if not self.used_width <= len(row) <= self.width:
            hint = " (see --quotes)" if any(cell.startswith('"') for cell in row) else ""
            return f"expected {self.width} fields, found {len(row)} in {excerpt(list(row))}{hint}"
        if self.header or is_blank([cell for cell in row[self.used_width :] if cell != FULL_STOP]):
            return None
        return f"{excerpt(list(row))} has a field too many"


def infer_schema(sample: Sequence[NumberedRow], context: ReadContext) -> TableSchema:
    header = find_header(sample, context)
    header_line = context.options.header
    if header is None and header_line:
        raise context.error(f"has nothing on line {header_line}. Correct --header.")
    if header is not None and (header_line or _confirm_header(sample, header, context)):
        return _schema_with_header(sample[header:], context)
    return _schema_without_header(sample, context)


def to_batches(
    rows: Iterable[NumberedRow], schema: TableSchema, context: ReadContext
) -> Iterator[Batch]:
    """Collect the triples' columns from rows, and reject each row of the wrong width."""
    data_rows = _data_rows(rows, schema, context)
    while block := list(islice(data_rows, BATCH_ROWS)):
        columns = {
            role: pa.array([row[index] for _, row in block], pa.string())
            for role, index in schema.columns.items()
        }
        yield Batch(columns, [line for line, _ in block])


def find_header(sample: Sequence[NumberedRow], context: ReadContext) -> int | None:
    """Return the index in `sample` of the row that --header gives, or that looks like a header."""
    if context.options.header is not None:
        lines = [line for line, _ in sample]
        return lines.index(context.options.header) if context.options.header in lines else None
    rows = [row for _, row in sample]
    if len(rows) > 2 and not rows[0][0] and all(rows[0][1:]) and _start_with_an_index(rows[1:]):
        return 0  # pandas writes no name above its index
    candidates = [
        index
        for index, row in enumerate(rows[:HEADER_SEARCH_ROWS])
        if context.roles.looks_like_header(row, rows, context)
    ]
    body_width = commonest_width(rows[-max(1, len(rows) // 2) :])
    as_wide_as_the_body = [index for index in candidates if len(rows[index]) == body_width]
    return min(as_wide_as_the_body or candidates, default=None)


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def commonest_width(rows: Iterable[Row]) -> int:
    """Return the commonest number of cells. A tie goes to 3, and then to the larger."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width == 3, width), default=0)


def used_width(row: Row) -> int:
    """Count a row's cells up to the last one that is not blank."""
    return max((number for number, cell in enumerate(row, 1) if cell.strip()), default=0)


def _data_rows(
    rows: Iterable[NumberedRow], schema: TableSchema, context: ReadContext
) -> Iterator[NumberedRow]:
    for line, row in rows:
        if line < schema.first_line or is_blank(row) or schema.repeats_header(row):
            continue
        if problem := schema.width_problem(row):
            context.reject(line, problem)
        else:
            yield line, row


def _confirm_header(sample: Sequence[NumberedRow], index: int, context: ReadContext) -> bool:
    """Tell from the rows above it whether a row that looks like a header is one."""
    line, header = sample[index]
    above = [row for _, row in sample[:index]]
    full_rows = [row for row in above if _count_filled(row) >= _count_filled(header)]
    if all(len(row) != len(header) or row[0].startswith("# ") for row in full_rows):
        return True  # only titles and comments are above it
    if len(full_rows) > MAX_TITLE_ROWS:
        return False  # it is a triple that happens to have such labels
    raise context.error(
        f"can be read in two ways. Line {line}, {excerpt(list(header))}, is a header under a title "
        f"(--header {line}), or it and the lines above are triples (--header 0)."
    )


def _schema_with_header(sample: Sequence[NumberedRow], context: ReadContext) -> TableSchema:
    """Infer the schema of a sample whose first row is the header."""
    (line, header), *below = sample
    context.details["header"] = f"line {line}"
    if below and UNDERLINE.fullmatch("".join(below[0][1])):
        line, _ = below.pop(0)
    rows = [row for _, row in below]
    if rows and all(len(row) == len(header) + 1 for row in rows) and _start_with_an_index(rows):
        header = ["", *header]  # R writes no cell above its row names
    width = len(header)
    if all(is_blank(row[width:]) for row in rows):  # a delimiter may end each row but the header
        width = max(width, commonest_width(rows))
    used = used_width(header)
    complete_rows = [row for row in rows if used <= len(row) <= width]
    columns = context.roles.map_columns(header[:used], used, complete_rows, context)
    return TableSchema(line + 1, width, used, columns, header)


def _schema_without_header(sample: Sequence[NumberedRow], context: ReadContext) -> TableSchema:
    uncommented = [row for _, row in sample if not row[0].startswith(COMMENT_MARKS)]
    width = commonest_width(uncommented or [row for _, row in sample])
    body = sample[_count_preamble_rows(sample, width, context) :]
    rows = [row for _, row in body if len(row) == width] or [body[-1][1]]
    used = max(map(used_width, rows))
    if used == 4 and all(row[3] == FULL_STOP for row in rows):
        used = 3
    if len(rows) == 1:  # a lone row with an empty tail is a bad triple, not an edge list
        used = max(used, min(width, 3))
    columns = context.roles.map_columns(None, used, rows, context)
    context.assumes_no_header = context.options.header is None
    if context.assumes_no_header and not context.is_split_file:
        _check_first_row(body, context)
    first_line, _ = body[0]
    return TableSchema(first_line, width, used, columns, None)


def _count_preamble_rows(sample: Sequence[NumberedRow], width: int, context: ReadContext) -> int:
    """Count the comments, and OpenKE's number of triples, above a table without a header."""
    delimiter = context.details.get("delimiter")
    for index, (_, row) in enumerate(sample[:-1]):
        first = row[0]
        # Labels may start with a comment mark too, so a row of the right width needs more to it.
        is_comment = first.startswith(COMMENT_MARKS) and (
            len(row) != width
            or (first in COMMENT_MARKS and delimiter == "spaces")
            or (first[1:2] == " " and (index > 0 or delimiter != "tab"))
        )
        is_count = index == 0 and len(row) == 1 and width > 1 and first.strip().isdecimal()
        if not (is_comment or is_count):
            return index
    return len(sample) - 1


def _check_first_row(body: Sequence[NumberedRow], context: ReadContext) -> None:
    """Refuse a first row that may be a header: plain words above labels with digits in them."""
    line, first = body[0]
    others = [row for _, row in body[1:]]
    with_digits = sum(bool(DIGIT.search(row[0]) and DIGIT.search(row[-1])) for row in others)
    stands_out = (
        with_digits >= max(3, 0.9 * len(others))
        and all(map(PLAIN_WORD.fullmatch, first))
        and all(row[1:2] != first[1:2] for row in others)
    )
    if stands_out or has_only_role_names(first):
        raise context.error(
            f"can be read in two ways. Line {line}, {excerpt(list(first))}, is a header (--header "
            f"{line}), or a triple (--header 0)."
        )


def _start_with_an_index(rows: Sequence[Row]) -> bool:
    """Tell whether the first column holds distinct integers, as a data frame's index does."""
    return all(row[0].isdecimal() for row in rows) and len({row[0] for row in rows}) == len(rows)


def _count_filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)

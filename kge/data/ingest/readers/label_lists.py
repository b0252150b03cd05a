"""Reading the small files that commands take: lists of labels, display names, and queries."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from kgeflow.data.ingest.readers import text
from kgeflow.data.ingest.readers.context import NumberedRow, ReadContext
from kgeflow.data.ingest.readers.dialects import SEP_LINE, TAB, detect_quoting
from kgeflow.data.ingest.readers.text import NumberedLine
from kgeflow.data.ingest.sources.unpacking import open_unpacked
from kgeflow.errors import InputError

PLACEHOLDERS = ("", "?")  # for the part that a query asks for


def read_labels(path: Path) -> list[str]:
    """Read a label from each line."""
    lines, _ = _read_lines(path, "Put one label on each line")
    for number, line in lines:
        if TAB in line:
            raise InputError(f"{path}:{number}: it holds a tab. Put one label on each line.")
    return [line for _, line in lines]


def read_names(paths: Sequence[Path]) -> dict[str, str]:
    """Read a label and its display name from each line. Further columns are passed over."""
    names = {}
    for path in paths:
        for number, row in _read_rows(path, "Put a label, a tab and its name on each line"):
            if len(row) < 2:
                raise InputError(
                    f"{path}:{number}: it has no name. Put a tab and one after the label."
                )
            names[row[0]] = row[1]
    return {label: name for label, name in names.items() if name}


def read_queries(path: Path, columns: Sequence[str]) -> list[list[str | None]]:
    """Read a query from each line: a label for each of `columns`, and None for the one to predict.

    A header may name the columns, in any order and among others, and may leave one out.
    """
    advice = f"Give {', '.join(columns)} on each line, with ? for the part to predict"
    rows = list(_read_rows(path, advice))
    if not rows:
        raise InputError(f"{path} holds no queries. {advice}.")
    header = [cell.strip().lower() for cell in rows[0][1]]
    if len(set(header) & set(columns)) >= len(columns) - 1:
        rows = rows[1:]
    else:
        header = list(columns)
    queries = []
    for number, row in rows:
        cells = dict(zip(header, row, strict=False))
        labels = [cells.get(column, "") for column in columns]
        query = [None if label.strip() in PLACEHOLDERS else label for label in labels]
        if any(row[len(header) :]) or query.count(None) != 1:
            raise InputError(f"{path}:{number}: it does not leave out exactly one part. {advice}.")
        queries.append(query)
    return queries


def _read_rows(path: Path, advice: str) -> Iterator[NumberedRow]:
    """Yield the rows that are not empty. `advice` ends any error's message."""
    numbered_lines, context = _read_lines(path, advice)
    lines = [line for _, line in numbered_lines]
    if sep_line := SEP_LINE.fullmatch(lines[0]):
        delimiter = sep_line[1]
        numbered_lines = numbered_lines[1:]
    elif any(TAB in line for line in lines):  # labels hold commas and spaces, so any tab settles it
        delimiter = TAB
    else:
        delimiter = max(",;|", key=lambda character: sum(character in line for line in lines))
    dialect = detect_quoting(delimiter, lines, (line for line in lines if '"' in line), context)
    for number, line in numbered_lines:
        try:
            row = dialect.parse_row(iter([line]))
        except csv.Error as error:
            raise InputError(f"{path}:{number}: its quotes are unbalanced. {advice}.") from error
        if any(row):
            yield number, row


def _read_lines(path: Path, advice: str) -> tuple[list[NumberedLine], ReadContext]:
    with open_unpacked(path) as file:
        context = ReadContext(file)
        lines = text.read_lines(context)
    for number, line in lines:
        if problem := text.encoding_problem(line):
            raise InputError(f"{path}:{number}: {problem}. {advice}, in UTF-8.")
    if not lines:
        raise InputError(f"{path} holds no labels. {advice}.")
    return lines, context

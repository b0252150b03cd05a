"""Reading JSON records, one on each line or all in one array.

A record is an object, whose keys are the header, or an array. Numbers are labels, as typed.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

from kgeflow.data.ingest.readers import tabular, text
from kgeflow.data.ingest.readers.context import SAMPLE_ROWS, Batch, NumberedRow, ReadContext
from kgeflow.data.ingest.readers.detection import FileStart
from kgeflow.data.ingest.readers.records import KINDS, add_node, edges_to_batches, header_of
from kgeflow.data.ingest.readers.tabular import TableSchema
from kgeflow.errors import excerpt
from kgeflow.models.labels import TYPE

DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
ARRAY_OF_RECORDS = re.compile(r"\s*\[\s*[\[{]")
MAX_ARRAY_BYTES = 2**28  # one array is parsed in memory
TOO_DEEP = "nested deeper than the limit of about 1,000 levels"

Record = dict[str, Any] | list[Any]


def detect(start: FileStart, _: str) -> bool:
    if not start.lines or start.is_plain_tsv or start.is_binary:
        return False
    first = start.lines[0]
    starts_records = re.match(r'\[?\s*\{\s*"|\[\s*\[\s*["\[]', first)
    return bool(first in ("[", "{") or starts_records or is_record(first))


def is_record(line: str) -> bool:
    """Whether a line is one whole JSON array, or an object that is not empty."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, list) or (isinstance(value, dict) and bool(value))


def read(context: ReadContext) -> Iterator[Batch]:
    with text.open_text(context.file, text.find_encoding(context)) as file:
        is_one_array = ARRAY_OF_RECORDS.match(file.read(4096))
        file.seek(0)
        values = _parse_array(file, context) if is_one_array else _parse_lines(file, context)
        records = _keep_records(values, context)
        sample = list(islice(records, SAMPLE_ROWS))
        if not sample:
            return
        objects = [record for _, record in sample if isinstance(record, dict)]
        if all(_is_apocs(record) for _, record in sample):
            edges = _note_nodes(chain(sample, records), context)
            yield from edges_to_batches(edges, context)
            return
        keys = header_of(objects)
        schema = _infer_schema(sample, keys, context)
        rows = _to_rows(chain(sample, records), keys, schema, context)
        yield from tabular.to_batches(rows, schema, context)


def _is_apocs(record: Record) -> bool:
    """Whether it is a node or an edge as APOC writes them."""
    is_typed = isinstance(record, dict) and record.get("type") in KINDS
    return is_typed and not {"labels", "properties", "start"}.isdisjoint(record)


def _note_nodes(
    records: Iterable[tuple[int, Record]], context: ReadContext
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the edges among APOC's records."""
    for line, record in records:
        if not (isinstance(record, dict) and record.get("type") in KINDS):
            context.reject(line, f"{excerpt(record)} is neither a node nor a relationship")
        elif record["type"] == "node":
            add_node(record, line, context)
        else:
            yield line, record


def _parse_array(file: TextIO, context: ReadContext) -> Iterator[tuple[int, object]]:
    """Number the values by their positions, since one line may hold them all."""
    if context.file.path.stat().st_size > MAX_ARRAY_BYTES:
        raise context.error("is one JSON array of over 256 MB. Save it as JSON Lines.")
    try:
        return enumerate(DECODER.decode(file.read()), 1)
    except json.JSONDecodeError as error:
        raise context.error(f"is not valid JSON: {error}. Correct it.") from error
    except RecursionError:
        raise context.error(f"is {TOO_DEEP}. Flatten it.") from None


def _parse_lines(file: TextIO, context: ReadContext) -> Iterator[tuple[int, object]]:
    for number, line in text.Lines(file, context).non_blank():
        try:
            yield number, DECODER.decode(line)
        except json.JSONDecodeError as error:
            cause = f"this is not one whole JSON value, as JSON Lines needs ({error.msg})"
            context.reject(number, cause)
        except RecursionError:
            context.reject(number, f"it is {TOO_DEEP}")


def _keep_records(
    values: Iterator[tuple[int, object]], context: ReadContext
) -> Iterator[tuple[int, Record]]:
    for line, value in values:
        if value and isinstance(value, dict | list):
            yield line, value
        else:
            context.reject(line, f"{excerpt(value)} is no object or array of labels")


def _infer_schema(
    sample: list[tuple[int, Record]], keys: list[str], context: ReadContext
) -> TableSchema:
    rows = [(line, list(map(_to_text, _fields(record, keys)))) for line, record in sample]
    if not keys:  # the records are arrays, and one of them may be a header
        return tabular.infer_schema(
            [(line, row) for line, row in rows if any(row)] or rows, context
        )
    width = len(keys)
    columns = context.roles.map_columns(
        keys, width, [row for _, row in rows if len(row) == width], context
    )
    return TableSchema(first_line=1, width=width, used_width=width, columns=columns, header=None)


def _to_rows(
    records: Iterable[tuple[int, Record]],
    keys: list[str],
    schema: TableSchema,
    context: ReadContext,
) -> Iterator[NumberedRow]:
    for line, record in records:
        fields = _fields(record, keys)
        types = schema.columns.get(TYPE, len(fields))
        if types < len(fields) and isinstance(fields[types], list):
            fields[types] = "|".join(map(_to_text, fields[types]))
        labels = [fields[index] for index in schema.columns.values() if index < len(fields)]
        joined = "".join(map(_to_text, labels))
        if not joined or any(isinstance(label, dict | list) for label in labels):
            context.reject(line, f"{excerpt(record)} has no plain labels where the others do")
        elif problem := text.encoding_problem(joined):
            context.reject(line, problem)
        else:
            yield line, list(map(_to_text, fields))


def _fields(record: Record, keys: list[str]) -> list[Any]:
    return [record.get(key) for key in keys] if isinstance(record, dict) else record


def _to_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        return "…"
    return "" if value is None else json.dumps(value)
